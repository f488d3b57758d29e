"""The seam for extras. A safeguard can only delay a drain, and if it fails, the drain goes on without it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

from ..aws.clients import is_denial
from ..aws.telemetry import log
from ..kube import nodes
from ..kube.cluster import ClusterError, ClusterGone
from ..kube.nodes import NodeGone, Unmarked
from ..kube.reader import Reader
from ..model.node import Node
from ..model.record import Record
from ..model.verdict import Reason, Verdict, Why
from ..model.view import Advice, View, Wait
from ..outside.clients import FAILURES, Clients
from ..settings import Settings

T = TypeVar("T")

RETRY_SECONDS = 5
# A failing safeguard keeps an empty node for this long at most.
EMPTY_SECONDS = 120


@dataclass
class DrainContext:
    """What a safeguard has to work with."""

    clients: Clients
    reader: Reader
    record: Record
    # Whoever writes to the node puts the answer here.
    node: Node
    # Stores the record now, so that what it says survives a kill.
    save: Callable[[], object] = lambda: None
    # False in a drain that could not mark its node.
    marked: bool = True

    @property
    def settings(self) -> Settings:
        """The stack's, with what the group's tags say."""
        return self.clients.installation.overridden(self.record.overrides)

    def has_another_node(self) -> bool:
        def some() -> list[Node]:
            return list(islice(nodes.scan(self.clients.cluster, fieldSelector="spec.unschedulable=false", limit=2), 2))

        return any(each.name != self.node.name for each in self.reader.once("open nodes", some, 30))


class Safeguard:
    # As it reads after "went without".
    name: str
    # If this is true, the drain never goes on without it: its pods and the empty node wait for as long as it fails.
    fails_closed = False

    def __init__(self, context: DrainContext) -> None:
        self.context = context

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return True

    def advise(self, view: View) -> Mapping[str, Advice]:
        """Advice by pod UID. `plan` calls this too, so it must write nothing."""
        return {}

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Make its own writes, before the pass sends its evictions."""

    def wait(self, view: View) -> Wait | None:
        """Why the node must stay, even once it is empty."""
        return None


class Guard:
    """Calls one safeguard, and handles its every failure."""

    def __init__(self, safeguard: Safeguard) -> None:
        self._safeguard = safeguard
        self._record = safeguard.context.record
        self._given_up = False
        # For each of its steps that is failing: when to try again, and the error.
        self._failing: dict[str, tuple[float, str]] = {}

    def advise(self, view: View) -> Mapping[str, Advice]:
        advice = self._try("advise", view, partial(self._safeguard.advise, view)) or {}
        if "advise" in self._failing:
            why = Why(Reason.RETRYING, f"Waiting for {self._trouble('advise')}.")
            return {
                pod.uid: Advice(wait=why, keeps=self._record.is_kept or self._safeguard.fails_closed)
                for pod in view.pods
            }
        return {uid: self._guarded(each, view) for uid, each in advice.items()}

    def _guarded(self, advice: Advice, view: View) -> Advice:
        if advice.confirm is None:
            return advice
        ask = partial(self._try, "confirm", view, advice.confirm.ask)
        return replace(advice, confirm=replace(advice.confirm, ask=lambda: ask() or self._given_up))

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        self._try("act", view, partial(self._safeguard.act, view, verdicts))

    def wait(self, view: View) -> Wait | None:
        wait = self._try("wait", view, partial(self._safeguard.wait, view))
        for step in ("act", "wait"):
            if step in self._failing:
                return Wait(self._trouble(step), self._patience_ends(view), keeps=self._record.is_needed)
        return wait

    def _trouble(self, step: str) -> str:
        return f"{self._safeguard.name}, which fails: {self._failing[step][1]}"

    def _patience_ends(self, view: View) -> float:
        emptied = self._record.emptied
        if self._safeguard.fails_closed:
            return float("inf")
        if self._record.is_needed:
            return max(view.terms.longest, view.terms.deadline)
        if self._record.is_kept and emptied is None:  # It may be all that protects the pod that the node is kept for.
            return view.terms.longest
        return view.terms.half_time if emptied is None else min(view.terms.half_time, emptied + EMPTY_SECONDS)

    def _try(self, step: str, view: View, call: Callable[[], T]) -> T | None:
        """Returns None if the call failed, or was not made."""
        retry_at, last_error = self._failing.get(step, (0, ""))
        if last_error and view.now >= self._patience_ends(view):
            self._give_up(last_error)
        if self._given_up or view.now < retry_at:
            return None
        try:
            answer = call()
        except Exception as error:
            if isinstance(error, NodeGone | Unmarked | ClusterGone) and self._safeguard.context.marked:
                raise  # These are news about the drain, and no fault of the safeguard.
            may_wait = _may_pass(error) and not view.skips_waits and view.now < self._patience_ends(view)
            if may_wait or self._safeguard.fails_closed:
                self._failing[step] = view.now + RETRY_SECONDS, str(error)
            else:
                self._give_up(str(error) or repr(error))
            return None
        self._failing.pop(step, None)
        return answer

    def _give_up(self, error: str) -> None:
        log.warning(f"Going on without {self._safeguard.name}", error=error)
        self._given_up = True
        self._failing = {}
        self._record.go_without(self._safeguard.name, error)


def _may_pass(error: Exception) -> bool:
    """An outage may. A refusal will not, and neither will a bug of ours."""
    refused = error.is_refusal if isinstance(error, ClusterError) else is_denial(error)
    return isinstance(error, FAILURES) and not refused


def guards_for(context: DrainContext, safeguards: Sequence[type[Safeguard]]) -> list[Guard]:
    return [Guard(safeguard(context)) for safeguard in safeguards if safeguard.is_on(context.settings)]
