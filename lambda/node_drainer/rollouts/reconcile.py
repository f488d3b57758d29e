"""The loop: observe, decide, store, apply. One pass serves every group, and everyone who asked before it began."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from threading import Lock

from ..aws.partition import TableError
from ..aws.table import KEEP_SECONDS
from ..model.record import Record
from ..model.refresh import ENDED
from ..model.result import Outcome
from ..model.workload import Moved
from ..outside.clients import Clients
from . import report
from .apply import apply
from .calls import Calls
from .decide.cluster import decide
from .decide.decision import Decision, Evict, Wake
from .decide.refresh import UNFIT
from .observe import SnapshotReader
from .queue_state import QueueState
from .report import Rollout
from .snapshot import Group, Snapshot, Unknown
from .store import CLUSTER, Pass
from .stored import Line

# A pass takes a second or so. The lease of one that was killed lapses after this long.
LEASE_SECONDS = 45
# No call to AWS takes longer than this, so none lands after the lease has lapsed.
RENEW_SECONDS = 15
POLL_SECONDS = 0.2
PATIENCE_SECONDS = 5
# Each failed attempt means that another invocation wrote in between.
ATTEMPTS = 8
# A pass reads every node, so after one that read many, drains wait a second for each page before they start the next.
# All that they change meanwhile then shares that pass.
NODES_PER_SECOND = 250


class Busy(Exception):
    """Another invocation is reconciling, or has changed a line meanwhile."""


class Reconciler:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._observer = SnapshotReader(calls)
        self.store = calls.store
        self.clock = calls.clock

    def reconcile(self, after: float, patience: float = 0, by_a_drain: bool = False) -> "ReconcileRun | None":
        """See to it that a pass which began `after` then has been completed. Returns it, unless it was another's.

        Raises Busy or TableError.
        """
        clock, passes = self._calls.clock, self.store.passes
        give_up = clock.now() + patience
        while True:
            lease = passes.get(CLUSTER) or Pass()
            if after <= lease.began <= clock.now() + PATIENCE_SECONDS:
                return None
            if by_a_drain and clock.now() < lease.rests_until:
                raise Busy
            if clock.now() >= lease.leased_until:
                lease.leased_until = clock.now() + LEASE_SECONDS
                if passes.put(CLUSTER, lease):
                    return ReconcileRun(self._calls, self._observer, lease).to_the_end()
            if clock.now() >= give_up:
                raise Busy
            clock.wait(POLL_SECONDS)

    def edit(self, group: str, change: Callable[[Line], None]) -> None:
        """Change the group's facts. The next pass does the rest. Raises Busy or TableError."""
        for _ in range(ATTEMPTS):
            line = self.store.line(group) or Line(group)
            change(line)
            if self.store.lines.put(group, line):
                return
        raise Busy

    def notice(self, group: str, unfit_since: float | None = None) -> bool:
        """Whether the group's refresh is guarded. With guard_rollouts it is from its start, before any node is held."""
        line = self.store.line(group)
        is_active = line is not None and line.status.is_active
        is_guarded = (
            is_active or self._calls.settings_of(group).guard_rollouts or self.store.is_frozen(group, self.clock.now())
        )
        active = [each.id for each in self._calls.refreshes(group) if each.status not in ENDED] if is_guarded else []

        def follow(line: Line) -> None:
            line.refresh_id = line.refresh_id or active[0]
            if unfit_since is not None:
                line.seen[UNFIT] = min(line.seen.get(UNFIT, unfit_since), unfit_since)

        if active and (line is None or unfit_since is not None):
            self.edit(group, follow)
        return bool(active)

    def hear(self, record: Record) -> None:
        """A node that ends its turn starts the next, and one that the launch gate rejects may end a refresh."""
        is_guarded = self._calls.settings.overridden(record.overrides).guard_rollouts
        is_spot = record.cause == "spot" and record.notes(Moved).followed and is_guarded
        with suppress(Busy):
            is_rejected = record.outcome == Outcome.REJECTED and self.notice(record.group, record.started)
            if is_rejected or is_spot or record.notes(QueueState):
                self.reconcile(self._calls.clock.now(), PATIENCE_SECONDS, by_a_drain=True)


@lru_cache(maxsize=4)
def reconciler_of(clients: Clients) -> Reconciler:
    """One for each process, so that what it remembers serves the next invocation too."""
    return Reconciler(Calls(clients))


