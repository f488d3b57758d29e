"""The entry point of the function that keeps a change of the stack from releasing a held instance.

Deleting a hook lets its instances go, and CloudFormation ignores a deletion that fails during an update. So one of its
resources waits before anything else changes, and another before the hooks are deleted. A third takes our marks off.
"""

import json
import os
from collections.abc import Iterator
from typing import Any

from .action.kinds import TERMINATION_WAITS
from .aws import custom_resource, groups
from .aws.clients import AWS_ERRORS, Aws
from .aws.coverage import why_not_ours
from .aws.telemetry import log
from .model.clock import Clock, persist
from .model.result import Outcome
from .model.wire import Json
from .settings import ENVIRONMENT_VARIABLE, InvalidInput, Stack

# CloudFormation gives a custom resource an hour, and Lambda an invocation a quarter of that.
PATIENCE_SECONDS = 55 * 60
INVOCATION_SECONDS = 10 * 60
POLL_SECONDS = 5
# A right that the same deployment has just granted takes some seconds to apply.
RETRY_SECONDS = 60


class StillHeld(Exception):
    """The change would let an instance go undrained."""


def handler(event: Json, context: Any) -> None:
    handle(event, context.function_name, os.environ[ENVIRONMENT_VARIABLE], custom_resource.patient_aws(), Clock())


def handle(event: Json, function_name: str, deployed: str, aws: Aws, clock: Clock) -> None:
    properties, deleting = event["ResourceProperties"], event["RequestType"] == "Delete"
    step, settings = properties["Step"], properties["Settings"]
    # This function has the new settings by now. A resource that is deleted with those goes with the stack.
    uninstalling = deleting and json.loads(settings) == json.loads(deployed)

    def work() -> None:
        stack = Stack.model_validate_json(deployed)
        if step == "before-change" and not deleting:
            _refuse_a_namesake(event.get("PhysicalResourceId", "").partition("/")[2], stack.cluster_name)
        if step == "marks" and event["RequestType"] != "Create":
            _take_marks_off(aws, properties["FunctionName"], deleting)
        elif step == ("before-delete" if deleting else "before-change"):
            began = event.get("Began", clock.now())
            if not _wait(aws, clock, stack, uninstalling, began):
                later = json.dumps(event | {"Began": began})
                aws.call("lambda", "invoke", FunctionName=function_name, InvocationType="Event", Payload=later)
                raise custom_resource.Later

    # A new identity has the old resource deleted, before the old hooks. That catches what they have held since.
    identities = {"before-delete": properties["Hooks"], "before-change": json.loads(settings)["cluster_name"]}
    custom_resource.answer(event, f"{step}/{identities.get(step, '')}", work, keeps_identity=True)


def _refuse_a_namesake(before: str, cluster: str) -> None:
    """A stack's name may have no underscore, so `cdk deploy` gives two such clusters the same stack."""
    if before != cluster and before.replace("_", "-") == cluster.replace("_", "-"):
        raise InvalidInput(
            f"This stack drains cluster {before}, and would now drain {cluster} instead. For that one, use "
            "`node-drainer package` with another stack name."
        )


def _wait(aws: Aws, clock: Clock, stack: Stack, uninstalling: bool, began: float) -> bool:
    """False if another invocation must go on waiting."""
    invocation_ends = clock.now() + INVOCATION_SECONDS
    while held := persist(clock, RETRY_SECONDS, AWS_ERRORS, lambda: list(_losing_their_hook(aws, stack, uninstalling))):
        if clock.now() >= began + PATIENCE_SECONDS:
            raise StillHeld(
                f"This change removes our hook while it holds {', '.join(held[:10])}, which would then go undrained. "
                "`node-drainer status` says what they wait for. Try again once they have gone."
            )
        if clock.now() >= invocation_ends:
            log.info("Still waiting for drains", instances=held[:50])
            return False
        clock.wait(POLL_SECONDS)
    return True


def _losing_their_hook(aws: Aws, stack: Stack, uninstalling: bool) -> Iterator[str]:
    """It asks the groups themselves, and so needs to know nothing of the old settings."""
    for group in groups.tagged(aws, {}):
        name = group["AutoScalingGroupName"]
        held = [each.id for each in groups.members_of(aws, [group])[name] if each.state in TERMINATION_WAITS]
        kept = {stack.hook} if stack.enabled and not uninstalling and not why_not_ours(stack, group) else set()
        if held and groups.hooks_on(aws, name).keys() & (set(stack.hooks) - kept):
            yield from (f"{each} of {name}" for each in held)


def _take_marks_off(aws: Aws, function_name: str, uninstalling: bool) -> None:
    """A cluster that is gone, or cannot be reached, must not hold the stack."""
    event = json.dumps({"command": "tidy", "uninstalling": uninstalling})
    try:
        answer = aws.call("lambda", "invoke", FunctionName=function_name, Payload=event)["Payload"].read()
    except AWS_ERRORS as error:
        log.warning("Left our marks on the nodes", error=str(error))
        return
    log.info("Asked for our marks to be taken off", answer=answer[:500].decode(errors="replace"))
    # Once the stack has gone, no alarm would tell of a refresh that stays suspended.
    if (tidied := json.loads(answer) or {}).get("outcome") == Outcome.STOPPED:
        raise StillHeld(tidied["message"])
