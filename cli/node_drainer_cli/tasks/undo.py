"""`node-drainer roll GROUP --undo`. It acts with the caller's credentials, since the function may change no group."""

import copy
import time
from collections.abc import Iterable, Iterator

from node_drainer.aws import ec2, groups, refreshes
from node_drainer.aws.clients import AWS_ERRORS, error_code
from node_drainer.aws.coverage import MANAGED_TAG, tags_of
from node_drainer.commands.stored import Rollout
from node_drainer.model.build import Build
from node_drainer.model.refresh import CANCELLABLE
from node_drainer.model.wire import Json

from ..connection import Connection
from ..errors import Exit, Failure
from ..terminal.layout import text
from ..terminal.output import Terminal
from ..views import drains
from . import follow, roll

CANCEL_SECONDS = 300
_CHANGING = ("Pending", "Pending:Wait", "Pending:Proceed", "Terminating", "Terminating:Wait")
# By tag, who would put a group's template back as it was, and what to do there.
_OWNERS = {
    MANAGED_TAG: "managed node group {}. Revert it with `aws eks update-nodegroup-version`",
    "aws:cloudformation:stack-name": "CloudFormation stack {}. Revert there, by a cancellation or a new update",
}


def _refusal(why: str) -> Failure:
    return Failure(f"{why} Nothing was changed.", Exit.PROBLEM)


def way_back(latest_first: Iterable[Rollout]) -> tuple[Build, list[Build]] | None:
    """The build from before the last change, and those to replace. A build whose own rollout failed is not good."""
    good: Build | None = None
    bad: list[Build] = []
    for rollout in latest_first:
        if rollout.finished and not rollout.old_builds:
            break  # It does not say what it replaced, and an earlier one would lead too far back.
        if not rollout.to_undo:
            continue
        if good and not (rollout.trouble and good in rollout.to_undo):
            break
        good = rollout.last_good
        bad += [each for each in rollout.to_undo if each not in bad]
    return (good, [each for each in bad if each != good]) if good else None


