"""A look at each group that has a rollout, or seems about to have one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..aws.groups import weight_of
from ..model.wire import Json
from ..outside.clients import FAILURES, Clients
from ..rollouts.guard import RolloutGuard
from ..rollouts.look import Busy
from .chore import Round


def guard_rollouts(clients: Clients, sweep: Round) -> None:
    guard = RolloutGuard(clients)
    steps: dict[str, Callable[[], object]] = {}
    if clients.installation.guard_rollouts:
        steps = {name: partial(guard.notice, name) for name, group in sweep.groups.items() if _has_spares(group)}
    steps |= {each.group: partial(guard.look, each.group) for each in guard.rollouts.open.all(sweep.problems.append)}
    for name, step in steps.items():
        try:
            with suppress(Busy):
                step()
        except FAILURES as error:
            sweep.problems.append(f"Cannot guard the rollout of {name}: {error}")


def _has_spares(group: Json) -> bool:
    """A refresh that launches first has spare instances. One that terminates first is noticed by its drains."""
    staying = (each for each in group.get("Instances", ()) if not each["LifecycleState"].startswith("Terminating"))
    return sum(map(weight_of, staying)) > int(group["DesiredCapacity"])
