"""Faults that the drainer has had, put back one at a time, to show that the judge can fail."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from node_drainer.aws.partition import TableError
from node_drainer.health import share
from node_drainer.model.build import Build
from node_drainer.rollouts import gate, observe, steering
from node_drainer.rollouts.decide import capacity, messages, node, refresh, suspicion, turns, view, watches
from node_drainer.rollouts.queue_state import QueueState
from node_drainer.rollouts.snapshot import Unknown
from node_drainer.rollouts.stored import NO_REPLACEMENT, Departure, Status

from . import search
from .scenario import HOUR, large

Mutant = Callable[[], AbstractContextManager[Any]]


def _set(owner: object, name: str, value: object) -> Mutant:
    return lambda: patch.object(owner, name, value)


def _around(owner: object, name: str, wrapper: Callable[..., object]) -> Mutant:
    """`wrapper` gets the real function, and then its arguments."""
    real = getattr(owner, name)
    return _set(owner, name, lambda *arguments: wrapper(real, *arguments))


def _nothing_if_unknown(real: Any, read: Any) -> object:
    answer = real(read)
    return {} if isinstance(answer, Unknown) else answer


def _evicts_if_it_cannot_ask(real: Any, asker: Any) -> object:
    try:
        return real(asker)
    except TableError:
        if not asker._record.notes(QueueState).is_cordoned:
            raise
        gate.begin_turn(asker._record, asker._clock.now())
        return Status()


def _excuses_the_replacement_too(real: Any, line: Any, *rest: Any) -> None:
    real(line, *rest)
    line.excused = [*line.excused, NO_REPLACEMENT]


def _fit_if_not_young(real: Any, own: Any) -> object:
    members, now = own._view.members, own._view.now
    return [each._replace(is_fit=each.is_fit or members[each.id].launched < now - 300) for each in real(own)]


def _forgets_that_it_joined(real: Any, group: Any, current: Any, new: Any) -> object:
    if any(each.stays and each.id not in group.nodes and each.launched < group.now - 600 for each in new):
        return refresh.NewInstances(trouble="A new instance is not fit.", is_proof=True)
    return real(group, current, new)


def _waits_for_a_straggler_for_ever(real: Any, *arguments: Any) -> object:
    finding = real(*arguments)
    return refresh.NewInstances(is_waiting=True) if finding.trouble and not finding.is_proof else finding


def _announces_46_hours(real: Any, *arguments: Any) -> object:
    first = arguments[-1]
    late = first and first.event_at < float("inf") and first._replace(pause_ends=first.pause_ends + 44 * HOUR)
    return real(*arguments[:-1], late or first)


LARGE_ITEM = "The line's item grows with the line"
MUTANTS: dict[str, Mutant] = {
    "A node goes if the table is away": _set(node, "waits_for_the_table", lambda *_: False),
    "A failed read of the cluster counts as nothing there": _around(observe, "_in_the_cluster", _nothing_if_unknown),
    "A guess is stored if the activities cannot be read": _around(
        view.GroupView, "known_departure", lambda real, *arguments: real(*arguments) or Departure.SCALE_IN
    ),
    "A node that has given its turn up evicts if it cannot ask": _around(
        gate.Asker, "ask_for_turn", _evicts_if_it_cannot_ask
    ),
    "Nodes that all turn Unknown are let go as dead": _set(turns, "UNHEALTHY_SHARE", 2),
    "The watch ends after five minutes": _set(watches, "WATCH_SECONDS", 300),
    "Another group's new node counts as an old one": _set(
        Build, "shares_the_fault_of", lambda own, suspect, _: own == suspect
    ),
    "A pod on an old node proves the new image": _set(turns, "_proves", lambda *_: True),
    "An instance that never joined counts as fit": _around(capacity.Capacity, "spares", _fit_if_not_young),
    "A retreat never gets to its evictions": _around(
        suspicion.Suspicion, "evictions", lambda real, own: (real(own)[0], [])
    ),
    "A Node that registers again cancels the refresh": _around(refresh, "of_new_nodes", _forgets_that_it_joined),
    "unpause excuses the replacement too": _around(steering, "unpause", _excuses_the_replacement_too),
    "A pause announces 46 hours in spite of maintenance": _around(messages, "of_pause", _announces_46_hours),
    "One instance that never joins keeps the rollout open": _around(
        refresh, "of_new_nodes", _waits_for_a_straggler_for_ever
    ),
    "At hour 46 it says that the group goes on, and that it is paused": _around(
        messages, "of_time_running_out", lambda real, *arguments: f"{real(*arguments)} Or run `node-drainer unpause x`."
    ),
    "A node is held until AWS ends its hook": _set(view, "TURNS_SECONDS", -12 * HOUR),
    "A workload with no budget loses all but one pod": _set(share, "most_away", lambda ready, _: ready),
    LARGE_ITEM: _set(watches, "LINE_BYTES", 10**9),
}


def hunt(name: str, seeds: Iterable[int]) -> search.SeedResult | None:
    """The first run in which the judge finds a violation."""
    with MUTANTS[name]():
        # Ten nodes cannot fill an item.
        results = [search.measure(large(30))] if name == LARGE_ITEM else map(search.play, seeds)
        return next((each for each in results if each.violations), None)
