"""Keeping the node until ELB says that it, and its pods, have left their target groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...aws import balancers
from ...aws.balancers import Health
from ...aws.clients import AWS_ERRORS, error_code
from ...drain.safeguard import DrainContext, Safeguard
from ...model.notes import Notes
from ...model.pod import Pod
from ...model.verdict import PENDING, Verdict
from ...model.view import View, Wait
from ...model.wire import fitting
from ...settings import Settings
from . import bindings
from .bindings import Binding
from .elb import POLL_SECONDS, Elb

# A target that is not even draining by then has no controller to take it out. AWS's longest delay is an hour.
CONTROLLER_SECONDS = 300
LONGEST_SECONDS = 3600 + CONTROLLER_SECONDS
# A record may be 400 KB in all.
TARGET_BYTES = 20_000


@dataclass(frozen=True)
class Targets(Notes):
    key = "load_balancer_hold"
    # The target group and the address of each pod that leaves, and the first group that still has the node itself.
    pods: list[tuple[str, str]] = field(default_factory=list)
    holder: str = ""
    # By target group, the Service that it is for.
    services: dict[str, str] = field(default_factory=dict)


class TargetGroups(Safeguard):
    name = "asking the load balancers"

    def __init__(self, context: DrainContext) -> None:
        super().__init__(context)
        self._asked_at = float("-inf")
        # When the target that we wait for should have drained.
        self._drained_at = 0.0

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.load_balancer_hold > 0

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        if view.skips_waits:
            return
        context, record = self.context, self.context.record
        self._note_pod_targets([each.pod for each in verdicts if each.state in PENDING])
        since = context.node.mark.get("excluded_at") if context.node.mark else None
        if since is None:
            record.note(replace(record.notes(Targets), holder=""))
            self._asked_at = float("-inf")
        # One look at the start tells the pods of Local Services that they have more to wait for than the hold.
        elif self._asked_at < since or view.now >= max(self._asked_at + 2, since + context.settings.load_balancer_hold):
            targets = [(each, record.instance_id) for each in Elb.of(context).node_bindings(view.pods)]
            record.note(replace(record.notes(Targets), holder=self._holding(targets, since, view.now)))
            self._asked_at = view.now

    def _note_pod_targets(self, leaving: Sequence[Pod]) -> None:
        """Once a pod has gone, nothing says which address it had."""
        context, known = self.context, self.context.record.notes(Targets)
        found = list(bindings.of_pods(context.clients.cluster, context.reader, leaving))
        pairs = {(binding.group, pod.address) for binding, pod in found}
        if not pairs <= set(known.pods):
            names = known.services | {each.group: f"{each.namespace}/{each.service}" for each, _ in found}
            pods = fitting(sorted(pairs.union(known.pods)), TARGET_BYTES)
            context.record.note(Targets(pods, known.holder, {group: names.get(group, "") for group, _ in pods}))
            context.save()

    def _holding(self, targets: Sequence[tuple[Binding, str]], since: float, now: float) -> str:
        """The first target group that still has its target."""
        record, elb = self.context.record, Elb.of(self.context)
        for binding, target in targets:
            name = balancers.short_name(binding.group)
            if name in record.without:
                continue
            try:
                groups = elb.health(binding)
            except AWS_ERRORS as error:
                if error_code(error) != "ValidationError":
                    raise
                record.go_without(name, error)  # It may be another account's.
                continue
            # A target that is merely unhealthy has no requests.
            states = {each.get(target) for each in groups or ()} - {None, Health.UNHEALTHY}
            if groups is not None and not states:
                continue
            if now < since + (LONGEST_SECONDS if states == {Health.DRAINING} else CONTROLLER_SECONDS):
                self._drained_at = max(since + elb.delay(binding), since + self.context.settings.load_balancer_hold)
                return str(binding) if binding.service else name
            record.go_without(name, f"it never let {target} go.")
        return ""

    def wait(self, view: View) -> Wait | None:
        record = self.context.record
        known = record.notes(Targets)
        if known.holder:
            return self._until_drained(f"{known.holder} to let go of the node")
        if not (record.emptied and known.pods):
            return None
        targets = []
        for group, address in known.pods:
            namespace, _, service = known.services.get(group, "").partition("/")
            targets.append((Binding(group, namespace, service, to_pods=True), address))
        holding = self.context.reader.once("pod targets", partial(self._holding, targets, record.emptied, view.now), 2)
        return self._until_drained(f"{holding} to drain the node's pods") if holding else None

    def _until_drained(self, message: str) -> Wait:
        """A controller takes a moment to deregister a target, and we another to hear that it has gone."""
        return Wait(message, self._drained_at + 2 * POLL_SECONDS, is_idle=True)
