"""From a command to the module that deals with it."""

from collections.abc import Mapping, Sequence

from ..action.run import Wiring
from ..model.result import Outcome, result
from ..outside.clients import FAILURES
from ..sweep.periodic import PeriodicTask
from ..sweep.run import sweep
from . import events, extend, manual, pause, roll, tidy
from .check.checks import check
from .targets import Refused


def dispatch(
    wiring: Wiring, periodic_tasks: Sequence[PeriodicTask], command: events.Command, stop_at: float
) -> Mapping[str, object]:
    match command:
        case events.Sweep():
            return sweep(wiring, periodic_tasks)
        case events.Check():
            return check(wiring, command)
    subject = getattr(command, "instance_id", None)
    try:
        match command:
            case events.Plan():
                from .plan.answer import plan  # A sweep need not load the model of the scheduler.

                return plan(wiring, command)
            case events.Drain():
                return manual.drain(wiring, command, stop_at)
            case events.Uncordon():
                return manual.uncordon(wiring, command)
            case events.Complete():
                return manual.complete(wiring, command)
            case events.Extend():
                return extend.extend(wiring, command)
            case events.Roll():
                return roll.roll(wiring, command)
            case events.Pause():
                return pause.pause(wiring, command)
            case events.Unpause():
                return pause.unpause(wiring, command)
            case events.Tidy():
                return tidy.tidy(wiring, command)
    except Refused as refusal:
        return result(refusal.outcome, str(refusal), subject)
    except FAILURES as error:
        return result(Outcome.FAILED, f"{error}. `node-drainer check` names the remedy.", subject)
