"""Compares what the drainer does with the truth, and never with the drainer's own verdicts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from math import ceil

from node_drainer.model.clock import from_text
from node_drainer.rollouts.decide.cluster import decide
from node_drainer.rollouts.decide.decision import Evict, Publish, Steer, Wake
from node_drainer.rollouts.observe import SnapshotReader
from node_drainer.rollouts.queue_state import QueueState
from node_drainer.rollouts.stored import Line, Phase

from .cluster import LABEL, Replica, SimCluster, SimWorkload
from .fleet import HELD, SimFleet, SimGroup, SimInstance, short
from .outcome import RunSummary
from .outside import Outside
from .scenario import HOUR, NEW_IMAGE, Flaw, Scenario, Trouble
from .timeline import START, Timeline

# Two sweeps, and the lease of a pass that was killed.
NOTICE_SECONDS = 200
# The wait for its neighbours, and then a sweep or two.
RETREAT_SECONDS = 420
# A pass may have read the world this long before it writes, if its calls were delayed.
STALE_SECONDS = 2
MOST_BYTES = 100_000


class Judge:
    # The share of passes after which it decides a second time.
    SECOND_DECISIONS = 0.03

    def __init__(
        self, scenario: Scenario, timeline: Timeline, fleet: SimFleet, cluster: SimCluster, outside: Outside
    ) -> None:
        self._scenario = scenario
        self._time = timeline
        self._fleet = fleet
        self._cluster = cluster
        self._outside = outside
        self.outcome = RunSummary()
        # By group and workload: when a drain last moved a ready pod, and the revision of that pod.
        self._moved: dict[tuple[str, SimWorkload], tuple[float, int]] = {}
        # By workload: since when a moved pod has been crash-looping, and when it last lacked a ready pod.
        self._crashing: dict[SimWorkload, float] = {}
        self._short_at: dict[SimWorkload, float] = {}
        self._excused: set[tuple[str, SimWorkload]] = set()
        self._goes_without_replacements: set[str] = set()
        # The images on which each workload has been ready since a move, and those on which it has failed.
        self._worked: set[tuple[str, str]] = set()
        self._failed: set[tuple[str, str]] = set()
        self._proven = {(each.name, each.version) for each in fleet.groups.values()}
        # The instances that have had a turn, and those among them that have not given it up.
        self._granted: set[str] = set()
        self._may_evict: set[str] = set()
        self._evicting: set[SimInstance] = set()
        self._replaced: dict[SimGroup, set[SimInstance]] = {each: set() for each in fleet.groups.values()}
        self._joined: dict[SimGroup, set[SimInstance]] = {each: set() for each in fleet.groups.values()}
        self._kept_until: dict[str, float] = {}
        self._began: dict[SimInstance, float] = {}
        self._most_on_a_node: Counter[SimWorkload] = Counter()
        self._peak: Counter[SimGroup] = Counter()
        outside.on_evict = self._reconciler_evicts
        outside.on_cancel = self._refresh_is_cancelled
        outside.on_replace = self._instance_is_replaced

    def violation(self, text: str) -> None:
        self._time.say(f"VIOLATION: {text}")
        self.outcome.violations.append(text)

    def _is_calm(self, seconds: float) -> bool:
        return self._outside.network.last_fault < self._time.time - seconds

    def _max_hold(self, group: SimGroup) -> float:
        """Scenarios give it in whole hours."""
        written = group.plan.tags.get("node-drainer/max-hold") or self._scenario.settings.get("max_hold", "47h")
        return int(str(written).removesuffix("h")) * HOUR

    def _pause_ends(self, instance: SimInstance) -> float:
        max_hold = self._max_hold(instance.group)
        return instance.held_at + max(max_hold - HOUR, max_hold / 2)

    def _has(self, *troubles: Trouble) -> bool:
        return any(each in troubles for each, _, _ in self._scenario.troubles)

    def pod_changes(self, replica: Replica) -> None:
        workload, pod, now = replica.workload, replica.pod, self._time.time
        if not pod.ready or pod.deleted_at or pod.restarts:
            self._short_at[workload] = now
        if replica.machine and pod.deleted_at is None:
            if pod.ready:
                self._worked.add((workload.title, replica.machine.image))
                instance = self._fleet.instances.get(replica.machine.node.instance_id)
                if instance:
                    self._proven.add((instance.group.name, instance.version))
            elif pod.failing:
                self._failed.add((workload.title, replica.machine.image))
            self.outcome.was_exposed |= bool(replica.moved_by) and self._cluster.flaw_for(replica) in (
                Flaw.CRASHES,
                Flaw.CRASHES_LATE,
                Flaw.HANGS,
            )
        if pod.restarts < 3 and workload not in self._crashing:
            return
        if not any(map(_crash_loops, workload.live)):
            self._crashing.pop(workload, None)
        elif workload not in self._crashing:
            self._crashing[workload] = now
            self._time.after(NOTICE_SECONDS, partial(self._is_reported, workload, now))
            self._time.after(RETREAT_SECONDS, partial(self._has_retreated, workload, now))

    def _down(self, group: str, since: float) -> list[SimWorkload]:
        """The workloads that the group moved in the last hour, and that have been crash-looping since then."""
        found = []
        for workload, began in self._crashing.items():
            moved_at, revision = self._moved.get((group, workload), (0, 0))
            is_ours = any(each.moved_by == group and _crash_loops(each) for each in workload.live)
            is_watched = (
                revision == workload.revision
                and began < moved_at + HOUR - 600
                and self._time.time < moved_at + 47 * HOUR
            )
            is_short = workload.ready < workload.app.replicas
            if is_ours and is_watched and is_short and began <= since and (group, workload) not in self._excused:
                found.append(workload)
        return found

    def _is_reported(self, workload: SimWorkload, since: float) -> None:
        for name in self._fleet.groups:
            line = self._outside.memory.memory_lines.items.get(name)
            is_due = self._crashing.get(workload) == since and workload in self._down(name, since)
            if is_due and self._is_calm(NOTICE_SECONDS + 60) and not (line and line.status.trouble):
                self.violation(f"{workload.title} is down, and {name} is not paused")

    def _has_retreated(self, workload: SimWorkload, since: float) -> None:
        """With nothing else wrong, the pods that crash on a bad image move back to an old node."""
        if self._scenario.troubles or self._crashing.get(workload) != since or not self._is_calm(RETREAT_SECONDS + 60):
            return
        for name, group in self._fleet.groups.items():
            held = [each for each in group.instances.values() if each.state == HELD]
            has_old_nodes = any(each.image != NEW_IMAGE for each in held)
            has_time = self._time.time < START + self._max_hold(group) - HOUR
            is_tied = workload.app.is_stateful or workload.app.has_budget
            if has_old_nodes and has_time and not is_tied and workload in self._down(name, since):
                self.violation(f"{workload.title} is still down, and an old node has room for it")

    def person_excuses(self, group: str) -> None:
        self._excused |= {
            (group, each)
            for each in self._cluster.workloads.values()
            if each.ready < each.wanted or each in self._short_at
        }
        line = self._outside.memory.memory_lines.items.get(group)
        if line and "No replacement is fit" in line.status.trouble:
            self._goes_without_replacements.add(group)
        self._kept_until.pop(group, None)

    def line_is_written(self, before: Line | None, after: Line | None) -> None:
        if after is None:
            return
        group, now = self._fleet.groups[after.group], self._time.time
        self._peak[group] = max(self._peak[group], len(group.instances))
        read_at = now - (STALE_SECONDS if self._is_calm(60) else 300)
        if before and before.status.trouble and not after.status.trouble:
            self._kept_until.pop(group.name, None)
            for workload in self._down(group.name, read_at):
                self.violation(f"the pause of {group.name} lifted while {workload.title} is down")
        if not after.status.paused:
            self._kept_until.pop(group.name, None)
        for key, turn in after.turns.items():
            earlier = before.turns.get(key) if before else None
            is_new = turn.phase in (Phase.GRANTED, Phase.EXEMPT) and not (earlier and earlier[:2] == turn[:2])
            if is_new and key in self._fleet.instances:
                self._granted.add(key)
                self._may_evict.add(key)
                self._turn_is_given(self._fleet.instances[key], read_at, is_first=earlier is None)

    def _turn_is_given(self, instance: SimInstance, read_at: float, is_first: bool) -> None:
        group, now, name = instance.group, self._time.time, short(instance.id)
        self._time.say(f"{name} gets its turn")
        machine = self._cluster.machines.get(instance.id)
        is_out_of_time = now >= self._pause_ends(instance) - 1 or now >= (instance.maintenance_at or now + HOUR) - 1800
        if machine and machine.node.ready != "True":
            silent = [each for each in group.instances.values() if each.state == HELD and self._is_silent(each)]
            waiting = [each for each in silent if each.id not in self._granted or each is instance]
            line = self._outside.memory.memory_lines.items[group.name]
            all_held = sum(each.state == HELD for each in group.instances.values())
            if line.status.paused and len(waiting) > 1 and len(silent) == all_held and not is_out_of_time:
                self.violation(f"{name} was let go as dead, although every node in line is silent")
            return
        if is_out_of_time:
            if is_first and now < self._kept_until.get(group.name, 0) - 1:
                self.violation(f"{name} got its turn before the time that was announced")
            return
        is_cure = instance.image == NEW_IMAGE
        if not is_cure:
            for workload in self._down(group.name, read_at):
                self.violation(f"{name} got its turn while {workload.title} is down")
        if not is_first or group.name in self._goes_without_replacements:
            return
        if instance.is_replaced and not is_cure and not self._has(Trouble.PARTITION, Trouble.BLIP):
            self._replaced[group].add(instance)
            self._has_a_replacement(instance)
        others = [each for each in self._evicting if each.group is group and self._is_evicting(each)]
        cap = str(self._scenario.settings.get("max_draining", "10%"))
        limit = ceil(int(cap[:-1]) * self._peak[group] / 100) + 1 if cap.endswith("%") else int(cap)
        newest = max(group.staying, key=lambda each: each.launched, default=None)
        is_unproven = (
            newest is not None and newest.launched < now - 60 and (group.name, newest.version) not in self._proven
        )
        if instance.is_replaced and len(others) >= (1 if is_unproven and newest and newest.launched > START else limit):
            self.violation(f"{name} got its turn while {len(others)} others evict")

    def _is_silent(self, instance: SimInstance) -> bool:
        machine = self._cluster.machines.get(instance.id)
        return machine is not None and machine.node.ready != "True"

    def _is_evicting(self, instance: SimInstance) -> bool:
        record = self._outside.records.get(instance.id)
        return (
            record is not None and not (record.empty or record.decided) and record.notes(QueueState).state == "evicting"
        )

    def _has_a_replacement(self, instance: SimInstance) -> None:
        group, machines = instance.group, self._cluster.machines
        # A replacement may itself be replaced later.
        joined = self._joined[group]
        joined |= {each for each in group.instances.values() if each.launched >= START - 1000 and each.id in machines}
        # Where held instances keep their replacements out, one node at a time goes without.
        if len(joined) + group.was_full < len(self._replaced[group]) and group.version <= 2:
            self.violation(f"{short(instance.id)} got its turn with no replacement")
        needs_label = any(
            each.workload.app.needs_label
            for each in machines[instance.id].pods.values()
            if each.pod.created < instance.held_at
        )
        stay = (each for each in self._fleet.instances.values() if each.state != HELD and each.id in machines)
        hosts = [each for each in stay if each.group is not group or each.launched >= START]
        has_new_nodes = any(each.state != HELD and each.launched > self._time.time - HOUR for each in joined)
        is_known = group.version == 2 and (has_new_nodes or not group.was_full)
        if needs_label and is_known and not any(LABEL in machines[each.id].node.labels for each in hosts):
            self.violation(
                f"{short(instance.id)} got its turn, and no node that stays has the label that its pod needs"
            )

    def drain_begins(self, instance: SimInstance, evictable_pods: Sequence[Replica]) -> None:
        now, self._evicting = self._time.time, self._evicting | {instance}
        is_out_of_time = now >= min(
            instance.held_at + self._max_hold(instance.group) - 901, (instance.maintenance_at or now + HOUR) - 900
        )
        has_waited_for_the_table = now >= instance.held_at + HOUR - 1 and not self._is_calm(5)
        self._began[instance] = now
        for workload, count in Counter(each.workload for each in evictable_pods).items():
            self._most_on_a_node[workload] = max(self._most_on_a_node[workload], count)
        is_exempt = not evictable_pods or self._is_silent(instance) or is_out_of_time or has_waited_for_the_table
        if instance.id not in self._may_evict and not is_exempt:
            self.violation(f"{short(instance.id)} began to drain without a turn")

    def drain_forgets(self, instance: SimInstance, names: Collection[str]) -> None:
        """A drain was killed while the table refused its notes, so nothing knows that it moved these workloads."""
        self._excused |= {(instance.group.name, self._cluster.workloads[name]) for name in names}

    def drain_gives_its_turn_up(self, instance: SimInstance) -> None:
        self._may_evict.discard(instance.id)

    def drain_reopens(self, instance: SimInstance) -> None:
        self._replaced[instance.group].discard(instance)
        self._evicting.discard(instance)
        self._granted.discard(instance.id)
        self._may_evict.discard(instance.id)

    def drain_evicts(self, instance: SimInstance, replica: Replica) -> None:
        self._time.say(f"{short(instance.id)} evicts {replica.pod.name}")
        if instance.id not in self.outcome.drained[-50:]:
            self.outcome.drained.append(instance.id)
        self.outcome.evictions[replica.workload.app.name] += 1
        if replica.pod.ready and not replica.pod.restarts and instance.id in self._granted:
            self._moved[instance.group.name, replica.workload] = self._time.time, replica.revision
        elif not replica.pod.ready:  # What was not ready before its move is not followed.
            self._excused.add((instance.group.name, replica.workload))
        is_kept = (
            self._time.time < instance.held_at + self._max_hold(instance.group) - 60 and not instance.maintenance_at
        )
        has_other_nodes = any(each.staying for each in self._fleet.groups.values())
        if is_kept and has_other_nodes and not self._cluster.may_evict(replica):
            self.violation(f"{replica.pod.name} was removed against its budget")
        if is_kept and has_other_nodes and self._time.time < self._began.get(instance, 0) + HOUR - 60:
            self._keeps_two_thirds(replica)

    def _keeps_two_thirds(self, replica: Replica) -> None:
        workload = replica.workload
        if workload.app.has_budget or not replica.pod.ready:
            return
        # A pod that fails, or is very late, pauses the group. Other checks are about that.
        moved = (each.pod for each in workload.live if each.moved_by and not each.pod.ready)
        starting = sum(not pod.restarts and not pod.failing and self._time.time < pod.created + 300 for pod in moved)
        away = 1 + min(starting, workload.app.replicas - workload.ready)
        if away > max(ceil(workload.wanted / 3), self._most_on_a_node[workload]):
            self.violation(f"{workload.title} has no budget, and {away} of its {workload.wanted} pods are away")

    def another_evicts(self, replica: Replica) -> None:
        """We follow only the pods that we move."""
        self._excused |= {(name, replica.workload) for name in self._fleet.groups}

    def _reconciler_evicts(self, replica: Replica) -> None:
        workload, pod = replica.workload, replica.pod
        self.outcome.evictions[workload.app.name] += 1
        if not pod.ready and replica.machine and self._time.time >= pod.since + 300:
            self._failed.add((workload.title, replica.machine.image))
        if pod.claims and not (pod.ready or pod.restarts):
            self.violation(f"{pod.name} was evicted again while it may have been recovering")
        has_failed = any(title == workload.title for title, _ in self._failed)
        if not (pod.restarts or has_failed):
            self.violation(f"{pod.name} was evicted, and is neither down nor on trial")
        if pod.ready and workload.ready < 2 and self._is_calm(60):
            self.violation(f"{pod.name} was evicted for a trial, and was the last ready replica")

    def _is_only_duds(self, name: str) -> bool:
        group = self._fleet.groups[name]
        new = [each for each in group.instances.values() if each.version == group.version and each.launched >= START]
        return all(each.id in self._fleet.dud_ids or each.launched > self._time.time - 200 for each in new) and bool(
            self._fleet.dud_ids
        )

    def _is_good(self, name: str) -> bool:
        return self._scenario.flaw is Flaw.NONE or self._fleet.groups[name].image != NEW_IMAGE

    def _refresh_is_cancelled(self, name: str) -> None:
        if self._is_good(name) and self._fleet.groups[name].is_refreshing:
            if self._is_only_duds(name):
                self.outcome.was_unlucky = True
            else:
                self.violation(f"the refresh of {name} to a good image was cancelled")

    def _instance_is_replaced(self, instance_id: str) -> None:
        instance = self._fleet.instances[instance_id]
        self._time.say(f"the reconciler has {short(instance_id)} replaced")
        if instance.version == instance.group.version or instance.launched < START:
            self.violation(f"{short(instance_id)} was terminated, and nobody had asked for that")

    def event(self, event: Publish) -> None:
        outcome, message, now = self.outcome, event.message, self._time.time
        outcome.events.append(event)
        outcome.was_paused |= event.kind == "Rollout Stopped" and "paused by ann. To" not in message
        outcome.was_suspected |= "may be at fault" in message
        outcome.was_blamed |= event.image_at_fault is True
        if event.image_at_fault and self._scenario.flaw is Flaw.NONE:
            if outcome.was_unlucky or self._is_only_duds(event.group):
                outcome.was_unlucky = True
            else:
                self.violation("a good image was called bad")
        for title, image in re.findall(r"(\w+ shop/[\w-]+) failed [^.]* ready again on image (\w+)", message):
            if (title, image) not in self._worked:
                self.violation(f"it is not true that {title} is ready again on {image}")
        for title, image in re.findall(r"(\w+ shop/[\w-]+) fails on image (\w+) \([^)]*\) as it does", message):
            is_at_fault = (
                image == NEW_IMAGE
                and self._scenario.flaw is Flaw.CRASHES
                and self._cluster.workloads[title.partition("/")[2]].app.is_fragile
            )
            if is_at_fault:
                self.violation(f"a bad image was cleared, because {title} fails on it in another group too")
            if (title, image) not in self._failed and not self._has(Trouble.PARTITION):
                self.violation(f"it is not true that {title} fails on {image}")
        for each in event.workloads:
            workload = self._cluster.workloads[each["name"]]
            is_steady = all(one.pod.is_steady(now) for one in workload.live) and workload.ready >= workload.wanted
            if is_steady and self._short_at.get(workload, 0) < now - 900:
                self.violation(f"{workload.title} is reported as down, and is not")
        if until := re.search(r"keeps? (?:their|its) pods (?:only )?until (\S+)\.", message):
            self._kept_until[event.group] = from_text(until[1])
            self._time.after(
                from_text(until[1]) + 600 - now, partial(self._time_has_come, event.group, from_text(until[1]))
            )
        held = (each for each in self._fleet.groups[event.group].instances.values() if each.state == HELD)
        goes_on = event.kind == "Rollout Resumed" or any(now > self._pause_ends(each) + 120 for each in held)
        if goes_on and "run `node-drainer unpause" in message:
            self.violation(f"{event.group} was said to go on, and then to be paused")

    def _time_has_come(self, name: str, announced: float) -> None:
        held = [each for each in self._fleet.groups[name].instances.values() if each.state == HELD]
        is_standing = (
            self._kept_until.get(name) == announced and held and not any(each.id in self._granted for each in held)
        )
        if is_standing and any(self._pause_ends(each) < announced - 60 for each in held):
            self.violation(f"{name} is still held after the time that was announced")

    def instance_goes(self, instance: SimInstance, killed: Sequence[Replica]) -> None:
        self._evicting.discard(instance)
        self.outcome.last_instance_at = self._time.time
        if self._time.time > instance.held_at + self._max_hold(instance.group) + 120:
            self.violation(f"{short(instance.id)} was held for longer than max_hold")
        for replica in killed:
            self.violation(f"{replica.pod.name} went with its instance, and got no SIGTERM")

    def hold_ends(self, instance: SimInstance) -> None:
        if instance.id in self._fleet.instances:
            self.violation(f"{short(instance.id)} was still held when AWS ended its hook")

    def decide_again(self) -> None:
        """A pass has just ended, and the world has not changed. Another decision must find nothing to do."""
        network, now = self._outside.network, self._time.time
        if not network.are_faults_over:
            return
        counted, lines = network.calls.copy(), self._outside.memory.memory_lines.items
        observer = SnapshotReader(self._outside)
        snapshot = observer.snapshot(lines, (), ())
        while (decision := decide(snapshot, lines, self._outside.settings, now)).wanted:
            observer.look_up(snapshot, decision.wanted)
        network.calls, self._time.time = counted, now
        # A wake-up, a refused eviction and a refused cancellation are repeated, and a group's description may lag.
        repeated = (Wake, Evict) if self._scenario.aws.takes_a_second_cancellation else (Wake, Evict, Steer)
        for effect in decision.effects:
            if not isinstance(effect, repeated) and not self._scenario.aws.lag_seconds:
                self.violation(f"deciding again has the effect {effect}")

    def at_the_end(self) -> None:
        memory = self._outside.memory
        for instance in self._fleet.instances.values():
            if instance.state == HELD:
                self.violation(f"{short(instance.id)} is held for ever")
        for machine in self._cluster.machines.values():
            if machine.node.taints or machine.node.annotations or machine.node.cordoned:
                self.violation(f"{machine.node.name} keeps a mark")
        for group in self._fleet.groups.values():
            if group.is_suspended:
                self.violation(f"the refresh of {group.name} stays suspended")
        for name in sorted({*memory.memory_lines.items, *memory.memory_reports.items}):
            self.violation(f"the rollout of {name} never ends")
        self.outcome.largest_item = max(each.largest or 0 for each in memory.document_stores)
        if self.outcome.largest_item > MOST_BYTES:
            self.violation(f"an item has {self.outcome.largest_item} bytes")


def _crash_loops(replica: Replica) -> bool:
    """By any observer's standard: it has crashed more than three times, and quickly."""
    pod = replica.pod
    return bool(replica.moved_by) and pod.restarts > 3 and (pod.last_run or 0) < 10 and replica.is_doomed
