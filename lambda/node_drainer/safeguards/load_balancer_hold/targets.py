"""Keeping the node until ELB says that it, and its pods, have left their target groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from ...aws import balancers
from ...aws.clients import AWS_ERRORS, error_code
from ...drain.safeguard import Safeguard, Site
from ...model.notes import Notes
from ...model.verdict import PENDING, Verdict
from ...model.view import View, Wait
from ...model.wire import fitting
from ...settings import Settings
from . import bindings
from .readings import Readings

# With many groups each is asked less often, so that all drains together make two calls a second.
POLL_SECONDS = 10
SECONDS_PER_GROUP = 0.5
NAMES_SECONDS = 600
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


class TargetGroups(Safeguard):
    name = "asking the load balancers"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._readings = Readings(site.clients)
        self._asked_at = float("-inf")

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.load_balancer_hold > 0

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        if view.rushed:
            return
        site, record = self.site, self.site.record
        leaving = [each.pod for each in verdicts if each.state in PENDING]
        found = {(group, pod.address) for group, pod in bindings.of_pods(site.clients.cluster, site.reader, leaving)}
        known = record.notes(Targets)
        if not found <= set(known.pods):  # Once a pod has gone, nothing says which address it had.
            known = Targets(fitting(sorted(found.union(known.pods)), TARGET_BYTES), known.holder)
            record.note(known)
            site.save()
        since = site.node.mark.get("excluded_at") if site.node.mark else None
        if since is None:
            record.note(Targets(known.pods))
            self._asked_at = float("-inf")
        # One look at the start tells the pods of Local Services that they have more to wait for than the hold.
        elif self._asked_at < since or (
            view.now >= max(self._asked_at + 2, since + site.clients.installation.load_balancer_hold)
        ):
            holder = self._holding([(each, record.instance_id) for each in self._node_groups()], since, view.now)
            record.note(Targets(known.pods, holder))
            self._asked_at = view.now

    def _node_groups(self) -> list[str]:
        def groups_of(name: str) -> dict[str, bool]:
            return dict.fromkeys(balancers.groups_of(site.clients.aws, name), True)

        site = self.site
        groups, networks = site.reader.once(
            "balancers", partial(bindings.of_node, site.clients.cluster, site.reader, site.node)
        )
        for name in networks:
            found = self._readings.get(f"groups of {name}", partial(groups_of, name), NAMES_SECONDS)
            groups = [*groups, *(found if found is not None else [""])]
        return groups

    def _holding(self, targets: Sequence[tuple[str, str]], since: float, now: float) -> str:
        """The first group that still has its target. An empty name stands for groups that are not known yet."""
        record, aws = self.site.record, self.site.clients.aws
        seconds = max(POLL_SECONDS, SECONDS_PER_GROUP * len(dict(targets)))
        for group, target in targets:
            name = balancers.short_name(group) if group else "a load balancer"
            if name in record.without:
                continue
            try:
                states = self._readings.get(group, partial(balancers.targets, aws, group), seconds) if group else None
            except AWS_ERRORS as error:
                if error_code(error) != "ValidationError":
                    raise
                record.go_without(name, error)  # It may be another account's.
                continue
            if states is not None and target not in states:
                continue
            if now < since + (LONGEST_SECONDS if states and states[target] else CONTROLLER_SECONDS):
                return name
            record.go_without(name, f"it never let {target} go.")
        return ""

    def wait(self, view: View) -> Wait | None:
        record = self.site.record
        known = record.notes(Targets)
        if known.holder:
            return Wait(f"{known.holder} to let go of the node")
        if not (record.emptied and known.pods):
            return None
        holding = self.site.reader.once("pod targets", partial(self._holding, known.pods, record.emptied, view.now), 2)
        return Wait(f"{holding} to drain the node's pods") if holding else None
