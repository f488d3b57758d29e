"""The ways that work starts. Each first proves that it may touch the node."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from . import ending, gate, groups, preview
from .action import Work
from .aws import AWS_ERRORS, is_denial
from .clock import persist
from .cluster import Json
from .events import Launch, Lifecycle, Spot
from .lease import Lease, Lost
from .record import Record, TableError, key_of
from .results import Outcome, of_record, result
from .runtime import Runtime

T = TypeVar("T")

SPOT_SECONDS = 120
# Auto Scaling's quota is shared by the whole account, so a burst of terminations is throttled for a while.
PATIENCE_SECONDS = 45


def ask(runtime: Runtime, call: Callable[[], T]) -> T:
    return persist(runtime.clock, PATIENCE_SECONDS, AWS_ERRORS, call)


def work(runtime: Runtime, record: Record, stop_at: float, token: str | None = None, resume: bool = False) -> Json:
    try:
        lease = Lease(runtime, record, token, resume)
    except Lost as lost:
        return lost.answer
    return gate.admit(runtime, lease, stop_at) if record.cause == "launch" else Work(runtime, lease, stop_at).run()


def _hook(runtime: Runtime, group: str, instance_id: str, launch: bool, token: str | None = None) -> groups.Hook | None:
    installation = runtime.installation
    if group not in installation.auto_scaling_groups or (launch and not installation.launch_gate):
        return None
    return groups.Hook(
        runtime.aws, installation.launch_hook if launch else installation.name, group, instance_id, token
    )


def lifecycle(runtime: Runtime, event: Lifecycle, stop_at: float) -> Json:
    detail, installation, launch = event.detail, runtime.installation, isinstance(event, Launch)
    hook = _hook(runtime, detail.group, detail.instance_id, launch, detail.token)
    if hook is None or hook.name != detail.hook:
        message = (
            f"Not our action. We answer hook {installation.name} on {', '.join(installation.auto_scaling_groups)}."
        )
        return result(Outcome.IGNORED, message, detail.instance_id)
    # Only a token that Auto Scaling accepts shows that the event, and so its time, is the real one.
    started = event.time.timestamp() if event.time and detail.token else None
    if answer := _answer_hook(runtime, hook, started, stop_at):
        return answer
    if launch:
        return result(Outcome.NO_ACTION, "Our launch hook holds no such action.", detail.instance_id)
    return preview.no_action(runtime, detail.instance_id)


def _answer_hook(runtime: Runtime, hook: groups.Hook, started: float | None, stop_at: float) -> Json | None:
    """None if the hook holds no action for the instance."""
    installation, launch = runtime.installation, hook.name == runtime.installation.launch_hook
    try:
        if not ask(runtime, hook.heartbeat):
            return None
        instance = ask(runtime, lambda: groups.instance(runtime.aws, hook.instance_id)) if launch else None
        if instance and instance.state.startswith("Warmed"):
            passed = "CONTINUE" if ask(runtime, lambda: hook.complete("CONTINUE")) else None
            message = "It is checked when it leaves the warm pool."
            return result(Outcome.ADMITTED, message, hook.instance_id, lifecycle_result=passed)
        started = started or ask(runtime, lambda: _start_of(runtime, hook, launch))
    except AWS_ERRORS as error:
        if is_denial(error):  # It should show as an error, and so as an alarm.
            raise
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}", hook.instance_id)
    now = runtime.clock.now()
    started = min(started or now, now)
    deadline = started + (installation.launch_timeout if launch else installation.drain_timeout)
    record = Record(hook.instance_id, hook.group, "launch" if launch else "termination", started, deadline, now, True)
    return work(runtime, record, stop_at, hook.token)


def _start_of(runtime: Runtime, hook: groups.Hook, launch: bool) -> float | None:
    try:
        return groups.action_start(runtime.aws, hook.group, hook.instance_id)
    except AWS_ERRORS:
        with suppress(TableError):
            record = runtime.table.get(key_of(hook.instance_id, launch))
            if record and record.hooked and record.is_recent(runtime.clock.now()):
                return record.started
        raise


def spot(runtime: Runtime, event: Spot, stop_at: float) -> Json:
    instance_id = event.detail.instance_id
    # No sweep can find a notice again, so this is worth asking for as long as the notice is.
    instance = persist(runtime.clock, SPOT_SECONDS, AWS_ERRORS, lambda: groups.instance(runtime.aws, instance_id))
    if instance is None or instance.group not in runtime.installation.auto_scaling_groups:
        return result(Outcome.IGNORED, "The instance is not in one of our groups.", instance_id)
    now = runtime.clock.now()
    started = min(event.time.timestamp(), now)
    if now >= started + SPOT_SECONDS:
        return preview.no_action(runtime, instance_id, "The notice's two minutes are over")
    return work(runtime, Record(instance_id, instance.group, "spot", started, started + SPOT_SECONDS, now), stop_at)


def resume(runtime: Runtime, instance_id: str, group: str, launch: bool, stop_at: float) -> Json:
    """What the sweep asks for. The request carries no authority: the hook or the record must."""
    if (hook := _hook(runtime, group, instance_id, launch)) is None:
        return result(Outcome.IGNORED, "We have no such hook on this group.", instance_id)
    if answer := _answer_hook(runtime, hook, None, stop_at):
        return answer
    try:
        record = runtime.table.get(key_of(instance_id, launch))
    except TableError as error:
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}", instance_id)
    if record is None:
        return result(Outcome.NO_ACTION, "There is nothing to resume.", instance_id)
    if not record.hooked:
        return work(runtime, record, stop_at, resume=True)
    if record.held(runtime.clock.now()):
        return of_record(record, Outcome.IN_PROGRESS, "Another invocation is working on it.")
    return ending.close(runtime, record, Outcome.NO_ACTION, "The lifecycle action has ended.")
