"""What we tell someone who was woken: the cause, what happens if they do nothing and when, and the command to run."""

import shlex

from . import timing
from .clock import to_text
from .record import Record
from .verdict import WAITING_FOR_PEERS, PodEntry, Reason, State
from .workload import Moved, not_back

# The states of a pod that holds a drain up, the most telling first.
_HOLDING = (State.BLOCKED, State.DELETE, State.WAITING, State.TERMINATING, State.EVICT)
# Waits that the user has asked for, and that are no cause for alarm.
BY_REQUEST = (Reason.LET_FINISH, Reason.EVICT_LAST)


def holding(pods: list[PodEntry]) -> list[PodEntry]:
    """The one that is the most likely cause comes first."""
    found = (pod for pod in pods if pod["state"] in _HOLDING)
    return sorted(
        found, key=lambda pod: (_HOLDING.index(State(pod["state"])), pod["reason"] in (*WAITING_FOR_PEERS, *BY_REQUEST))
    )


def _subject(record: Record) -> str:
    return f"{record.node or record.instance_id} of group {record.group}"


def outlook(record: Record, on_timeout: str) -> str:
    """What happens if nobody acts, and what they can do besides mending the cause."""
    node, when = record.node or record.instance_id, to_text(record.deadline)
    if record.cause == "spot":
        return f"EC2 takes the instance at {when}, and nothing can delay that."
    if record.cause == "manual":
        return f"The drain gives up at {when}, and harms no pod. To call it off, run `node-drainer uncordon {node}`."
    if record.teardown and on_timeout in ("wait", "force"):
        soon = to_text(min(record.began + timing.TEARDOWN, record.deadline))
        return (
            "Its group is scaled to zero, and its pods have no other node. So the pods of Deployments and "
            f"StatefulSets are stopped at {soon}, and the others by {when}."
        )
    if record.is_needed and record.empty:
        result = "is retained" if record.retains else "goes all the same"
        return (
            f"If nobody acts, the instance {result} at {when}. "
            f"To end it sooner, mend the cause, or run `node-drainer complete {node}`."
        )
    if record.is_kept:
        result = "it is retained" if record.retains else "its pods are deleted"
        # No replacement is coming, so a pod that is deleted may stay down.
        zones = [each["zone"] for each in record.notes(Moved).followed or () if "zone" in each]
        zone = f" in {zones[0]}, where their volumes are" if zones else f", such as another node of {record.group}"
        add_room = f"This is a scale-in, so its pods may have no other place. If so, add room for them{zone}. "
        remedy = (
            f"{add_room}To end it sooner, mend the cause, or"
            if record.scale_in
            else "To end it sooner, mend the cause, delete the pod, or"
        )
        return (
            f"The instance is kept while that protects a pod. If nobody acts, {result} at {when}. "
            f"{remedy} run `node-drainer complete {node}`."
        )
    results = {"abandon": "the instance is abandoned", "continue": "the instance goes, and its pods are killed,"}
    result = results.get(on_timeout, "its pods are stopped, and the instance goes,")
    return f"If nobody acts, {result} by {when}. For more time, run `node-drainer extend {node} 1h`."


def blocked(record: Record, on_timeout: str) -> str:
    pods = holding(record.pods)
    more = f" (one of {len(pods)})" if len(pods) > 1 else ""
    why = record.message or "".join(f"Pod {pod['namespace']}/{pod['name']}{more}: {pod['message']}" for pod in pods[:1])
    return f"The drain of {_subject(record)} is blocked. {why} {outlook(record, on_timeout)}"


def finished(record: Record) -> str:
    next_time = f" To see what would block the next node, run `node-drainer plan {shlex.quote(record.group)}`."
    advice = next_time if record.outcome == "timed-out" else ""
    return f"The drain of {_subject(record)} ended as {record.outcome}. {record.message}{advice}"


def not_recovered(record: Record) -> str:
    pods = [
        f" Look at it with `kubectl describe pod --namespace {each['namespace']} {pod['name']}`."
        for each in record.workloads
        for pod in each["pods"]
    ]
    outcome = f"It stays so until someone acts.{''.join(pods[:1])}"
    return f"After the drain of {_subject(record)}, {not_back(record.workloads)} {outcome}"


def rejected(record: Record) -> str:
    undo = shlex.join(["node-drainer", "roll", record.group, "--undo"])
    return (
        f"New node {_subject(record)} was rejected. {record.message} The group launches another, and goes on "
        f"doing so until one is fit. If a rollout brought the image, run `{undo}`."
    )
