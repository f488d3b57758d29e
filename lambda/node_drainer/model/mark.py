"""What we write on a node that is draining. The keys are mark format 1, which is released."""

from typing import Annotated, NotRequired

from annotated_types import Interval
from pydantic import AfterValidator, ConfigDict, OnErrorOmit, ValidationError, with_config
from typing_extensions import TypedDict

from .clock import from_text
from .wire import adapter

FORMAT_VERSION = 1
TAINT = {"key": "node-drainer/terminating", "effect": "NoSchedule"}
# For the pods that tolerate every hard taint.
SOFT_TAINT = TAINT | {"effect": "PreferNoSchedule"}
# On the nodes that a rollout is going to replace.
OUTGOING = {"key": "node-drainer/outgoing", "effect": "PreferNoSchedule"}
# On a new node whose room is for the pods of an old node that has yet to have its turn.
RESERVED = {"key": "node-drainer/reserved", "effect": "PreferNoSchedule"}
# On the nodes of a build that a workload has failed on. cluster-autoscaler copies a taint without this prefix into
# its model of the group's new nodes, and would then not scale the group up.
SUSPECT = {"key": "status-taint.cluster-autoscaler.kubernetes.io/node-drainer-suspect", "effect": "NoSchedule"}
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
ANNOTATION = "node-drainer/drain"
# Taints and annotations cannot be selected on. This label lets one request find the marked nodes.
MARKED = "node-drainer/marked"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"


def _is_time(text: str) -> str:
    from_text(text)
    return text


class Before(TypedDict, total=False):
    """How the node was, and so what undoing our marks goes back to."""

    cordoned: OnErrorOmit[bool]
    excluded: OnErrorOmit[bool]


@with_config(ConfigDict(extra="allow"))
class Mark(TypedDict):
    version: NotRequired[OnErrorOmit[int]]
    installation: str
    cause: str
    time: Annotated[str, AfterValidator(_is_time)]
    before: Before
    # For each controller whose replacements can land here, the pods that it had here to begin with.
    originals: NotRequired[OnErrorOmit[dict[str, list[str]]]]
    # When the node left load balancers.
    excluded_at: NotRequired[OnErrorOmit[float]]
    # The node's place among the draining nodes. Code calls it `drain_order`, since it is no turn in a line.
    turn: NotRequired[OnErrorOmit[int]]
    # By a pod's short UID, its Deployment's version after our restart.
    restarts: NotRequired[OnErrorOmit[dict[str, int]]]
    # Why a pod's restart was taken back.
    taken_back: NotRequired[OnErrorOmit[dict[str, str]]]
    # Only on a node that has no providerID to say so.
    instance_id: NotRequired[OnErrorOmit[str]]
    # These stand in for the record while the table is down.
    spot_deadline: NotRequired[OnErrorOmit[Annotated[float, Interval(ge=0, lt=2**33)]]]
    extended_until: NotRequired[OnErrorOmit[Annotated[float, Interval(ge=0, lt=2**33)]]]
    announced: NotRequired[OnErrorOmit[bool]]


def parse(text: str | None) -> Mark | None:
    """What someone has mangled counts as missing, field by field where it can. It must not stop a drain."""
    try:
        mark: Mark | None = adapter(Mark).validate_json(text) if text else None
    except ValidationError:
        return None
    return mark