class UndoTask:
    def __init__(self, connection: Connection, terminal: Terminal, group: str) -> None:
        self._connection = connection
        self._terminal = terminal
        self._name = connection.our_group(group)
        self._scaling = connection.aws["autoscaling"]

    def run(self, yes: bool) -> Json:
        connection, name = self._connection, self._name
        group = self._group()
        found = way_back(each for each in connection.stored.every_rollout() if each.group == name)
        if found is None:
            raise _refusal(
                f"No rollout that changed the template of {name} is on record, so no version is known to be good."
            )
        good, bad = found
        self._check(group, good)
        refresh, suspects = refreshes.active(connection.aws, name), self._running(group, bad)
        if refresh and refresh["Status"] not in CANCELLABLE:
            raise _refusal(f"The refresh of {name} is rolling back already.")
        current = ec2.template_of(connection.aws, group)
        if current and (current.id, current.version) == (good.template, good.version) and not (refresh or suspects):
            raise _refusal(f"{name} launches {good}, and no node that the rollout brought is in service.")
        steps = [f"Cancel instance refresh {refresh['InstanceRefreshId']}."] if refresh else []
        steps += [f"Point the group at {good}."]
        steps += [f"Replace the nodes of {' and '.join(map(str, bad))}, in turn: {' '.join(suspects) or 'none'}."]
        self._terminal.print(text(f"To undo the rollout of {name} in {connection.where}:", "bold"))
        for number, step in enumerate(steps, 1):
            self._terminal.print(text(f"{number}. {step}"))
        instances = group.get("Instances", ())
        if held := [each["InstanceId"] for each in instances if each["LifecycleState"] == "Terminating:Wait"]:
            self._terminal.print(
                text(f"These are held already and cannot return, so their pods move too: {' '.join(held)}.")
            )
        # Each node that is replaced runs beside its replacement until its turn.
        most = max(len(instances), group["DesiredCapacity"] + len(held)) + len(suspects)
        self._terminal.print(text(f"Meanwhile up to {most} instances run, and then {group['DesiredCapacity']}."))
        self._terminal.confirm("Go on?", yes)
        self._terminal.if_interrupted = f"{self._terminal.command('roll', name, '--undo')} does what is left to do."
        if refresh:
            self._cancel()
        self._scaling.update_auto_scaling_group(AutoScalingGroupName=name, **_pointed_at(self._group(), good))
        connection.command("roll", step="undo", group=name, by=connection.caller, good=good, bad=bad)
        return self._replace(good, bad)

    def _group(self) -> Json:
        for group in groups.describe(self._connection.aws, [self._name]):
            return group
        raise _refusal(f"There is no group {self._name}.")

    def _check(self, group: Json, good: Build) -> None:
        connection, tags = self._connection, tags_of(group)
        for key, owner in _OWNERS.items():
            if key in tags:
                raise _refusal(f"{self._name} belongs to {owner.format(tags[key])}. The last good one is {good}.")
        if connection.installation.hook not in groups.hooks_on(connection.aws, self._name):
            raise _refusal(
                f"{self._name} lacks our hook, so its nodes would not be drained. `node-drainer check` says why."
            )
        if not good.template:
            raise _refusal(f"{self._name} had launch configuration {good.version}. Put that back with your own tool.")
        try:
            [found] = connection.aws["ec2"].describe_launch_template_versions(
                LaunchTemplateId=good.template, Versions=[good.version], ResolveAlias=True
            )["LaunchTemplateVersions"]
        except AWS_ERRORS as error:
            if not error_code(error).startswith("InvalidLaunchTemplate"):
                raise
            raise _refusal(
                f"Version {good.version} of launch template {good.template} has been deleted. "
                f"Make a new one with image {good.image}, and roll to that."
            ) from None
        if (image := found["LaunchTemplateData"].get("ImageId")) != good.image:
            raise _refusal(
                f"Version {good.version} now launches image {image}, through an SSM parameter. "
                f"Set that back to {good.image}, and run this again."
            )

    def _running(self, group: Json, builds: list[Build]) -> list[str]:
        members = {
            each["InstanceId"]: each for each in group.get("Instances", ()) if each["LifecycleState"] == "InService"
        }
        found = []
        for machine in ec2.machines(self._connection.aws, sorted(members)):
            template = members[machine.instance_id].get("LaunchTemplate", {})
            own = Build(template.get("LaunchTemplateId", ""), template.get("Version", ""), machine.image)
            found += [machine.instance_id] if own in builds else []
        return found

    def _cancel(self) -> None:
        """While a refresh is active, its group's template may not be changed."""
        connection, give_up = self._connection, time.monotonic() + CANCEL_SECONDS
        connection.command("roll", step="cancel", group=self._name, by=connection.caller)
        while refreshes.active(connection.aws, self._name):
            if time.monotonic() > give_up:
                raise Failure(
                    f"The refresh of {self._name} has not ended yet. Run this again once it has.", Exit.PROBLEM
                )
            time.sleep(roll.POLL_SECONDS)

    def _replace(self, good: Build, bad: list[Build]) -> Json:
        """An instance that is still launching cannot be terminated, so each round looks for more."""
        replaced: list[str] = []
        connection, settings, began = self._connection, self._connection.installation, time.time()
        with self._terminal.live() as update:
            while True:
                group = self._group()
                due = suspects = self._running(group, bad)
                if groups.has_load_balancers(group):  # AWS takes an instance out of them before our hook holds it.
                    is_busy = any(each["InstanceId"] in replaced for each in group.get("Instances", ()))
                    due = [] if is_busy else suspects[:1]
                for key in due:
                    self._scaling.terminate_instance_in_auto_scaling_group(
                        InstanceId=key, ShouldDecrementDesiredCapacity=False
                    )
                    replaced.append(key)
                connection.invoke({"command": "roll", "step": "follow", "group": self._name})
                rollout = next(each for each in connection.stored.every_rollout() if each.group == self._name)
                report, line = follow.report(connection, rollout), rollout.present
                leaving = [each for each in self._group().get("Instances", ()) if each["LifecycleState"] in _CHANGING]
                # The pause that is being undone lifts once the first replacement is fit.
                is_stuck = (
                    line.paused_by
                    or line.paused_at > began
                    or time.time() > began + settings.replacement_wait + settings.recovery_timeout
                )
                if (line.paused and is_stuck) or not (suspects or leaving or line.paused or line.unsettled):
                    break
                update(
                    drains.status({"results": report["under_way"]}, time.time()),
                    follow.changes({"results": report["under_way"]}),
                )
                time.sleep(roll.POLL_SECONDS)
        connection.invoke({"command": "roll", "step": "withdraw", "group": self._name})
        done = f"{self._name} is back on {good}. It keeps to that version until you point it at another."
        return {"ok": not line.paused, "message": line.paused or done, "replaced": replaced, "rollouts": [report]}


def _pointed_at(group: Json, good: Build) -> Json:
    """The arguments of the update. A policy is sent whole, and a template may have its id or its name, but not both."""
    wanted = {"LaunchTemplateId": good.template, "Version": good.version}
    if "MixedInstancesPolicy" not in group:
        return {"LaunchTemplate": wanted}
    policy = copy.deepcopy(group["MixedInstancesPolicy"])
    holders = list(_holders(policy["LaunchTemplate"]))
    for each in holders:
        each["LaunchTemplateSpecification"].pop("LaunchTemplateName", None)
    same = [each for each in holders if each["LaunchTemplateSpecification"]["LaunchTemplateId"] == good.template]
    for each in same or holders[:1]:
        each["LaunchTemplateSpecification"] = wanted
    return {"MixedInstancesPolicy": policy}


def _holders(template: Json) -> Iterator[Json]:
    yield template
    yield from (each for each in template.get("Overrides", ()) if "LaunchTemplateSpecification" in each)
