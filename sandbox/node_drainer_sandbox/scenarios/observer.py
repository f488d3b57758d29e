"""Watches a rollout from outside, and says which promises were broken. It shares no code with the function."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from ..aws.fleet import TERMINATING, Action
from ..cluster.kube import Follower, Json, is_ready
from ..sandbox import Sandbox

# An event's time is cut to whole seconds, and the function's deadline with it.
ROUNDING_SECONDS = 1
# A sweep may leave the release to an invocation that it starts.
HAND_OVER_SECONDS = 20


class Observer:
    """Start it once the workloads are ready. `floors` is the fewest ready pods that each app's budget allows."""

    def __init__(self, box: Sandbox, floors: dict[str, int], drain_timeout: float) -> None:
        self._box, self._floors, self._timeout = box, floors, drain_timeout
        self._first_action, self._first_invocation = len(box.fleet.actions), len(box.functions.finished)
        self._audit_position = box.control_plane.audit_position()
        self.ready: Counter[str] = Counter()
        self.fewest: dict[str, int] = {}
        # The node of each pod ever seen, by namespace and name.
        self._homes: dict[tuple[str, str], set[str]] = {}
        self._ready: set[str] = set()
        self._follower = Follower(box.kube, "Pod", self._changed)
        self.fewest = dict(self.ready)

    def _changed(self, pod: Json, deleted: bool) -> None:
        metadata = pod["metadata"]
        app, uid = metadata.get("labels", {}).get("app", ""), metadata["uid"]
        self._homes.setdefault((metadata["namespace"], metadata["name"]), set()).add(pod["spec"].get("nodeName", ""))
        ready = is_ready(pod) and not deleted
        self.ready[app] += ready - (uid in self._ready)
        (self._ready.add if ready else self._ready.discard)(uid)
        if app in self.fewest:
            self.fewest[app] = min(self.fewest[app], self.ready[app])

    def violations(self, refusals: Sequence[float] = ()) -> list[str]:
        """`refusals` are the times at which a fault made an AWS call fail."""
        found = [
            f"budget broken: {app} fell to {self.fewest[app]} ready, below {floor}"
            for app, floor in self._floors.items()
            if self.fewest[app] < floor
        ]
        actions = [
            each for each in self._box.fleet.actions[self._first_action :] if each.hook.transition == TERMINATING
        ]
        for action in actions:
            instance, deadline = action.instance, action.started + self._timeout
            if action.ended is None or action.ended_by != "call":
                found.append(f"not completed: {instance.id} ended by {action.ended_by or 'nothing'}")
            elif instance.killed and action.ended < deadline - ROUNDING_SECONDS:
                found.append(f"let go early: {instance.id} still ran {', '.join(instance.killed)}")
            elif self._sweeps_between(deadline + ROUNDING_SECONDS, action.ended - HAND_OVER_SECONDS, refusals):
                found.append(f"held too long: {instance.id} outlasted a sweep that came after its deadline")
        return found + self._trespasses(actions)

    def _sweeps_between(self, start: float, end: float, refusals: Sequence[float]) -> bool:
        """Whether the function had its chance: a whole sweep ran, and AWS refused it nothing."""
        return any(
            json.loads(each.payload).get("command") == "sweep"
            and not any(each.began <= moment <= each.ended for moment in refusals)
            for each in self._box.functions.finished[self._first_invocation :]
            if start <= each.began and each.ended <= end
        )

    def _trespasses(self, actions: Sequence[Action]) -> list[str]:
        """Writes by an AWS role to a node that was not yet leaving, or to a pod that was never on such a node."""
        found = set()
        for request in self._box.control_plane.requests(self._audit_position):
            target = request.get("objectRef", {})
            by_role = request["user"].get("username", "").startswith("arn:")
            if not by_role or request["verb"] in ("get", "list", "watch") or request["responseStatus"]["code"] >= 300:
                continue
            moment = self._box.clock.at(datetime.fromisoformat(request["requestReceivedTimestamp"]).timestamp())
            leaving = {each.instance.node for each in actions if each.started <= moment}
            if target.get("resource") == "nodes" and target["name"] not in leaving:
                found.add(f"touched another node: {target['name']}")
            if target.get("resource") == "pods":
                homes = self._homes.get((target["namespace"], target["name"]), leaving)
                if not homes & leaving:
                    found.add(f"touched another node: removed pod {target['name']}")
        return sorted(found)

    def close(self) -> None:
        self._follower.close()
