"""One run: the world, the function's invocations in it, and the people and troubles that the scenario brings."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil
from random import Random

from node_drainer.aws.partition import TableError
from node_drainer.model import timing
from node_drainer.outside.clients import FAILURES
from node_drainer.rollouts import steering
from node_drainer.rollouts.decide import node as rules
from node_drainer.rollouts.decide.decision import Publish
from node_drainer.rollouts.reconcile import Busy, Reconciler, ReconcileRun
from node_drainer.rollouts.stored import Line, Phase

from .cluster import SimCluster, SimNode
from .drains import SimDrain
from .fleet import HELD, SimFleet, SimGroup, SimInstance, short
from .judge import Judge
from .outside import Outside, SimKilled
from .scenario import HOUR, NEW_IMAGE, OLD_IMAGE, Flaw, ReplacementMethod, Scenario, Trouble
from .timeline import START, Timeline

FOR_EVER = float("inf")
# Time for a pause that nobody answers, and for the watch on a workload that stays down after it.
LONGEST_RUN = 1000 * HOUR
# A pause of two days takes under 3,000.
MOST_PASSES = 30_000


class Endless(BaseException):
    """The run does not come to rest."""


class NotedReconciler(Reconciler):
    """It tells the world of each pass, so that the world can leave out the passes that would change nothing."""

    def __init__(self, world: "SimWorld") -> None:
        super().__init__(world.outside)
        self._world = world

    def reconcile(self, after: float, patience: float = 0, by_a_drain: bool = False) -> ReconcileRun | None:
        world, changes = self._world, self._world.changes
        try:
            run = super().reconcile(after, patience, by_a_drain)
        except (Busy, TableError, SimKilled):
            world.changed()
            raise
        except Exception as error:
            world.judge.violation(f"a crash: {traceback.format_exc(limit=-3)}")
            raise Endless from error  # Every later pass would crash too.
        if run:
            world.passed(run, changes)
        return run


class SimWorld:
    def __init__(self, scenario: Scenario, is_traced: bool = False) -> None:
        self.scenario = scenario
        self.timeline = timeline = Timeline(is_traced)
        self._random = Random(scenario.seed + 1)
        self.cluster = SimCluster(scenario, timeline)
        self.fleet = SimFleet(scenario, timeline, self.cluster)
        self.cluster.populate()
        self.outside = Outside(scenario, timeline, self.fleet, self.cluster)
        self.judge = Judge(scenario, timeline, self.fleet, self.cluster, self.outside)
        self.reconciler = NotedReconciler(self)
        self.drains: dict[str, SimDrain] = {}
        self.passes = 0
        # How often the world has changed, and how many of those changes the last whole pass saw.
        self.changes = self._changes_seen = 0
        self._reconcile_at = self._sweep_at = FOR_EVER
        self._passed_at = START
        self._pollers: dict[SimDrain, None] = {}
        self._has_come: set[str] = set()
        self.cluster.on_change = self.fleet.on_change = self.changed
        self.cluster.on_pod = self.judge.pod_changes
        self.fleet.on_hold = self._hook_fires
        self.fleet.on_refresh = lambda group: self._deliver(partial(self.invoke, partial(self._notice, group)))
        self.outside.on_wake = lambda key: self._deliver(self.drains[key].start) if key in self.drains else None
        self.outside.on_event = self._event
        self.outside.memory.memory_lines.on_put = self._line_written
        for group in self.fleet.groups.values():
            image = (
                NEW_IMAGE if group.plan.has_new_image and group.plan.method is not ReplacementMethod.SCALE_IN else None
            )
            if group.plan.method is not ReplacementMethod.NOTHING:
                timeline.after(group.plan.begins, partial(self.fleet.roll, group, image, group.plan.method))
        for trouble, begins, lasts in scenario.troubles:
            timeline.after(begins, partial(self.bring, trouble, lasts))

    def run(self, seconds: float = LONGEST_RUN) -> "SimWorld":
        """To the end, at which nothing may be left. With `seconds`, only that far."""
        try:
            self.timeline.run_until(START + seconds)
        except Endless:
            self.judge.violation("the rollout never comes to rest")
        if seconds == LONGEST_RUN:
            self.judge.at_the_end()
        else:
            self.timeline.time = max(self.timeline.time, START + seconds)
        return self

    def line(self, group: str = "group-0") -> Line:
        return self.outside.memory.memory_lines.items.get(group) or Line(group)

    def invoke(self, work: Callable[[], object]) -> bool:
        """False if the invocation was killed."""
        try:
            work()
        except SimKilled:
            self.outside.network.is_dead = False
            return False
        return True

    def _deliver(self, event: Callable[[], object]) -> None:
        """While there are faults, an event may be lost, or come twice."""
        is_faulty = self.timeline.time < START + self.scenario.faults.until
        for copy in range(self._random.choice([0, 1, 1, 1, 2]) if is_faulty else 1):
            self.timeline.after(1 + 20 * copy, event)
        if is_faulty:
            self.outside.network.last_fault = self.timeline.time
            self.changed()

    def _hook_fires(self, instance: SimInstance) -> None:
        drain = self.drains[instance.id] = SimDrain(self, instance)
        self._deliver(drain.start)
        self.timeline.after(timing.HOLD, partial(self.judge.hold_ends, instance))
        if self.scenario.has_a_second_drainer:
            self.timeline.after(5, partial(self._second_drainer_works, instance))

    def _second_drainer_works(self, instance: SimInstance) -> None:
        """It knows nothing of turns. Once the node is empty, it completes our hook."""
        machine = self.cluster.machines.get(instance.id)
        if instance.id not in self.fleet.instances or self.timeline.time > instance.held_at + HOUR:
            return
        if machine and machine.pods:
            for replica in [each for each in machine.pods.values() if each.pod.deleted_at is None]:
                if self.cluster.may_evict(replica):
                    self.judge.another_evicts(replica)
                    self.cluster.evict(replica)
            self.timeline.after(30, partial(self._second_drainer_works, instance))
            return
        self.timeline.say(f"another drainer lets {short(instance.id)} go")
        self.judge.instance_goes(instance, self.cluster.power_off(instance.id))
        self.fleet.remove(instance)
        self.timeline.after(60, self.drains[instance.id].start)

    def _notice(self, group: SimGroup) -> None:
        with suppress(Busy, *FAILURES):
            if self.reconciler.notice(group.name):
                self.reconciler.reconcile(self.timeline.time)

    def changed(self) -> None:
        self.changes += 1
        if self.changes == self._changes_seen + 1:
            self.sweep_at(self.timeline.time)
            for drain in list(self._pollers):
                self.poll(drain)

    def passed(self, run: ReconcileRun, changes: int) -> None:
        self.passes += 1
        # Pods that nobody mends may flap for ever, long after the rollout has ended.
        if self.passes > MOST_PASSES and (self.drains or self.outside.memory.memory_lines.items):
            raise Endless
        self._reconcile_at, self._changes_seen = run.reconcile_at, self.changes
        self._passed_at = self.timeline.time
        self.sweep_at(run.reconcile_at)
        if run.problems or changes != self.changes:
            self.changed()
        elif (
            self._random.random() < self.judge.SECOND_DECISIONS
            and min(run.reconcile_at, self.timeline.next_at) > self.timeline.time + 1
        ):
            self.judge.decide_again()

    def poll(self, drain: SimDrain) -> None:
        """Have the poller ask again, at the first of its polls that could find something new."""
        if not drain.is_polling:
            self._pollers.pop(drain, None)
            return
        self._pollers[drain] = None
        now, status = self.timeline.time, self.line(drain.instance.group.name).status
        interval = now - rules.pass_is_due_after(status, status.poller, now)
        news_at = now if self.changes > self._changes_seen else self._reconcile_at
        drain.step_in(max(self._passed_at + interval * 1.2, news_at + interval / 2) - now + 0.1)

    def sweep_at(self, moment: float) -> None:
        """Sweeps come each minute. Only those that could find something to do are played."""
        if moment < START + LONGEST_RUN:
            tick = ceil(max(moment, self.timeline.time + 0.001) / 60) * 60
            if tick < self._sweep_at:
                self._sweep_at = tick
                self.timeline.after(tick - self.timeline.time, partial(self._sweep, tick))

    def _sweep(self, tick: float) -> None:
        if tick != self._sweep_at:
            return
        self._sweep_at, now = FOR_EVER, self.timeline.time
        for drain in self.drains.values():
            if not drain.is_awake and now >= drain.rests_until:
                self.timeline.after(1, drain.start)
            elif not drain.is_awake:
                self.sweep_at(drain.rests_until)
        if self.changes > self._changes_seen or now >= self._reconcile_at:
            self.sweep_at(now + 1)
            self.invoke(self._guard_rollouts)
        self.sweep_at(self._reconcile_at)

    def _guard_rollouts(self) -> None:
        with suppress(Busy, *FAILURES):
            for group in self.fleet.groups.values():
                if len(group.staying) > group.desired:
                    self.reconciler.notice(group.name)
            self.reconciler.reconcile(FOR_EVER, patience=5)

    def _line_written(self, before: Line | None, after: Line | None) -> None:
        self.judge.line_is_written(before, after)
        for key, turn in after.turns.items() if after else ():
            # A drain that is awake reads the line every few seconds.
            is_news = (
                turn.phase in (Phase.GRANTED, Phase.EXEMPT, Phase.REOPENED, Phase.DONE) or turn.departure != "replaced"
            )
            if is_news and key in self.drains and not (before and before.turns.get(key) == turn):
                self.drains[key].step_in(1 if turn.phase is Phase.GRANTED else 5)

    def _event(self, event: Publish) -> None:
        self.timeline.say(f"{event.kind}: {event.message}")
        self.judge.event(event)
        after = self.scenario.person_comes_after
        if event.kind == "Rollout Stopped" and after is not None and event.group not in self._has_come:
            self._has_come.add(event.group)
            self.timeline.after(after, partial(self._person_comes, self.fleet.groups[event.group]))

    def _person_comes(self, group: SimGroup) -> None:
        """They know the truth. They revert a bad image, replace a dud, and let anything else go on."""
        self._has_come.discard(group.name)
        rolled = [each for each in self.fleet.groups.values() if each.image == NEW_IMAGE]
        duds = [each for each in group.staying if each.id in self.fleet.dud_ids]
        report = self.outside.memory.memory_reports.items.get(group.name)
        if self.scenario.flaw is not Flaw.NONE and rolled:
            for each in rolled:
                self.fleet.roll(each, OLD_IMAGE, each.plan.method)
        elif report and 0 < report.present.paused_at < self.timeline.time - HOUR / 2:
            self.judge.outcome.needed_a_person = True
            for instance in duds:
                self.fleet.replace(instance)
            if not duds:
                self.command(group.name, steering.unpause)
        if self.line(group.name).status.paused and group.name not in self._has_come:
            self._has_come.add(group.name)
            self.timeline.after(2 * HOUR, partial(self._person_comes, group))

    def command(
        self, group: str, step: Callable[[Line, str, float], None], then: Callable[[], None] = lambda: None
    ) -> None:
        """A person tries until it has worked."""

        def work() -> None:
            with suppress(Busy, TableError):
                self.reconciler.edit(group, lambda line: step(line, "ann", self.timeline.time))
                stored.append(group)
                self.reconciler.reconcile(self.timeline.time, patience=5)

        stored: list[str] = []
        self.timeline.say(f"a person runs {step.__name__} on {group}")
        if step is steering.unpause:
            self.judge.person_excuses(group)
        self.invoke(work)
        self.changed()
        self.timeline.after(0 if stored else 30, then if stored else partial(self.command, group, step, then))

    def bring(self, trouble: Trouble, lasts: float) -> None:
        self.timeline.say(str(trouble))
        cluster, random, later = self.cluster, self._random, partial(self.timeline.after, lasts)
        workload = random.choice(list(cluster.workloads.values()))
        group = next(iter(self.fleet.groups.values()))
        match trouble:
            case Trouble.OUTAGE:
                cluster.database_is_away = True
                later(lambda: setattr(cluster, "database_is_away", False))
            case Trouble.JINX:
                for replica in [each for each in workload.live if each.moved_by and each.pod.ready][:1]:
                    replica.is_jinxed = True
                    cluster.crash(replica)
                    self.timeline.after(3 * HOUR, partial(cluster.evict, replica))
            case Trouble.RELEASE | Trouble.BROKEN_RELEASE:
                if trouble is Trouble.BROKEN_RELEASE:
                    workload.broken_revision = workload.revision + 1
                    later(lambda: cluster.release(workload, workload.revision + 1))
                cluster.release(workload, workload.revision + 1)
            case Trouble.AUTOSCALER if not workload.app.is_stateful:
                self._scale(workload.app.name, 5)
                self.timeline.after(4 * lasts, partial(self._scale, workload.app.name, -5))
            case Trouble.BLIP:
                for machine in [each for each in cluster.machines.values() if each.image == NEW_IMAGE][:1]:
                    machine.is_registered = False
                    cluster.set_node(machine, replace(machine.node, annotations={}, taints=()))
                    self.timeline.after(min(lasts, 45), partial(self._register, machine))
            case Trouble.PARTITION:
                held = [cluster.machines.get(each.id) for each in group.instances.values() if each.state == HELD]
                for machine in filter(None, held):
                    self.set_readiness(machine, "Unknown")
                    later(partial(self.set_readiness, machine, "True"))
            case Trouble.PAUSE:
                self.command(
                    group.name, steering.pause, then=partial(later, partial(self.command, group.name, steering.unpause))
                )
            case Trouble.MAINTENANCE:
                for instance in [each for each in group.staying if each.launched < START][-1:]:
                    instance.maintenance_at = self.timeline.time + 2 * HOUR
                    self.fleet.replace(instance)
            case Trouble.DUD:
                self.fleet.duds += 1

    def _scale(self, name: str, more: int) -> None:
        self.cluster.workloads[name].wanted += more
        self.cluster.scale(self.cluster.workloads[name])

    def _register(self, machine: SimNode) -> None:
        machine.is_registered = True
        self.cluster.set_node(machine, machine.node)

    def set_readiness(self, machine: SimNode, status: str) -> None:
        self.cluster.set_node(machine, replace(machine.node, ready=status, ready_since=self.timeline.time))
