"""Auto Scaling groups as a state machine."""

import dataclasses
import itertools
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from threading import RLock
from typing import Any

from ..clock import SandboxClock
from ..cluster.kube import Json
from ..cluster.kubelet import Kubelets
from ..cluster.machine import DEAD_IMAGE, NodeSpec
from ..processes import Timers
from .groups import (
    EC2,
    GROUP,
    LAUNCHING,
    POOL,
    REPLACED,
    SCALED_IN,
    TERMINATING,
    WAITS,
    Action,
    Activity,
    AutoScalingGroup,
    Ec2Instance,
    LifecycleHook,
)
from .iam import AwsError

PASSING_SECONDS = 0.3
AGE_SECONDS = 24 * 3600
NO_QUOTA = "You have requested more vCPU capacity than your current vCPU limit allows. Launching EC2 instance failed."


class Fleet:
    def __init__(
        self, clock: SandboxClock, kubelets: Kubelets, timers: Timers, publish: Callable[[Json], None]
    ) -> None:
        self.clock, self._kubelets, self._timers, self.publish = clock, kubelets, timers, publish
        self.lock = RLock()
        self.groups: dict[str, AutoScalingGroup] = {}
        self.instances: dict[str, Ec2Instance] = {}
        self.actions: list[Action] = []
        self.activities: list[Activity] = []
        self._addresses = itertools.count(1)
        timers.every(0.1, self.expire)

    def group(self, name: str) -> AutoScalingGroup:
        if name not in self.groups:
            raise AwsError("ValidationError", f"AutoScalingGroup name not found - {name}")
        return self.groups[name]

    def members(self, group: str, *states: str) -> list[Ec2Instance]:
        return [
            each
            for each in list(self.instances.values())
            if each.group.name == group and (each.state in states if states else each.state != "Terminated")
        ]

    def open_actions(self, instance: Ec2Instance | None = None) -> list[Action]:
        return [each for each in self.actions if each.ended is None and (instance is None or each.instance is instance)]

    def add(
        self, group: str, node: str | None = None, joins: bool = True, ready_after: float | None = 0, **machine: Any
    ) -> Ec2Instance:
        """An instance that has been in service for a day. `node` may use {id}.

        A `zone`, `size`, `image` or `labels` replaces the group's.
        """
        with self.lock:
            instance = self._create(self.group(group), node, machine)
            instance.launched -= AGE_SECONDS
            self._raise_desired(instance.group)
        if joins:
            self._kubelets.power_on(instance.node, instance.id, ready_after, instance.group.taints, instance.machine)
        return instance

    def launch(
        self, group: str, destination: str = GROUP, surge: bool = False, gradual: bool = False, **machine: Any
    ) -> Ec2Instance:
        """A new instance, through the launch hooks.

        It makes up for one that the group lacks, or else is a scale-out. A `surge` goes above the desired capacity.
        """
        with self.lock:
            instance = self._create(self.group(group), None, machine)
            instance.gradual = gradual
            if destination == GROUP:
                self._boot(instance)
            self._begin(instance, LAUNCHING, EC2, destination)
            if not surge:
                self._raise_desired(instance.group)
            return instance

    def launch_if_it_can(self, name: str, **options: Any) -> Ec2Instance | None:
        """As `launch`, unless the group's quota or its maximum size forbids it."""
        with self.lock:
            group, count = self.group(name), len(self.members(name))
            is_over_quota = group.quota is not None and count >= group.quota
            if is_over_quota:
                self.fail_to_launch(name, NO_QUOTA)
            if is_over_quota or (group.held_count and count >= group.max_size):
                group.is_short = True
                return None
            return self.launch(name, **options)

    def _launch_what_it_lacks(self, group: AutoScalingGroup) -> None:
        group.is_short = False
        for _ in range(group.desired - sum(each.counts for each in self.members(group.name))):
            self.launch_if_it_can(group.name)

    def fail_to_launch(self, group: str, why: str) -> None:
        with self.lock:
            instance, now = self._create(self.group(group), None, {}), self.clock.now()
            del self.instances[instance.id]
            description = f"Launching a new EC2 instance.  Status Reason: {why}"
            self.activities.append(Activity(instance, description, now, "", now, why))

    def leave_pool(self, instance: Ec2Instance) -> None:
        with self.lock:
            self._boot(instance)
            self._begin(instance, LAUNCHING, POOL, GROUP)
            self._raise_desired(instance.group)

    def terminate(self, instance: Ec2Instance, destination: str = EC2, replace: bool = False, cause: str = "") -> None:
        """A scale-in. With `replace` the group wants as many as before, and the next `launch` makes up for it."""
        with self.lock:
            if instance.state not in ("InService", "Standby", "Warmed:Stopped"):
                raise AwsError("ValidationError", f"The instance {instance.id} is not in InService.")
            origin = POOL if instance.state == "Warmed:Stopped" else GROUP
            if origin == GROUP and destination != GROUP and not replace:
                instance.group.desired = max(instance.group.desired - 1, 0)
            scaled_in = destination != GROUP and not replace
            self._begin(instance, TERMINATING, origin, destination, cause or (SCALED_IN if scaled_in else REPLACED))

    def schedule(self, instance: Ec2Instance, code: str, seconds: float) -> Json:
        """An event that stops the instance then, whatever any hook says. Its description can call it off."""
        event = {"Code": code, "Description": "The instance is running on degraded hardware"}
        instance.events.append(event | {"NotBefore": datetime.fromtimestamp(int(self.clock.now() + seconds), UTC)})
        return instance.events[-1]

    def scale(self, name: str, desired: int) -> None:
        """A scale-in takes the oldest instances."""
        with self.lock:
            group = self.group(name)
            if not 0 <= desired <= group.max_size:
                raise AwsError("ValidationError", f"Desired capacity:{desired} must be within the group's sizes")
            count = sum(each.counts for each in self.members(name))
            for _ in range(0 if "Launch" in group.suspended else desired - count):
                self.launch(name)
            extra = 0 if "Terminate" in group.suspended else max(count - desired, 0)
            for instance in self.members(name, "InService")[:extra]:
                self.terminate(instance)
            group.desired = desired

    def delete_group(self, name: str, force: bool) -> None:
        with self.lock:
            members = self.members(self.group(name).name)
            if members and not force:
                raise AwsError("ResourceInUse", "You cannot delete an AutoScalingGroup while there are instances in it")
            for instance in members:  # No hook holds these.
                for action in self.open_actions(instance):
                    action.ended, action.ended_by = self.clock.now(), "group deletion"
                self._proceed(instance, TERMINATING, EC2, "CONTINUE")
            del self.groups[name]

    def _create(self, group: AutoScalingGroup, node: str | None, machine: Json) -> Ec2Instance:
        number = next(self._addresses)
        instance_id = f"i-{secrets.token_hex(9)[:17]}"
        address = f"10.0.{number // 250}.{number % 250}"
        dns_name = f"ip-{address.replace('.', '-')}.ec2.internal"
        name = (node or dns_name).format(id=instance_id)
        usual = NodeSpec(self._emptiest_zone(group), group.size, group.image, address, group.labels)
        chosen = dataclasses.replace(usual, **machine)
        instance = Ec2Instance(
            instance_id, group, dns_name, name, self.clock.now(), chosen, group.version_of(chosen.image)
        )
        self.instances[instance_id] = instance
        return instance

    def _emptiest_zone(self, group: AutoScalingGroup) -> str:
        """A group keeps its zones level, so a replacement lands in the zone that lost an instance."""
        taken = [each.machine.zone for each in self.members(group.name) if each.counts]
        return min(group.zones, key=taken.count)

    def _raise_desired(self, group: AutoScalingGroup) -> None:
        group.desired = max(group.desired, sum(each.counts for each in self.members(group.name)))

    def power_off(self, instance: Ec2Instance, power: str = "terminated") -> None:
        """What EC2 does, whatever any hook says."""
        instance.power = power
        for pod in self._kubelets.power_off(instance.node, keep_node=power == "stopped"):
            if not any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ())):
                instance.killed.append(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}")

    def _boot(self, instance: Ec2Instance) -> None:
        instance.power = "running"
        group = instance.group
        if instance.machine.image == DEAD_IMAGE:
            return
        self._kubelets.power_on(
            instance.node, instance.id, group.ready_after, group.taints, instance.machine, group.joins_after
        )

    def _begin(self, instance: Ec2Instance, transition: str, origin: str, destination: str, cause: str = "") -> None:
        verb = "Terminating" if transition == TERMINATING else "Launching a new"
        self.activities.append(Activity(instance, f"{verb} EC2 instance: {instance.id}", self.clock.now(), cause))
        state = WAITS[transition, origin, destination].removesuffix(":Wait")
        self._pass_through(instance, state, lambda: self._open_hooks(instance, transition, origin, destination))

    def _pass_through(self, instance: Ec2Instance, state: str, then: Callable[[], None]) -> None:
        def go_on() -> None:
            with self.lock:
                if instance.state == state and instance.id in self.instances:
                    then()

        instance.state = state
        self._timers.after(PASSING_SECONDS, go_on) if instance.gradual else then()

    def _open_hooks(self, instance: Ec2Instance, transition: str, origin: str, destination: str) -> None:
        now = self.clock.now()
        instance.state = WAITS[transition, origin, destination]
        hooks = [hook for hook in instance.group.hooks.values() if hook.transition == transition]
        actions = [Action(instance, hook, origin, destination, now, now) for hook in hooks]
        self.actions += actions
        for action in actions:
            self.publish(action.event)
        if not actions:
            self._proceed(instance, transition, destination, "CONTINUE")

    def find_action(self, group: str, hook: str, instance_id: str | None, token: str | None) -> Action:
        self.expire()
        for action in self.open_actions():
            named = (action.instance.group.name, action.hook.name) == (group, hook) and (instance_id or token)
            if named and instance_id in (None, action.instance.id) and token in (None, action.token):
                return action
        which = f"token {token}" if token else f"instance ID {instance_id}"
        raise AwsError("ValidationError", f"No active Lifecycle Action found with {which}")

    def end(self, action: Action, result: str, by: str) -> None:
        with self.lock:
            for each in self.open_actions(action.instance) if result == "ABANDON" else [action]:
                each.ended, each.result = self.clock.now(), result
                each.ended_by = by if each is action else "another hook"
            if not self.open_actions(action.instance):
                instance, transition = action.instance, action.hook.transition
                state = instance.state.replace(":Wait", ":Proceed")
                self._pass_through(
                    instance, state, lambda: self._proceed(instance, transition, action.destination, result)
                )

    def _proceed(self, instance: Ec2Instance, transition: str, destination: str, result: str) -> None:
        for activity in self.activities:
            if activity.instance is instance and activity.ended is None:
                activity.ended = self.clock.now()
        if transition == TERMINATING and result == "ABANDON" and instance.group.retain_on_abandon:
            instance.state = "Terminating:Retained"
        elif destination == EC2 or result == "ABANDON":
            self.power_off(instance)
            instance.state = "Terminated"
            if instance.group.is_short:
                self._launch_what_it_lacks(instance.group)
        elif destination == POOL:
            self.power_off(instance, "stopped")
            instance.state = "Warmed:Stopped"
        else:
            if transition == TERMINATING:  # A new root volume: the same instance boots again.
                self.power_off(instance, "stopped")
                self._boot(instance)
            instance.state = "InService"

    def expire(self) -> None:
        with self.lock:
            for instance in (each for each in self.instances.values() if each.events and each.power == "running"):
                for event in instance.events:
                    if not event["Description"].startswith("[") and self.clock.now() >= event["NotBefore"].timestamp():
                        event["Description"] = f"[Completed] {event['Description']}"
                        self.power_off(instance, "stopped")
            for action in self.open_actions():
                limit = min(action.beaten + action.hook.heartbeat, action.started + action.hook.limit)
                if action.ended is None and self.clock.now() > limit:
                    self.end(action, action.hook.default, "expiry")

    def put_hook(self, group: str, hook: LifecycleHook) -> None:
        if not 30 <= hook.heartbeat <= 7200:
            raise AwsError("ValidationError", "HeartbeatTimeout must be from 30 to 7200")
        hooks = self.group(group).hooks
        if hook.name not in hooks and len(hooks) >= 50:
            raise AwsError("LimitExceeded", "You may only have 50 lifecycle hooks for each Auto Scaling group")
        hooks[hook.name] = hook

    def delete_hook(self, group: str, name: str) -> None:
        with self.lock:
            if group in self.groups and (hook := self.groups[group].hooks.pop(name, None)):
                for action in self.open_actions():
                    if (action.instance.group.name, action.hook.name) == (group, name):
                        self.end(
                            action,
                            "CONTINUE" if hook.transition == TERMINATING else "ABANDON",
                            "hook deletion",
                        )
