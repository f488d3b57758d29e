"""Telling people that a group is paused, and what they can do about it."""

import shlex
from collections.abc import Sequence

from ..aws.refreshes import ROLLING
from ..aws.telemetry import log, metrics
from ..model.clock import span, to_text
from ..model.result import Outcome, result
from ..model.workload import Workload, not_back
from ..outside import announce
from ..outside.clients import Clients
from .rollout import Rollout

REPEAT_SECONDS = 4 * 3600


def of_pause(clients: Clients, rollout: Rollout, stack: str | None) -> None:
    """`stack` is the CloudFormation stack that owns the group."""
    line, now = rollout.line, clients.clock.now()
    overdue = 0 < line.until <= now
    line.paused = "" if overdue or not (line.trouble or line.paused_by) else _pause(clients, rollout, stack)
    line.paused_at = (line.paused_at or now) if line.paused else 0
    is_due = line.paused and now >= line.told_at + REPEAT_SECONDS and (line.waiting or not line.told_at)
    retreat = line.retreat
    news = retreat.news if retreat and line.paused else ""
    if is_due or (rollout.trouble and not rollout.told) or (retreat and news not in ("", retreat.told)):
        left = f"That is in {span(line.until - now)}." if line.paused and line.until else ""
        message = f"{_cancellation(rollout)} {line.paused or rollout.trouble} {left}"
        if is_due or not line.paused:  # More news of the same pause wakes nobody.
            metrics(clients.installation.name, RolloutStopped=1)
        if _publish(clients, rollout, "Rollout Stopped", Outcome.STOPPED, message, rollout.workloads):
            rollout.told = bool(rollout.trouble)
            line.told_at = now if line.paused else 0
            if retreat:
                retreat.told = news
    elif line.told_at and not line.paused:
        why = "AWS will not hold its nodes much longer" if overdue else "nothing holds it any more"
        if _publish(clients, rollout, "Rollout Resumed", Outcome.RESUMED, f"Group {rollout.group} goes on: {why}.", []):
            line.told_at = 0


def of_no_room(clients: Clients, rollout: Rollout, workloads: Sequence[Workload]) -> None:
    if workloads and not rollout.line.told_of_no_room:
        message = f"After a scale-in of {rollout.group}, {not_back(workloads)}"
        metrics(clients.installation.name, NotRecovered=1)
        rollout.line.told_of_no_room = _publish(
            clients, rollout, "Drain Not Recovered", Outcome.NOT_RECOVERED, message, workloads
        )


def _pause(clients: Clients, rollout: Rollout, stack: str | None) -> str:
    line = rollout.line
    words = [f"Group {rollout.group} is paused{f' by {line.paused_by}' if line.paused_by else ''}.", line.trouble]
    is_cleared = line.retreat is not None and line.retreat.image_is_at_fault is False
    if line.trouble and stack and not is_cleared:
        cancel = ["aws", "cloudformation", "cancel-update-stack", "--stack-name", stack, "--region", clients.aws.region]
        command = shlex.join(cancel)
        words.append(f"To revert an update of its stack, run `{command}`, or deploy the last good version.")
    elif (line.suspect or line.lacking) and line.trouble and rollout.to_undo and not rollout.undone_by:
        undo = shlex.join(["node-drainer", "roll", rollout.group, "--undo"])
        words.append(f"To go back to the last good image, run `{undo}`.")
    unpause = shlex.join(["node-drainer", "unpause", rollout.group])
    words.append(f"To go on{' regardless' if line.trouble else ''}, run `{unpause}`.")
    if line.waiting:
        words.append(f"Nodes in line: {len(line.waiting)}. They keep their pods until {to_text(line.until)}.")
    return " ".join(filter(None, words))


def _cancellation(rollout: Rollout) -> str:
    if not rollout.trouble:
        return ""
    if rollout.status in ROLLING:
        return f"Cancel the instance refresh of {rollout.group} yourself, since we could not."
    outcome = "was cancelled" if rollout.status.startswith("Cancel") else "had ended, so there was nothing to cancel"
    return f"The instance refresh of {rollout.group} {outcome}."


def _publish(
    clients: Clients, rollout: Rollout, kind: str, outcome: Outcome, message: str, workloads: Sequence[Workload]
) -> bool:
    log.warning(message.strip(), group=rollout.group, refresh_id=rollout.refresh_id)
    about = {
        "workloads": workloads,
        "refresh_id": rollout.refresh_id or None,
        "group": rollout.group,
        "cause": "rollout",
        "image_at_fault": rollout.image_at_fault,
    }
    return announce.publish(clients, kind, {**result(outcome, message), **about})
