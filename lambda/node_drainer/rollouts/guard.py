"""When the guard looks at a rollout: as one starts, as an action ends badly, each sweep, and when `roll` asks."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ..aws import refreshes
from ..aws.table import TableError
from ..chore import Round, in_turn
from ..clients import FAILURES, Clients
from ..model.record import Record
from ..model.wire import Json
from .rollout import Rollout, Rollouts, trouble_of
from .tending import Changed, Tending

# Each failed attempt means that another invocation wrote in between.
ATTEMPTS = 5
# A queued group's taints go this long after its terminal fell silent.
QUEUE_SECONDS = 300
# With guard_rollouts, a sweep asks this many groups that look idle whether they have a refresh.
SAMPLED = 2


class RolloutGuard:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._rollouts = Rollouts(clients.table)

    def _attempt(self, group: str, work: Callable[[Rollout], None]) -> Rollout | None:
        rollout = None
        for _ in range(ATTEMPTS):
            rollout = self._rollouts.open.get(group)
            with suppress(Changed):
                if rollout:
                    work(rollout)
                break
        return rollout

    def _tending(self, rollout: Rollout) -> Tending:
        return Tending(self._clients, self._rollouts, rollout)

    def tend(self, group: str, **changes: object) -> Rollout | None:
        """`changes` are what a person has asked for."""

        def work(rollout: Rollout) -> None:
            tending = self._tending(rollout)
            vars(rollout).update(changes)
            tending.run()

        return self._attempt(group, work)

    def renew(self, group: str) -> Rollout | None:
        def work(rollout: Rollout) -> None:
            tending = self._tending(rollout)
            if not rollout.refresh_id:
                rollout.queued_until = self._clients.clock.now() + QUEUE_SECONDS
            tending.run()

        return self._attempt(group, work)

    def queue(
        self, group: str, asked_by: str, skip_matching: bool = False, next_groups: Sequence[str] = ()
    ) -> Rollout | None:
        """Guard the group's refresh that is under way, or else its next one."""
        recent = refreshes.recent(self._clients.aws, group)
        under_way = bool(recent) and recent[0]["Status"] not in refreshes.ENDED
        previous = recent[0]["InstanceRefreshId"] if recent and not under_way else ""
        now = self._clients.clock.now()
        # Whoever attaches to a refresh did not ask for it.
        new = Rollout(
            group,
            now,
            asked_by="" if under_way else asked_by,
            queued_until=now + QUEUE_SECONDS,
            previous_id=previous,
            skip_matching=skip_matching and not under_way,
        )

        def make_way(rollout: Rollout) -> None:
            tending = self._tending(rollout)
            if rollout.ended or not rollout.refresh_id:
                tending.run(successor=new)

        if self._attempt(group, make_way) is None:
            self._rollouts.open.put(group, new)
        return self.tend(group, next_groups=list(next_groups)) if next_groups else self.tend(group)

    def notice(self, group: str) -> Rollout | None:
        """The group's rollout. With guard_rollouts, one is made for a refresh that has none yet."""
        clients = self._clients
        rollout = self._rollouts.open.get(group)
        if clients.installation.guard_rollouts and (rollout is None or rollout.ended):
            refresh = refreshes.active(clients.aws, group)
            if refresh and (rollout is None or rollout.refresh_id != refresh["InstanceRefreshId"]):
                return self.queue(group, asked_by="")
        return rollout

    def hear(self, record: Record) -> None:
        """Before the instance is let go, since a refresh that waits for the hook would then take the next."""
        clients, group = self._clients, record.group
        try:
            if trouble_of(record) and self.notice(group):
                self._attempt(group, lambda rollout: self._tending(rollout).hear(record))
        except TableError:
            # Only with this setting can we tell without the table that a refresh is ours to guard.
            if clients.installation.guard_rollouts and refreshes.active(clients.aws, group):
                Tending(clients, self._rollouts, Rollout(group, clients.clock.now()), stores=False).hear(record)
            raise

    def run(self, sweep: Round) -> None:
        guarded = [rollout.group for rollout in self._rollouts.open.all(sweep.problems.append)]
        steps: list[tuple[Callable[[str], object], str]] = [(self.tend, name) for name in guarded]
        if self._clients.installation.guard_rollouts:
            due = in_turn(sweep.groups, self._clients.clock.now(), SAMPLED)
            steps += [(self.notice, name) for name, group in sweep.groups.items() if name in due or _is_busy(group)]
        for step, name in steps:
            try:
                step(name)
            except FAILURES as error:
                sweep.problems.append(f"Cannot guard the rollout of {name}: {error}")


def _is_busy(group: Json) -> bool:
    """A refresh that launches first has spare instances. One that terminates first is noticed by its drains."""
    weights = [int(each.get("WeightedCapacity") or 1) for each in group.get("Instances", ())]
    return sum(weights) > int(group["DesiredCapacity"])
