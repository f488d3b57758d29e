"""CloudFormation's AutoScalingRollingUpdate, at its least careful.

It terminates first, one instance at a time and with no pause. It goes on once the replacement is in service, and waits
for no termination hook. With `surge`, as with MinInstancesInService, it first raises the capacity by that many, and
ends by lowering it again, which looks like a scale-in.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ..processes import Timers
from .fleet import Fleet
from .groups import AutoScalingGroup, Ec2Instance
from .iam import AwsError

STACK_TAG = "aws:cloudformation:stack-name"
# Events have whole seconds, and no real step is as quick as that.
STEP_SECONDS = 1


@dataclass
class Update:
    group: AutoScalingGroup
    # The image to go back to, and the instances that it has yet to replace.
    previous: str
    old: list[Ec2Instance]
    launching: Ec2Instance | None = None
    surge: int = 0

    @property
    def done(self) -> bool:
        return not self.old and (self.launching is None or self.launching.state == "InService")


class RollingUpdates:
    def __init__(self, fleet: Fleet, timers: Timers) -> None:
        self._fleet = fleet
        # The latest of each group.
        self.all: dict[str, Update] = {}
        timers.every(0.1, self._tick)

    def start(self, name: str, image: str, surge: int = 0) -> Update:
        """It takes the place of an update that is under way, as a rollback does."""
        with self._fleet.lock:
            group = self._fleet.group(name)
            old = [each for each in self._fleet.members(name) if each.counts and each.machine.image != image]
            self.all[name] = update = Update(group, group.image, old)
            group.revise(image)
            update.surge = min(surge, len(old))
            for _ in range(update.surge):
                update.launching = self._fleet.launch(name, gradual=True)
            return update

    def serve(self, form: Mapping[str, str]) -> str | None:
        """CloudFormation's answer, if the call is about a group's own stack. That has one parameter, the image."""
        action, stack = form.get("Action"), form.get("StackName")
        group = next(
            (each for each in self._fleet.groups.values() if stack and each.tags.get(STACK_TAG) == stack), None
        )
        if group is None:
            return None
        if action == "UpdateStack" and form.get("Parameters.member.1.ParameterKey") == "ImageId":
            self.start(group.name, form.get("Parameters.member.1.ParameterValue", ""))
        elif action == "CancelUpdateStack":
            update = self.all.get(group.name)
            if update is None or update.done:
                raise AwsError("ValidationError", "CancelUpdateStack cannot be called from current stack status")
            self.start(group.name, update.previous)
        else:
            raise AwsError(
                "NotImplemented", f"the sandbox can only update the ImageId of stack {stack}, or cancel that"
            )
        return f"<{action}Response><{action}Result><StackId>{stack}</StackId></{action}Result></{action}Response>"

    def _tick(self) -> None:
        fleet = self._fleet
        with fleet.lock:
            for update in self.all.values():
                update.old = [each for each in update.old if each.counts]
                if update.launching and update.launching.state.startswith("Terminat"):  # A launch hook rejected it.
                    update.launching = fleet.launch_if_it_can(update.group.name, gradual=True)
                last = update.launching
                is_due = not last or (last.state == "InService" and fleet.clock.now() >= last.launched + STEP_SECONDS)
                # One that the last update is still launching is replaced once it is in service.
                instance = next((each for each in update.old if each.state == "InService"), None)
                if instance and is_due and len(update.old) <= update.surge:
                    fleet.terminate(instance)
                elif instance and is_due:
                    update.old.remove(instance)
                    instance.gradual = True
                    fleet.terminate(instance, replace=True)
                    update.launching = fleet.launch_if_it_can(update.group.name, gradual=True)
