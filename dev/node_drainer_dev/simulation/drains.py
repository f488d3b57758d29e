"""A model of the drain of one node. It asks for its turn with the real code, and evicts by simpler rules."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from node_drainer import group_settings
from node_drainer.aws.partition import TableError
from node_drainer.health import share
from node_drainer.health.back import WorkloadStatus, judge
from node_drainer.model import timing
from node_drainer.model.mark import Mark
from node_drainer.model.pod import STEADY_SECONDS
from node_drainer.model.record import Record
from node_drainer.model.workload import POD_NAME, REVISION, TEMPLATE_HASH, Followed, Moved, followed_title, known_as
from node_drainer.rollouts.decide import node as rules
from node_drainer.rollouts.decide import view
from node_drainer.rollouts.during_turn import BLOCKED_SECONDS, back_in_line, learn_from_watches
from node_drainer.rollouts.gate import Asker, begin_turn
from node_drainer.rollouts.marks import IN_LINE, ROLE
from node_drainer.rollouts.needs import start_times
from node_drainer.rollouts.queue_state import DrainActivity, QueueState
from node_drainer.rollouts.stored import Line, Phase, Turn

from .cluster import AGENT, Replica, SimNode, SimWorkload
from .fleet import SimInstance, short
from .outside import need_of

if TYPE_CHECKING:
    from .world import SimWorld

_MARK = Mark(installation="sim", cause="termination", time="", before={})
FOR_EVER = float("inf")
_ORDER = count(1)


def _moved(record: Record) -> set[tuple[str, str]]:
    followed = record.notes(Moved).followed or ()
    return {(each["known_as"].partition("/")[2], value) for each in followed for value in each["values"]}


class SimDrain:
    def __init__(self, world: "SimWorld", instance: SimInstance) -> None:
        self._world = world
        self._time = world.timeline
        self._outside = world.outside
        self.instance = instance
        self.is_awake = self.is_stepping = False
        # When the sweep is to start it, unless the reconciler does so first.
        self.rests_until = 0.0
        self.is_polling = False
        self._step_at = FOR_EVER
        self._moved_at = self._marked_at = 0.0
        self._workloads: set[SimWorkload] = set()
        # By workload, its ready pods on the node when that was marked.
        self._had: Counter[SimWorkload] = Counter()
        self.record = self._new_record()
        self._asker = Asker(world.reconciler, self.record)

    def _new_record(self) -> Record:
        instance, at = self.instance, self.instance.maintenance_at
        started = instance.held_at // 1
        record = Record(instance.id, instance.group.name, "termination", started, FOR_EVER, started, hooked=True)
        record.maintenance = {"code": "instance-retirement", "at": at} if at else None
        record.max_hold = group_settings.for_group(self._outside.settings, instance.group.plan.tags).max_hold
        return record

    def start(self) -> None:
        """An invocation begins, and knows only what the table has."""
        if self.is_awake or self.instance.id not in self._world.drains:
            return
        self.is_awake = True
        known = _moved(self.record)
        self.record = self._outside.stored_record(self.instance.id) or self._new_record()
        self._world.judge.drain_forgets(self.instance, {name for name, _ in known - _moved(self.record)})
        self.record.lease_until = FOR_EVER
        self._set_lease(FOR_EVER)
        self._asker = Asker(self._world.reconciler, self.record)
        self.step_in(0)

    def _set_lease(self, until: float) -> None:
        if stored := self._outside.records.get(self.instance.id):
            stored.lease_until = until

    def stop(self, rests_for: float, lease: float = 0) -> None:
        self.is_awake = self.is_polling = False
        self._set_lease(self._time.time + lease)
        self.rests_until = self._time.time + max(rests_for, lease)
        self._world.sweep_at(self.rests_until)

    def step_in(self, seconds: float) -> None:
        moment = self._time.time + seconds
        if self.is_awake and moment < self._step_at:
            self._step_at = moment
            self._time.after(seconds, lambda: self._step(moment))

    def _step(self, moment: float) -> None:
        if moment != self._step_at:
            return
        self._step_at = FOR_EVER
        if self.is_stepping:  # It is waiting for a call, further down the stack.
            self.step_in(1)
        elif self.is_awake:
            self.is_stepping = True
            is_alive = self._world.invoke(self._work)
            self.is_stepping = False
            if not is_alive:
                self.stop(0, lease=timing.LEASE)

    def _work(self) -> None:
        machine, queue = self._world.cluster.machines.get(self.instance.id), self.record.notes(QueueState)
        try:
            if self.record.decided or machine is None:
                self._finish()
            elif queue.is_cordoned or (machine.node.cordoned and not queue.reopened):
                self._during_turn(machine)
            else:
                self._in_line(machine)
        except TableError:
            self.step_in(2)

    def _save(self) -> None:
        """Like the real drain, it goes on without the table, and saves again soon."""
        try:
            self._outside.save(self.record)
            self._world.changed()
        except TableError:
            self._time.after(2, self._save_again)

    def _save_again(self) -> None:
        if self.is_awake and not self._world.invoke(self._save):
            self.stop(0, lease=timing.LEASE)

    def _evictable_pods(self, machine: SimNode) -> list[Replica]:
        return [each for each in machine.pods.values() if each.pod.deleted_at is None]

    def _in_line(self, machine: SimNode) -> None:
        record, now, evictable_pods = self.record, self._time.time, self._evictable_pods(machine)
        queue = record.notes(QueueState)
        if machine.node.cordoned:
            self._world.cluster.set_node(machine, replace(machine.node, cordoned=False, mark=None))
            self._time.say(f"{short(self.instance.id)} is open again")
            self._asker.has_changed()
        was_in_line = bool(queue) or machine.node.annotations.get(ROLE) == IN_LINE
        line_ends = view.line_ends(record.started, record.event_at, record.max_hold)
        if (
            not (evictable_pods or queue.reopened)
            or now >= line_ends
            or (machine.node.ready != "True" and not was_in_line)
        ):
            self._begin(machine)
            return
        try:
            if not queue:
                self._join(evictable_pods)
            status = self._asker.ask_for_turn()
        except TableError:
            if rules.waits_for_the_table(was_in_line, record.started, self._outside.settings.drain_timeout, now):
                raise
            self._begin(machine)
            return
        self.is_polling = status.poller == record.instance_id
        if record.notes(QueueState).state is DrainActivity.EVICTING:
            self._begin(machine)
        elif self._asker.changed_at is not None:
            self.step_in(1)
        elif self.is_polling:
            self._world.poll(self)
        else:  # Its passes every five minutes change nothing until then.
            self.stop(rests_for=line_ends - now)

    def _join(self, evictable_pods: list[Replica]) -> None:
        needs = {each.pod.name: need_of(each.workload.app) for each in evictable_pods if each.workload.app.needs_label}
        needs = dict(list(needs.items())[:1]) | {
            each.pod.name: need_of(each.workload.app) for each in evictable_pods[:1]
        }
        times = start_times(each.pod for each in evictable_pods)
        self.record.note(QueueState(DrainActivity.WAITING, pod_needs=needs, start_times=times, daemon_sets=[AGENT]))
        try:
            self._outside.save(self.record)
        except TableError:
            self.record.note(QueueState())
            raise
        self._asker.has_changed()

    def _begin(self, machine: SimNode) -> None:
        self.is_polling = False
        if self.record.notes(QueueState):
            begin_turn(self.record, self._time.time)
        self._moved_at = self._time.time
        self._time.say(f"{short(self.instance.id)} begins to drain")
        self._world.judge.drain_begins(self.instance, self._evictable_pods(machine))
        self._save()
        self._during_turn(machine)

    def _during_turn(self, machine: SimNode) -> None:
        record, cluster = self.record, self._world.cluster
        if not machine.node.cordoned:
            machine.drain_order, self._marked_at = next(_ORDER), self._time.time
            self._had = Counter(each.workload for each in machine.pods.values() if each.pod.serving)
            cluster.set_node(machine, replace(machine.node, cordoned=True, mark=_MARK), is_news=False)
        for replica in machine.pods.values():
            self._listen_to(replica.workload)
        if record.notes(QueueState).state is DrainActivity.WAITING and machine.pods:
            with suppress(TableError):
                self._asker.ask_for_turn()
            if record.notes(QueueState).state is DrainActivity.EVICTING:
                self._world.judge.drain_begins(self.instance, self._evictable_pods(machine))
                self._moved_at = self._time.time
                self._save()
        self._evict(machine)
        if not machine.pods:
            self._recover(machine)
            return
        with suppress(TableError):
            if self._asker.changed_at is not None and not self._asker.ask_for_a_pass():
                self.step_in(1)
            self._heed(self._asker.line())

    def _soon(self) -> None:
        self.step_in(0.1)

    def _may_go(self, replica: Replica, is_overdue: bool) -> bool:
        """Its budget allows it, and so does keep_available."""
        workload, pod = replica.workload, replica.pod
        if not self._world.cluster.may_evict(replica):
            return False
        if not pod.ready or workload.wanted == 1 or is_overdue:
            return True
        others = [each.pod for each in workload.pods.values() if each is not replica]
        if workload.app.is_stateful and not workload.app.has_budget:
            return sum(each.is_steady(self._time.time) for each in others) >= workload.wanted - 1
        has_another = any(each.is_steady(self._time.time) for each in others)
        return has_another and (workload.app.has_budget or self._is_within_a_third(replica))

    def _is_within_a_third(self, replica: Replica) -> bool:
        """As keep_available/share.py asks."""
        workload, now, here = replica.workload, self._time.time, replica.machine
        assert here
        steady = (each.machine for each in workload.pods.values() if each.pod.is_steady(now))
        promised = sum(bool(each and each.node.cordoned and each.drain_order < here.drain_order) for each in steady)
        pods = [each.pod for each in workload.pods.values()]
        watches = self._world.line(self.record.group).watches if any(pod.unschedulable for pod in pods) else ()
        usual = next(
            (each.followed.get("usual") for each in watches if followed_title(each.followed) == workload.title), None
        )
        return share.to_spare(pods, workload.wanted, self._had[workload], usual, self.record.started, now) > promised

    def _evict(self, machine: SimNode) -> None:
        record, now, queue = self.record, self._time.time, self.record.notes(QueueState)
        evictable_pods = self._evictable_pods(machine)
        if not evictable_pods:
            return
        last_call = record.held_until - 35
        due = (queue.since or self._marked_at) + (
            timing.TEARDOWN if record.teardown else self._outside.settings.drain_timeout
        )
        # A last replica is kept for as long as its replacement fails.
        fails = {each.workload for each in evictable_pods if any(one.pod.failing for one in each.workload.live)}
        has_turn = queue.state is DrainActivity.EVICTING or not queue
        evicted, is_free = False, False
        for replica in evictable_pods:
            may_go = self._may_go(replica, record.nowhere or (now >= due and replica.workload not in fails))
            is_free |= may_go
            if (may_go and has_turn) or now >= last_call or (record.nowhere and now >= due):
                self._follow(replica)
                self._world.judge.drain_evicts(self.instance, replica)
                self._world.cluster.evict(replica, by=record.group)
                evicted, self._moved_at = True, now
        if evicted:
            self._save()
        elif queue.state is DrainActivity.EVICTING and now >= self._moved_at + BLOCKED_SECONDS:
            self._world.judge.drain_gives_its_turn_up(self.instance)
            self._change(replace(queue, state=DrainActivity.BLOCKED))
        elif queue.state is DrainActivity.BLOCKED and is_free:
            self._change(replace(queue, state=DrainActivity.WAITING, round=queue.round + 1))
            self.step_in(0)
        if self._evictable_pods(machine):
            is_settling = any(
                each.pod.ready and not each.pod.is_steady(now) for one in evictable_pods for each in one.workload.live
            )
            moments = (self._moved_at + BLOCKED_SECONDS, due, last_call, now + STEADY_SECONDS * is_settling)
            self.step_in(min((each for each in moments if each > now), default=now + 60) - now)

    def _change(self, queue: QueueState) -> None:
        self.record.note(queue)
        self._save()
        self._asker.has_changed()

    def _follow(self, replica: Replica) -> None:
        """What safeguards/recovery_timeout.py writes down before an eviction."""
        pod, workload, moved = replica.pod, replica.workload, self.record.notes(Moved)
        assert pod.owner
        if not pod.ready or (pod.crashed_often and not pod.is_steady(self._time.time)):
            return
        known = {each["uid"]: each for each in moved.followed or ()}
        earlier, is_member = known.get(pod.owner.uid), workload.app.is_stateful
        label = POD_NAME if is_member else TEMPLATE_HASH
        theirs = [each.pod for each in workload.pods.values() if each.pod.owner == pod.owner]
        followed = earlier or Followed(
            namespace=pod.namespace,
            kind=pod.owner.kind,
            name=pod.owner.name,
            uid=pod.owner.uid,
            known_as="/".join(known_as(pod)),
            label=label,
            values=[],
            ready=0 if is_member else sum(each.serving for each in theirs),
            youngest=pod.created if is_member else max(each.created for each in theirs),
            revision=pod.labels.get(REVISION, ""),
            took=pod.seconds_to_start,
            alone=not any(each.serving and each.node != pod.node for each in theirs),
        )
        followed = followed.copy()
        followed["values"] = sorted({*followed["values"], pod.labels[label]})
        followed["left_at"] = int(self._time.time)
        if workload.app.recovery_timeout:
            followed["timeout"] = workload.app.recovery_timeout
        if is_member:
            followed["ready"] = len(followed["values"])
            followed["zone"] = workload.zones[replica.member]
        self.record.note(Moved(list((known | {pod.owner.uid: followed}).values())))

    def _recover(self, machine: SimNode) -> None:
        """The empty node waits for its workloads, and for the line's word if one of them is down."""
        record, now, timeout = self.record, self._time.time, self._outside.settings.recovery_timeout
        was_empty, record.empty, record.emptied = record.empty, True, record.emptied or now
        followed = record.notes(Moved).followed or []
        judged = [judge(each, *self._outside.evidence_of(each), now, timeout) for each in followed]
        for each in judged:
            self._listen_to(self._world.cluster.workloads[each.followed["known_as"].partition("/")[2]])
            if each.is_replaced:
                each.followed["back"] = True
        record.note(Moved([each.followed for each in judged]))
        missing = [each for each in judged if each.status is WorkloadStatus.DOWN or not each.followed.get("back")]
        missing = [each for each in missing if not (record.hasty and (each.lacks_room or record.nowhere))]
        is_down = any(
            each.status is WorkloadStatus.DOWN and not (record.scale_in and each.lacks_room) for each in missing
        )
        if not was_empty:
            self._save()
        is_overdue = now >= min(
            record.notes(QueueState).since + self._outside.settings.drain_timeout, record.held_until
        )
        has_been_judged = not is_down or self._asker.ask_for_a_pass(now - 60)
        turn = self._heed(self._asker.line()) if followed else None
        if record.notes(QueueState).reopened:
            return
        waits = any(each.status is WorkloadStatus.STARTING or now < record.emptied + timeout for each in missing)
        if is_overdue or not (waits or (is_down and (rules.is_asked_to_stay(turn) or not has_been_judged))):
            self._finish()
        else:
            is_settling = any(pod.ready for each in missing for pod in each.unsteady)
            self.step_in(min(STEADY_SECONDS if is_settling else 60, record.held_until - now))

    def _heed(self, line: Line | None) -> Turn | None:
        record = self.record
        if line is None:
            return None
        self._asker.learn_from(line)
        learn_from_watches(record, line)
        turn = rules.turn_of(line, record.instance_id, record.started, record.notes(QueueState))
        if turn and turn.phase is Phase.REOPENED:
            back_in_line(record)
            self._world.judge.drain_reopens(self.instance)
            self._forget_workloads()
            self._save()
            self.step_in(0)
        return turn

    def _forget_workloads(self) -> None:
        while self._workloads:
            self._workloads.pop().listeners.pop(self, None)

    def _listen_to(self, workload: SimWorkload) -> None:
        self._workloads.add(workload)
        workload.listeners[self] = self._soon

    def _finish(self) -> None:
        record, world, key = self.record, self._world, self.instance.id
        record.outcome = "drained"
        self._outside.save(record)
        if key in world.fleet.instances:
            self._time.say(f"{short(key)} is let go")
            world.judge.instance_goes(self.instance, world.cluster.power_off(key))
            world.fleet.remove(self.instance)
        self.is_awake = False
        self._forget_workloads()
        # Other drains that end at this moment store their outcomes first, and then share the pass.
        self._time.after(0, self._close(self._time.time))

    def _close(self, ended: float) -> Callable[[], None]:
        def hear() -> None:
            if self.record.notes(QueueState):
                self._asker.changed_at = ended
                with suppress(TableError):
                    self._asker.ask_for_a_pass(patience=5)

        def close() -> None:
            self._world.invoke(hear)
            self._outside.history[self.instance.id, int(self.record.started)] = self.record
            self._outside.records.pop(self.instance.id, None)
            self._world.drains.pop(self.instance.id, None)
            self._world.changed()

        return close
