"""Auto Scaling groups, and each way of replacing their instances."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from node_drainer.model.refresh import ROLLING, Refresh
from node_drainer.rollouts.stored import Departure

from .cluster import DAY, SimCluster
from .scenario import NEW_IMAGE, OLD_IMAGE, Flaw, GroupPlan, ReplacementMethod, Scenario
from .timeline import START, Timeline

BOOT_SECONDS = 30
# How often a refresh that waits looks whether it may go on.
TICK_SECONDS = 10
HELD = "Terminating:Wait"


@dataclass(eq=False)
class SimInstance:
    id: str
    group: "SimGroup"
    image: str
    version: int
    zone: str
    launched: float
    state: str = "Pending"
    # What its activity says of why it leaves, and whether the group really means to replace it.
    cause: Departure = Departure.REPLACED
    is_replaced: bool = True
    held_at: float = 0
    maintenance_at: float | None = None


@dataclass(eq=False)
class SimGroup:
    plan: GroupPlan
    desired: int
    image: str = OLD_IMAGE
    version: int = 1
    instances: dict[str, SimInstance] = field(default_factory=dict)
    # The latest comes first.
    refreshes: list[Refresh] = field(default_factory=list)
    is_suspended: bool = False
    suspension_changed_at: float = 0
    # It counts the updates, so that each ends the one before it.
    update: int = 0
    # What a refresh does next, once something has changed.
    waiting: Callable[[], None] | None = None
    # The refresh that starts once a cancellation has ended.
    after_cancellation: Callable[[], None] | None = None
    # Its last launch met the limit, and whether any has.
    is_full: bool = False
    was_full: bool = False

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def staying(self) -> list[SimInstance]:
        return [each for each in self.instances.values() if each.state != HELD]

    @property
    def is_refreshing(self) -> bool:
        return bool(self.refreshes) and self.refreshes[0].status in ROLLING


class SimFleet:
    def __init__(self, scenario: Scenario, timeline: Timeline, cluster: SimCluster) -> None:
        self._scenario = scenario
        self._time = timeline
        self._cluster = cluster
        self._numbers = count(1)
        self.groups = {plan.name: SimGroup(plan, plan.nodes) for plan in scenario.groups}
        self.instances: dict[str, SimInstance] = {}
        self.duds = 0
        self.dud_ids: set[str] = set()
        self.on_change: Callable[[], None] = lambda: None
        self.on_hold: Callable[[SimInstance], None] = lambda _: None
        self.on_refresh: Callable[[SimGroup], None] = lambda _: None
        for group in self.groups.values():
            for number in range(group.desired):
                instance = self._create(group, f"zone-{number % scenario.zones}", START - DAY)
                instance.state = "InService"
                cluster.join(instance.id, instance.image, instance.zone, is_old=True)

    def _create(self, group: SimGroup, zone: str, launched: float) -> SimInstance:
        instance = SimInstance(f"i-{next(self._numbers):017x}", group, group.image, group.version, zone, launched)
        self.instances[instance.id] = group.instances[instance.id] = instance
        return instance

    def launch(self, group: SimGroup, zone: str) -> None:
        group.is_full = self._scenario.aws.limit is not None and len(group.instances) >= group.plan.nodes
        if group.is_full:
            self._time.say(f"{group.name} cannot launch: {self._scenario.aws.limit}")
            group.was_full = True
            return
        instance = self._create(group, zone, self._time.time // 1)
        self._time.say(f"{group.name} launches {short(instance.id)} from {instance.image}")
        self._time.after(BOOT_SECONDS, partial(self._enter_service, instance))
        if self.duds:
            self.duds -= 1
            self.dud_ids.add(instance.id)
        elif not (instance.image == NEW_IMAGE and self._scenario.flaw is Flaw.NEVER_JOINS):
            self._time.after(self._scenario.aws.join_seconds, partial(self._join, instance))
        self.on_change()

    def _enter_service(self, instance: SimInstance) -> None:
        if instance.state == "Pending":
            instance.state = "InService"
            self.on_change()

    def _join(self, instance: SimInstance) -> None:
        if instance.id in self.instances:
            self._cluster.join(instance.id, instance.image, instance.zone)

    def terminate(self, instance: SimInstance, cause: Departure = Departure.REPLACED, is_replaced: bool = True) -> None:
        self._time.say(f"{instance.group.name} holds {short(instance.id)} ({cause})")
        instance.state, instance.held_at = HELD, self._time.time
        instance.cause, instance.is_replaced = cause, is_replaced
        self.on_change()
        self.on_hold(instance)

    def replace(self, instance: SimInstance) -> None:
        self.terminate(instance)
        self.launch(instance.group, instance.zone)

    def remove(self, instance: SimInstance) -> None:
        del self.instances[instance.id], instance.group.instances[instance.id]
        group = instance.group
        self.on_change()
        if group.is_full:
            self._time.after(BOOT_SECONDS, partial(self._launch_what_it_lacks, group, instance.zone))
        if group.after_cancellation and len(group.staying) == len(group.instances):
            self._end_cancellation(group)
        self._go_on(group)

    def _launch_what_it_lacks(self, group: SimGroup, zone: str = "zone-0") -> None:
        for _ in range(group.desired - len(group.staying)):
            self.launch(group, zone)

    def _go_on(self, group: SimGroup) -> None:
        if group.waiting:
            self._time.after(TICK_SECONDS, group.waiting)
            group.waiting = None

    def suspend(self, group: SimGroup, is_suspended: bool) -> None:
        if group.is_suspended != is_suspended:
            self._time.say(f"the refresh of {group.name} is {'suspended' if is_suspended else 'resumed'}")
            group.is_suspended, group.suspension_changed_at = is_suspended, self._time.time
            self._time.after(self._scenario.aws.lag_seconds, self.on_change)
            self._go_on(group)

    def cancel(self, group: SimGroup) -> None:
        if group.is_refreshing:
            self._time.say(f"the refresh of {group.name} is cancelled")
            group.update += 1
            self._end_refresh(group, "Cancelled")
        elif group.after_cancellation and self._scenario.aws.takes_a_second_cancellation:
            self._end_cancellation(group)

    def _end_cancellation(self, group: SimGroup) -> None:
        self._time.say(f"the cancellation in {group.name} ends")
        then, group.after_cancellation = group.after_cancellation, None
        assert then
        self._end_refresh(group, "Cancelled")
        self._time.after(TICK_SECONDS, then)

    def _end_refresh(self, group: SimGroup, status: str) -> None:
        group.refreshes[0] = group.refreshes[0]._replace(status=status)
        self.on_change()
        # The group launches what it lacks, whatever became of the refresh.
        self._launch_what_it_lacks(group)

    def roll(self, group: SimGroup, image: str | None, method: ReplacementMethod) -> None:
        """Replace the instances, with a new version of the template unless `image` is None."""
        is_revert = group.version > 1
        if image:
            group.image, group.version = image, group.version + 1
        group.update += 1
        if group.is_refreshing and self._scenario.aws.cancellation_waits and len(group.staying) < len(group.instances):
            self._time.say(f"the cancellation in {group.name} waits for the held instances")
            group.after_cancellation = partial(self.roll, group, None, method)
            self._end_refresh(group, "Cancelling")
            return
        self.cancel(group)
        old = [each for each in group.staying if not is_revert or each.image != group.image]
        self._time.say(f"{method} begins in {group.name}, to {group.image}")
        if method in (ReplacementMethod.REFRESH, ReplacementMethod.SURGING_REFRESH):
            refresh = Refresh(f"refresh-{next(self._numbers)}", "InProgress", self._time.time // 1)
            group.refreshes.insert(0, refresh)
            self.on_refresh(group)
        if method is ReplacementMethod.SCALE_IN:
            for instance in old[: group.plan.batch // 2 + 1]:
                group.desired -= 1
                self.terminate(instance, Departure.SCALE_IN, is_replaced=False)
        elif method is ReplacementMethod.TERMINATIONS:
            for instance in old:
                self._once_in_service(instance, group.update)
        elif method is ReplacementMethod.SURGING_UPDATE and old:
            self._surge(group, old, min(group.plan.batch, len(old)))
        elif method is not ReplacementMethod.NOTHING:
            self._batch(group, group.update, old, method)

    def _once_in_service(self, instance: SimInstance, update: int) -> None:
        if instance.state == "Pending":
            self._time.after(BOOT_SECONDS, partial(self._once_in_service, instance, update))
        elif instance.state == "InService" and instance.group.update == update:
            self.replace(instance)

    def _surge(self, group: SimGroup, old: list[SimInstance], extra: int) -> None:
        """CloudFormation raises the capacity first, and lowers it at the end. That looks like a scale-in."""
        group.desired += extra
        for instance in old[:extra]:
            self.launch(group, instance.zone)
        update = group.update

        def lower() -> None:
            group.desired -= extra
            surplus = [each for each in old[-extra:] if each.state == "InService"]
            for instance in surplus if group.update == update else group.staying[group.desired :]:
                self.terminate(instance, Departure.SCALE_IN)

        self._time.after(
            BOOT_SECONDS + 1, partial(self._batch, group, update, old[:-extra], ReplacementMethod.ROLLING_UPDATE, lower)
        )

    def _batch(
        self,
        group: SimGroup,
        update: int,
        old: list[SimInstance],
        method: ReplacementMethod,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        is_refresh, plan = method is not ReplacementMethod.ROLLING_UPDATE, group.plan
        old = [each for each in old if each.state != HELD]
        if group.update != update or (not old and not is_refresh):
            then()
            return
        again = partial(self._batch, group, update, old, method, then)
        has_held = len(group.staying) < len(group.instances)
        if is_refresh and (
            group.is_suspended or (has_held and (self._scenario.aws.refresh_waits_for_hooks or not old))
        ):
            group.waiting = again
        elif not old:
            self._end_refresh(group, "Successful")
        elif any(each.state == "Pending" for each in old[: plan.batch]):
            self._time.after(BOOT_SECONDS, again)
        elif method is ReplacementMethod.SURGING_REFRESH:
            for instance in old[: plan.batch]:
                self.launch(group, instance.zone)
            self._time.after(BOOT_SECONDS + 1 + plan.pause_seconds, partial(self._retire, group, update, old, again))
        else:
            for instance in old[: plan.batch]:
                self.terminate(instance)
            self._time.after(TICK_SECONDS, partial(self._make_up, group, update, old[: plan.batch], again))

    def _make_up(self, group: SimGroup, update: int, gone: list[SimInstance], then: Callable[[], None]) -> None:
        if group.is_suspended and group.is_refreshing and not self._scenario.aws.launches_while_suspended:
            group.waiting = partial(self._make_up, group, update, gone, then)
            return
        for instance in gone[: max(group.desired - len(group.staying), 0)]:
            self.launch(group, instance.zone)
        self._time.after(BOOT_SECONDS + 1 + group.plan.pause_seconds, then)

    def _retire(self, group: SimGroup, update: int, old: list[SimInstance], then: Callable[[], None]) -> None:
        if group.update != update:
            # Once a refresh is cancelled, the group scales in to its desired capacity.
            for instance in [each for each in group.staying if each.state == "InService"][group.desired :]:
                self.terminate(instance, Departure.SCALE_IN, is_replaced=False)
        elif group.is_suspended:
            group.waiting = partial(self._retire, group, update, old, then)
        else:
            for instance in old[: group.plan.batch]:
                if instance.state == "InService":
                    self.terminate(instance)
            then()


def short(instance_id: str) -> str:
    return f"i-{int(instance_id[2:], 16)}"
