"""Reading a snapshot. Nothing here writes or decides, and each read that fails is left `Unknown`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

from .. import group_settings
from ..health.fit import Need
from ..kube.cluster import ClusterGone
from ..model.build import Build
from ..model.node import Machine, Node
from ..model.record import Record
from ..model.refresh import ENDED
from ..model.workload import followed_title, was_down
from ..outside.clients import FAILURES
from .calls import Calls, Description
from .decide.capacity import could_run
from .decide.watches import gathered
from .marks import IN_LINE, OUTGOING, ROLE
from .snapshot import Evidence, Group, Member, OpenDrain, Snapshot, Unknown, Wanted, settings_of
from .stored import Arrival, Departure, Line, WatchKey

K = TypeVar("K")
T = TypeVar("T")

# What EC2 says of an instance changes only when it is started again.
MACHINE_SECONDS = 60
# Each costs a list of its pods. The next pass reads the next ones.
MOST_NEW_NODES = 50


def attempt(read: Callable[[], T]) -> T | Unknown:
    try:
        return read()
    except FAILURES as error:
        return Unknown(str(error))


class SnapshotReader:
    """It remembers, for the life of its process, only answers that do not change."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._machines: dict[str, Machine] = {}
        self._machines_read_at = float("-inf")
        # By an instance and the start of its drain.
        self._departures: dict[tuple[str, float], Departure] = {}

    def snapshot(self, lines: Mapping[str, Line], also: Collection[str], damaged: Collection[str]) -> Snapshot:
        """Of the groups that have a line or need one, and those in `also`. One with a `damaged` line is left out."""
        is_thorough = any(map(_is_in_trouble, lines.values()))
        records = attempt(partial(self._records, lines))
        drains = records if isinstance(records, Unknown) else self._drains(records)
        known = {} if isinstance(drains, Unknown) else drains
        names = sorted({*lines, *also, *known}.difference(damaged))
        described = attempt(partial(self._calls.groups, names, is_thorough)) if names else {}
        machines = described if isinstance(described, Unknown) else attempt(partial(self._read_machines, described))
        snapshot = Snapshot({}, is_thorough, drains, {}, {}, region=self._calls.region)
        if isinstance(described, Unknown) or isinstance(machines, Unknown):
            failure = described if isinstance(described, Unknown) else machines
            assert isinstance(failure, Unknown)
            snapshot.groups = dict.fromkeys(names, failure)
            snapshot.evidence = dict.fromkeys(names, failure)
            return snapshot
        groups = {
            name: self._group(name, described.get(name), machines, lines.get(name), known.get(name, ()))
            for name in sorted({*names, *described}.difference(damaged))
        }
        snapshot.groups = dict(groups)
        if groups and self._calls.settings.pause_on_alarms:
            snapshot.alarms = attempt(self._calls.alarms)
        node_names = {} if isinstance(records, Unknown) else {each.instance_id: each.node for each in records}
        instances = [machines.get(key) or Machine(key) for group in groups.values() for key in group.members]
        snapshot.nodes = _in_the_cluster(partial(self._calls.nodes, instances, node_names)) if instances else {}
        snapshot.evidence = {
            name: _in_the_cluster(partial(self._evidence, lines.get(name) or Line(name), known.get(name, ()), group))
            for name, group in groups.items()
        }
        if not isinstance(snapshot.nodes, Unknown):
            for name, group in groups.items():
                self._add_daemon_sets(snapshot, snapshot.nodes, group, lines.get(name), known.get(name, ()))
        return snapshot

    def _records(self, lines: Mapping[str, Line]) -> list[Record]:
        records = [each for each in self._calls.open_records() if each.cause in ("termination", "spot")]
        still_open = {(each.instance_id, int(each.started)) for each in records}
        # A drain can end between two passes. The history then says what it moved.
        ended = [(key, turn.started) for line in lines.values() for key, turn in line.turns.items()]
        ended = [each for each in ended if each not in still_open]
        finished = self._calls.in_parallel(lambda each: self._calls.finished_record(*each), ended)
        return [*filter(None, finished), *records]

    def _drains(self, records: Sequence[Record]) -> dict[str, list[OpenDrain]]:
        now, found = self._calls.clock.now(), defaultdict(list)
        for record in records:
            drain = OpenDrain.of(record, now)
            is_watched = (
                drain.is_spot and drain.moved and self._calls.settings.overridden(record.overrides).guard_rollouts
            )
            if drain.queue or is_watched:
                found[record.group].append(drain)
        return dict(found)

    def _read_machines(self, described: Mapping[str, Description]) -> dict[str, Machine]:
        now = self._calls.clock.now()
        if now >= self._machines_read_at + MACHINE_SECONDS:
            self._machines, self._machines_read_at = {}, now
        ids = [each.id for group in described.values() for each in group.instances if each.id not in self._machines]
        if ids:
            self._machines |= {each.instance_id: each for each in self._calls.machines(ids)}
        return self._machines

    def _group(
        self,
        name: str,
        described: Description | None,
        machines: Mapping[str, Machine],
        line: Line | None,
        drains: Sequence[OpenDrain],
    ) -> Group:
        if described is None:
            return Group()
        members = {}
        for each in described.instances:
            machine = machines.get(each.id)
            build = Build(each.template, each.version, machine.image) if machine else None
            members[each.id] = Member(
                each.id, each.state, each.zone, each.weight, build, machine.launched if machine else float("inf")
            )
        group = Group(
            True,
            described.desired,
            members,
            described.suspended,
            described.tags.get("aws:cloudformation:stack-name", ""),
            described.max_size,
            group_settings.of_tags(self._calls.settings, described.tags).values,
        )
        group.refreshes = attempt(partial(self._calls.refreshes, name))
        active = (
            []
            if isinstance(group.refreshes, Unknown)
            else [each for each in group.refreshes if each.status not in ENDED]
        )
        if any(each.skips_matching for each in active) or (line and line.request and line.request.skip_matching):
            group.up_to_date = attempt(partial(self._calls.up_to_date, name))
        group.departures = attempt(partial(self._read_departures, name, line, drains))
        return group

    def _read_departures(self, name: str, line: Line | None, drains: Sequence[OpenDrain]) -> dict[str, Departure]:
        settled = {key for key, turn in line.turns.items() if turn.departure} if line else set()
        asked = [(each.id, each.started) for each in drains if not each.is_over and each.id not in settled]
        if any(each not in self._departures for each in asked):
            read = self._calls.departures(name)
            if len(self._departures) > 10_000:
                self._departures = {}
            self._departures |= {each: read[each[0]] for each in asked if each[0] in read}
        return {each[0]: self._departures[each] for each in asked if each in self._departures}

    def _evidence(self, line: Line, drains: Sequence[OpenDrain], group: Group) -> dict[WatchKey, Evidence]:
        watches = gathered(line, drains, group.members)
        if not watches:
            return {}
        followed = [each.followed for each in watches.values()]
        on_trial = {each.workload for each in line.trials}
        in_trouble = (each for each in followed if was_down(each) or (on_trial and followed_title(each) in on_trial))
        return dict(zip(watches, self._calls.evidence(followed, {each["uid"] for each in in_trouble}), strict=True))

    def _add_daemon_sets(
        self,
        snapshot: Snapshot,
        nodes: Mapping[str, Node],
        group: Group,
        line: Line | None,
        drains: Sequence[OpenDrain],
    ) -> None:
        """Of the new nodes that have yet to be seen with the DaemonSets of the nodes in line."""
        if not any(each.queue.daemon_sets for each in drains if not each.is_over):
            return
        earliest = self._calls.clock.now() - settings_of(group, self._calls.settings).replacement_wait
        arrivals = line.arrivals if line else {}
        claimed = {each.replacement for each in line.turns.values()} if line else set()
        young = [each for each in group.members.values() if each.launched > earliest and each.state == "InService"]
        unseen = [
            each for each in young if arrivals.get(each.id, Arrival.JOINED) is Arrival.JOINED and each.id not in claimed
        ]
        ids = [
            each.id
            for each in sorted(unseen, key=lambda each: each.launched)
            if each.id in nodes and nodes[each.id].ready == "True"
        ]

        def daemon_sets(instance_id: str) -> dict[str, bool]:
            agents = (pod for pod in self._calls.pods_on(nodes[instance_id].name) if pod.deleted_at is None)
            return {pod.daemon_set: pod.ready for pod in agents if pod.daemon_set}

        read = self._calls.in_parallel(lambda each: attempt(partial(daemon_sets, each)), ids[:MOST_NEW_NODES])
        snapshot.daemon_sets |= dict(zip(ids, read, strict=False))

    def look_up(self, snapshot: Snapshot, wanted: Wanted) -> None:
        """Add to the snapshot what a decision lacked."""
        calls, lookups = self._calls, snapshot.lookups
        pods, names = list(wanted.demands.values()), sorted(wanted.room)
        for pod, demand in zip(
            pods, calls.in_parallel(lambda each: attempt(partial(calls.demand, each)), pods), strict=True
        ):
            lookups.demands[pod.uid] = demand or Unknown("The pod has gone.")
        lookups.room |= dict(
            zip(names, calls.in_parallel(lambda each: attempt(partial(calls.room, each)), names), strict=True)
        )
        if wanted.unscheduled:
            lookups.unscheduled = attempt(calls.unscheduled)
        lookups.launch_failures |= {
            each: attempt(partial(calls.launch_failure, each)) for each in wanted.launch_failures
        }
        lookups.successors |= {each: attempt(partial(self._successor, snapshot, each)) for each in wanted.successors}
        lookups.templates |= {each: attempt(partial(calls.template, each)) for each in wanted.templates}
        if wanted.other_nodes:
            found = attempt(partial(self._other_nodes, snapshot, wanted.other_nodes))
            lookups.other_nodes |= {
                key: found if isinstance(found, Unknown) else found.get(key) for key in wanted.other_nodes
            }

    def _successor(self, snapshot: Snapshot, group: str) -> str:
        calls = self._calls
        settings = settings_of(snapshot.groups[group], calls.settings)
        earliest, ids = calls.clock.now() - settings.replacement_wait, calls.instances_outside(group)
        known = {each.instance_id: each for each in calls.machines(ids)} if ids else {}
        young = [known.get(key) or Machine(key) for key in ids if key not in known or known[key].launched > earliest]
        nodes = _in_the_cluster(partial(calls.nodes, young, {})) if young else {}
        joined = () if isinstance(nodes, Unknown) else {key for key, node in nodes.items() if node.ready == "True"}
        return next((each.instance_id for each in young if each.instance_id not in joined), "")

    def _other_nodes(self, snapshot: Snapshot, wanted: Collection[tuple[str, Need]]) -> dict[tuple[str, Need], Node]:
        """For each need, a node outside its group that meets it. One that no rollout is about to replace is better."""
        members = {name: group.members for name, group in snapshot.groups.items() if isinstance(group, Group)}
        leaving = {key for group in members.values() for key, each in group.items() if not each.stays}
        found: dict[tuple[str, Need], Node] = {}
        sought = set(wanted)
        for node in self._calls.unmarked_nodes():
            role = node.annotations.get(ROLE)
            if role == IN_LINE or node.instance_id in leaving:
                continue
            for group, need in list(sought):
                if node.instance_id not in members[group] and could_run(node, [need]):
                    found[group, need] = node
                    if role != OUTGOING:
                        sought.remove((group, need))
            if not sought:
                break
        return found


def _is_in_trouble(line: Line) -> bool:
    return bool(line.trials) or any(was_down(each.followed) for each in line.watches)


def _in_the_cluster(read: Callable[[], dict[K, T]]) -> dict[K, T] | Unknown:
    """A cluster that no longer exists has no nodes and no pods."""
    try:
        return read()
    except ClusterGone:
        return {}
    except FAILURES as error:
        return Unknown(str(error))
