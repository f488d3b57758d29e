"""Who looks at a group, and when: its nodes, each sweep, a refresh's start, and a person's command."""

from collections.abc import Callable
from contextlib import suppress

from ..aws import ec2, refreshes
from ..model.record import Record
from ..model.result import Outcome
from ..model.workload import Moved
from ..outside.clients import Clients
from .look import Busy, Look
from .place import Place
from .rollout import NO_REFRESH, Rollout, Rollouts

# A look takes a second or so. The lock of one that was killed lapses after this long.
LOCK_SECONDS = 45
PATIENCE_SECONDS = 5


class RolloutGuard:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self.rollouts = Rollouts(clients.table)

    def look(
        self, group: str, change: Callable[[Look], None] = lambda _: None, since: float = 0, patience: float = 0
    ) -> Rollout | None:
        """With `since`, a group that has no rollout gets one that began then. Raises Busy, or what a step raised."""
        clock = self._clients.clock
        give_up = clock.now() + patience
        while rollout := self.rollouts.open.get(group) or (Rollout(group, since, status=NO_REFRESH) if since else None):
            if clock.now() >= rollout.line.locked_until:
                rollout.line.locked_until = clock.now() + LOCK_SECONDS
                if self.rollouts.open.put(group, rollout):
                    return Look(self._clients, self.rollouts, rollout).run(change)
            if clock.now() >= give_up:
                raise Busy
            clock.wait(0.2)
        return None

    def notice(self, group: str) -> bool:
        """Whether the group is guarded. With guard_rollouts, a refresh is from its start, before any node is held."""
        clients = self._clients
        is_ours = clients.installation.guard_rollouts and refreshes.active(clients.aws, group)
        with suppress(Busy):
            return self.look(group, since=clients.clock.now() if is_ours else 0) is not None
        return True

    def hear(self, record: Record) -> None:
        """A node that ends its turn starts the next."""

        def reject(look: Look) -> None:
            if look.rollout.owns(record):
                found = next(ec2.machines(self._clients.aws, [record.instance_id]), None)
                trouble = f"{record.node or record.instance_id} ended as rejected. {record.message}"
                look.condemn(found.image if found else "", trouble)

        has_moved = bool(record.notes(Moved).followed)
        is_spot = record.cause == "spot" and has_moved and self._clients.installation.guard_rollouts
        with suppress(Busy):
            if record.outcome == Outcome.REJECTED and self.notice(record.group):
                self.look(record.group, reject, patience=PATIENCE_SECONDS)
            elif record.notes(Place) or is_spot:
                self.look(record.group, since=record.started if has_moved else 0, patience=PATIENCE_SECONDS)