class ReconcileRun:
    """One pass, by the invocation that holds the lease."""

    def __init__(self, calls: Calls, observer: SnapshotReader, lease: Pass) -> None:
        self._calls = calls
        self._observer = observer
        self._store = calls.store
        self._lease = lease
        self._renewing = Lock()
        self.lines: dict[str, Line] = {}
        self._reports: dict[str, Rollout] = {}
        # What failed, for the sweep to raise the alarm if it lasts.
        self.problems: list[str] = []
        # The `reconcile_at` of its last decision. Only the simulation reads it.
        self.reconcile_at = float("inf")

    def to_the_end(self) -> "ReconcileRun":
        began = self._calls.clock.now()
        try:
            for _ in range(ATTEMPTS):
                if self._once():
                    self._lease.began = began
                    return self
            raise Busy
        finally:
            self._lease.leased_until = 0
            with suppress(TableError):  # Then the lease lapses.
                self._store.passes.put(CLUSTER, self._lease)

    def _once(self) -> bool:
        """False if it must begin again, since a person has changed a line, or the decision needs a fuller snapshot."""
        self.problems = []
        damaged = self._load()
        snapshot = self._observer.snapshot(self.lines, self._reports, damaged)
        snapshot.freeze = self._store.freeze() if snapshot.groups else None
        now = self._calls.clock.now()
        while True:
            decision = decide(snapshot, self.lines, self._calls.settings, now)
            if decision.wanted:
                self._observer.look_up(snapshot, decision.wanted)
                continue
            self._renew()
            if not self._store_lines(decision):
                return False
            self._store_reports(decision, now, only_endings=True)
            effects = [each for each in dict.fromkeys(decision.effects) if each not in snapshot.tried]
            apply(self._calls, snapshot, effects, self._renew)
            if all(isinstance(each, Wake) for each in effects):
                break
        self._store_reports(decision, now, only_endings=False)
        self.problems += _problems(snapshot)
        self.reconcile_at = decision.reconcile_at
        pages = 0 if isinstance(snapshot.nodes, Unknown) else len(snapshot.nodes) // NODES_PER_SECOND
        self._lease.rests_until = self._calls.clock.now() + pages if pages else 0
        return decision.reconcile_at > now

    def _load(self) -> Collection[str]:
        """Read the lines and the reports. Returns the groups whose line cannot be read, and so must stand."""
        lines, reports = dict(self._store.lines.by_key()), dict(self._store.reports.by_key())
        self.lines = {name: each for name, each in lines.items() if isinstance(each, Line)}
        self._reports = {name: each for name, each in reports.items() if isinstance(each, Rollout)}
        for name in self._reports.keys() & self._store.reports.migrated.keys():
            line = lines.get(name)
            if not isinstance(line, TableError) and (in_force := self._store.in_force(name, line)):
                self.lines[name] = in_force
        damaged = {
            name
            for name in (*lines, *reports)
            if name not in self.lines and (name in lines or name not in self._reports)
        }
        for name, each in (*lines.items(), *reports.items()):
            if isinstance(each, TableError):
                held = (
                    f" The nodes of {name} wait meanwhile, and its refresh may be suspended." if name in damaged else ""
                )
                self.problems.append(f"{each}{held}")
        return damaged

    def _renew(self) -> None:
        with self._renewing:
            now = self._calls.clock.now()
            if now >= self._lease.leased_until - LEASE_SECONDS + RENEW_SECONDS:
                self._lease.leased_until = now + LEASE_SECONDS
                try:
                    is_ours = self._store.passes.put(CLUSTER, self._lease)
                except TableError:
                    self._lease.leased_until = 0
                    raise
                if not is_ours:
                    self._lease.leased_until = 0
                    raise Busy

    def _store_lines(self, decision: Decision) -> bool:
        for name, line in decision.lines.items():
            stored = self.lines.get(name)
            if line is None:
                if stored and stored.revision and not self._store.lines.delete(name, stored):
                    return False
                self.lines.pop(name, None)
            elif line != stored or not line.revision or name in self._store.reports.migrated:
                if not self._store.lines.put(name, line):
                    return False
                self.lines[name] = line
        return True

    def _store_reports(self, decision: Decision, now: float, only_endings: bool) -> None:
        """A line that has wound down forgets what its report needs, so the report cannot wait for the last decision."""
        for name, progress in decision.progress.items():
            if only_endings == progress.line.status.is_active:
                continue
            stored = self._reports.get(name)
            current, finished = report.updated(stored, progress, self._calls.settings.replacement_wait, now)
            for each in finished:
                self._store.history.put(each.history_key, each, each.started + KEEP_SECONDS)
            if current is None and stored:
                self._store.reports.delete(name, stored)
                del self._reports[name]
            elif current and (current != stored or name in self._store.reports.migrated):
                self._store.reports.put(name, current)
                self._reports[name] = current


def _problems(snapshot: Snapshot) -> list[str]:
    found = []
    for name, group in snapshot.groups.items():
        parts = (group.refreshes, group.departures, group.up_to_date) if isinstance(group, Group) else ()
        reads = (group, snapshot.drains, snapshot.nodes, snapshot.evidence[name], *parts)
        found += [f"Cannot guard the rollout of {name}: {each.why}" for each in reads if isinstance(each, Unknown)][:1]
    # A budget may well refuse an eviction. The group's own message says so.
    failed = ((effect, why) for effect, why in snapshot.tried.items() if why and not isinstance(effect, Evict))
    return found + [
        f"Cannot guard the rollout of {getattr(effect, 'group', 'a group')}: {why}" for effect, why in failed
    ]
