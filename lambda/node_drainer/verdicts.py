"""What we say about a pod: a state, a stable reason code, and a message that its owner can act on."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from .cluster import Json
from .pods import Pod


class State(StrEnum):
    EVICT = "evict"
    DELETE = "delete"
    WAITING = "waiting"
    BLOCKED = "blocked"
    TERMINATING = "terminating"
    EVICTED = "evicted"
    DELETED = "deleted"
    GONE = "gone"
    LEFT = "left"


class Reason(StrEnum):
    EVICTABLE = "evictable"
    NO_OWNER = "no-owner"
    LOCAL_DATA = "local-data"
    ALREADY_LEAVING = "already-leaving"
    DAEMON_SET = "daemon-set"
    MIRROR = "mirror"
    FINISHED = "finished"
    SKIPPED = "skipped"
    SUCCESSOR = "successor"
    FINALIZER = "finalizer"
    NODE_UNREACHABLE = "node-unreachable"
    CRITICAL = "critical"
    LET_FINISH = "let-finish"
    NAMESPACE_TERMINATING = "namespace-terminating"
    RETRYING = "retrying"
    BUDGET = "budget"
    BUDGET_NEVER_ALLOWS = "budget-never-allows"
    BUDGET_OVERLAP = "budget-overlap"
    BUDGET_UNHEALTHY_POD = "budget-unhealthy-pod"
    WEBHOOK = "webhook"
    FORBIDDEN = "forbidden"
    FORCED = "forced"
    LOAD_BALANCER = "load-balancer"
    LAST_REPLICA = "last-replica"
    RESTARTING = "restarting"
    NO_SPARE = "no-spare"


# A drain is done when no pod is in one of these states.
PENDING = (State.EVICT, State.DELETE, State.WAITING, State.BLOCKED, State.TERMINATING)


@dataclass(frozen=True, slots=True)
class Verdict:
    pod: Pod = field(repr=False)
    state: State
    reason: Reason
    message: str

    def to_json(self) -> Json:
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "state": self.state.value,
            "reason": self.reason.value,
            "message": self.message,
        }


def leaving(pod: Pod, state: State) -> Verdict:
    """The verdict on a pod that we evict, which says what will not come back."""
    if pod.owner is None:
        data = ", and neither will its emptyDir data" if pod.empty_dir else ""
        return Verdict(pod, state, Reason.NO_OWNER, f"No controller owns it, so it will not come back{data}.")
    if pod.empty_dir:
        return Verdict(pod, state, Reason.LOCAL_DATA, "Its emptyDir data will not come back.")
    return Verdict(pod, state, Reason.EVICTABLE, f"{pod.owner.kind} {pod.owner.name} replaces it.")


def removed(chosen: Verdict, gone: bool) -> Verdict:
    """The verdict on a pod whose removal was accepted. It keeps a reason that its owner should hear."""
    forced = chosen.reason is Reason.FORCED
    state = State.TERMINATING if not gone else State.DELETED if forced else State.EVICTED
    return replace(chosen, state=state) if forced or chosen.reason is Reason.NO_SPARE else leaving(chosen.pod, state)
