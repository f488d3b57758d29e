"""What we say about a pod: a state, a stable reason code, a message for its owner, and the request to send."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from typing_extensions import TypedDict

from .pod import Pod


class State(StrEnum):
    EVICT = "evict"
    DELETE = "delete"
    WAITING = "waiting"
    BLOCKED = "blocked"
    TERMINATING = "terminating"
    EVICTED = "evicted"
    DELETED = "deleted"
    RESTARTED = "restarted"
    GONE = "gone"
    STAYS = "left"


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
    STUCK = "stuck"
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
    REPLACEMENT = "replacement"
    ROLLOUT = "rollout"
    EVICT_LAST = "evict-last"
    NO_SPARE = "no-spare"


# A drain is done when no pod is in one of these states.
PENDING = (State.EVICT, State.DELETE, State.WAITING, State.BLOCKED, State.TERMINATING)
# The reasons that we give for a pod that we remove.
REMOVALS = (Reason.EVICTABLE, Reason.NO_OWNER, Reason.LOCAL_DATA, Reason.NO_SPARE, Reason.FORCED)
# Reasons that are not worth keeping once the pod is dealt with.
ROUTINE = (
    Reason.EVICTABLE,
    Reason.ALREADY_LEAVING,
    Reason.DAEMON_SET,
    Reason.MIRROR,
    Reason.FINISHED,
    Reason.RESTARTING,
)
# A pod that is blocked for one of these may only be waiting for a fellow replica to be ready.
WAITING_FOR_PEERS = (Reason.BUDGET, Reason.LOAD_BALANCER, Reason.LAST_REPLICA)


class PodEntry(TypedDict):
    """A pod in a result or a record. A later release may know more states and reasons, so they are text."""

    namespace: str
    name: str
    state: str
    reason: str
    message: str


class Why(NamedTuple):
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Confirm:
    """A question to ask just before an eviction."""

    ask: Callable[[], bool] = field(compare=False)
    why: Why
    # A refusal holds until this value changes, or until its retry is due.
    version: str = ""


class Method(Enum):
    EVICT = auto()
    DRY_RUN = auto()
    DELETE = auto()


class When(Enum):
    NOW = auto()
    # It was refused. After a back-off, and within the ration for retries.
    RETRY = auto()
    # Our copy of its budget speaks against it. Now and then one such pod is tried, in case the copy is wrong.
    PROBE = auto()


@dataclass(frozen=True, slots=True)
class Request:
    method: Method
    # What to say of the pod once the request is accepted.
    why: Why
    when: When = When.NOW
    confirm: Confirm | None = None
    as_seen: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    pod: Pod = field(repr=False)
    state: State
    reason: Reason
    message: str
    request: Request | None = None

    @property
    def asks_for_real(self) -> bool:
        """It has a request, which is no dry run."""
        return self.request is not None and self.request.method is not Method.DRY_RUN

    @property
    def removes(self) -> bool:
        """This pass evicts or deletes the pod."""
        return self.state in (State.EVICT, State.DELETE) and self.asks_for_real

    def entry(self) -> PodEntry:
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "state": str(self.state),
            "reason": str(self.reason),
            "message": self.message,
        }
