"""Watches a rollout from outside, and says which promises were broken. It shares no code with the function."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..aws.functions import Invocation
from ..aws.groups import LAUNCHING, TERMINATING, Action, Ec2Instance
from ..cluster.kube import Follower, Json, is_ready
from ..sandbox import Sandbox
from . import spot

# An event's time is cut to whole seconds, and the function's deadline with it.
ROUNDING_SECONDS = 1
# A sweep may leave the release to an invocation that it starts.
HAND_OVER_SECONDS = 20
# A safeguard that fails for this long may be given up.
PATIENCE_SECONDS = 120
# After a restart of the control plane, in the time of a chaos run.
CONTROLLER_START_SECONDS = 100
# A turn that began just before a pause may show this much later.
PAUSE_SECONDS = 30
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
STARTUP = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/node-drainer", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Extras:
    """What the optional features should do in this rollout."""

    # The apps that keep_available must not let fall to zero.
    kept: Collection[str] = ()
    # The apps behind a Service with externalTrafficPolicy: Local.
    local: Collection[str] = ()
    # The load balancer hold, if any Service routes through nodes.
    hold: float = 0
    max_draining: float = float("inf")


@dataclass(frozen=True)
class Loss:
    """A pod stopped being ready. The times are when that was seen, so never too early."""

    app: str
    pod: str
    node: str
    ready_since: float
    at: float
    left: int


class Observer:
    """Start it once the workloads are ready. `floors` is the fewest ready pods that each app's budget allows."""

    def __init__(
        self, box: Sandbox, floors: dict[str, int], drain_timeout: float, extras: Extras | None = None
    ) -> None:
        self._box = box
        self._floors = floors
        self._timeout = drain_timeout
        self._extras = extras or Extras()
        self._first_action = len(box.fleet.actions)
        self._first_invocation = len(box.functions.finished)
        self._first_event = len(box.bus.events)
        self._audit_position = box.control_plane.audit_position()
        self.ready: Counter[str] = Counter()
        self.fewest: dict[str, int] = {}
        # The nodes that a person asked to drain.
        self.asked: set[str] = set()
        # The node of each pod ever seen, by namespace and name.
        self._homes: dict[tuple[str, str], set[str]] = {}
        self._crashed: set[tuple[str, str]] = set()
        self._ready_since: dict[str, float] = {}
        self._losses: list[Loss] = []
        # When each node was first seen cordoned, and from when to when a person had paused the group.
        self.cordoned: dict[str, float] = {}
        self.pauses: list[tuple[float, float]] = []
        # The node of each pod that a drain would move, and the most nodes from the line that had any while cordoned.
        self._movable: dict[str, str] = {}
        self._most_cordoned = 0
        # Nodes that were ever seen in line, out of load balancers, behind the gate, or past it while not Ready.
        self._lined_up: set[str] = set()
        self._excluded: set[str] = set()
        self._gated: set[str] = set()
        self._unfit: set[str] = set()
        self._followers = [Follower(box.kube, "Pod", self._pod_changed), Follower(box.kube, "Node", self._node_changed)]
        self.fewest = dict(self.ready)

    def _pod_changed(self, pod: Json, deleted: bool) -> None:
        metadata = pod["metadata"]
        app = metadata.get("labels", {}).get("app", "")
        uid = metadata["uid"]
        node = pod["spec"].get("nodeName", "")
        now = self._box.clock.now()
        self._homes.setdefault((metadata["namespace"], metadata["name"]), set()).add(node)
        if "CrashLoopBackOff" in str(pod["status"]):
            self._crashed.add((metadata["namespace"], metadata["name"]))
        is_agent = any(each["kind"] == "DaemonSet" for each in metadata.get("ownerReferences", ()))
        self._movable[uid] = "" if deleted or is_agent or "deletionTimestamp" in metadata else node
        ready = is_ready(pod) and not deleted
        self.ready[app] += ready - (uid in self._ready_since)
        if ready:
            self._ready_since.setdefault(uid, now)
        elif uid in self._ready_since:
            name = f"{metadata['namespace']}/{metadata['name']}"
            self._losses.append(Loss(app, name, node, self._ready_since.pop(uid), now, self.ready[app]))
        if app in self.fewest:
            self.fewest[app] = min(self.fewest[app], self.ready[app])

    def _node_changed(self, node: Json, deleted: bool) -> None:
        name = node["metadata"]["name"]
        if node["spec"].get("unschedulable"):
            self.cordoned.setdefault(name, self._box.clock.now())
            # A node that is blocked gives its turn up after 30 s, and stays cordoned.
            recent = {each for each, at in self.cordoned.copy().items() if at > self._box.clock.now() - 30}
            evicting = self._lined_up & recent & set(self._movable.copy().values())
            self._most_cordoned = max(self._most_cordoned, len(evicting - self._notices().keys()))
        elif node["metadata"].get("annotations", {}).get("node-drainer/rollout") == "in-line":
            self.cordoned.pop(name, None)  # A retreat has opened it again.
            self._lined_up.add(name)
        if EXCLUDE in node["metadata"].get("labels", {}):
            self._excluded.add(name)
        if STARTUP in node["spec"].get("taints", ()):
            self._gated.add(name)
        elif name in self._gated and not is_ready(node):
            self._unfit.add(name)

    def violations(self, refusals: Sequence[float] = (), downtime: Sequence[float] = ()) -> list[str]:
        """`refusals` are the times at which a fault made an AWS call fail, and `downtime` those with no API server."""
        found = self.broken_budgets(downtime) + self.outages()
        for action in self._actions(TERMINATING):
            found += self._release(action, refusals)
            found += self._traffic(action)
        found += self._ignored_notices([*refusals, *downtime])
        return found + self._launches() + self.trespasses() + self._turns()

    def _turns(self) -> list[str]:
        """Only nodes that were in line count. Without the table, any other drains at once."""
        had_pods = {each.node for each in self._removals()} - self._notices().keys()
        found = [
            f"out of turn: {node} was cordoned during a pause"
            for node in sorted(self._lined_up & had_pods & self.cordoned.keys())
            if any(began + PAUSE_SECONDS < self.cordoned[node] < ended for began, ended in self.pauses)
        ]
        if self._most_cordoned > 2 * self._extras.max_draining:
            found.append(f"out of turn: {self._most_cordoned} nodes were cordoned at once")
        return found

    def _actions(self, transition: str) -> list[Action]:
        return [each for each in self._box.fleet.actions[self._first_action :] if each.hook.transition == transition]

    def _notices(self) -> dict[str, float]:
        """When each Spot notice was given, by node."""
        instances = self._box.fleet.instances
        return {
            instances[event["detail"]["instance-id"]].node: datetime.fromisoformat(event["time"]).timestamp()
            for event in self._box.bus.events[self._first_event :]
            if event["detail-type"] == spot.NOTICE and event["detail"]["instance-id"] in instances
        }

    def _removals(self) -> list[Loss]:
        """A pod that died with its instance was not removed. The release answers for that one."""
        killed = {(each.node, pod) for each in list(self._box.fleet.instances.values()) for pod in each.killed}
        return [each for each in self._losses if (each.node, each.pod) not in killed]

    def broken_budgets(self, downtime: Sequence[float] = ()) -> list[str]:
        """While its controller is away, a budget does not learn of pods that died, and the API server goes by it."""
        removals = self._removals()
        deaths = [each for each in self._losses if each not in removals]

        def unseen(removal: Loss) -> int:
            if not downtime or removal.at > max(downtime) + CONTROLLER_START_SECONDS:
                return 0
            return sum(each.app == removal.app and min(downtime) <= each.at <= removal.at for each in deaths)

        return [
            f"budget broken: {each.app} fell to {each.left} ready, below {self._floors[each.app]}"
            for each in removals
            if each.left + unseen(each) < self._floors.get(each.app, 0)
        ]

    def outages(self) -> list[str]:
        """Under a Spot notice, nothing waits for a spare replica."""
        noticed = self._notices()
        return [
            f"not kept available: {each.app} had no ready pod once {each.pod} went"
            for each in self._removals()
            if each.app in self._extras.kept and each.left == 0 and each.node not in noticed
        ]

    def _release(self, action: Action, refusals: Sequence[float]) -> list[str]:
        instance = action.instance
        noticed = self._notices().get(instance.node, float("inf"))
        # The function may go by a notice, and must if it heard the notice during this action.
        earliest = min(action.started + self._timeout, noticed + spot.SECONDS)
        # A node's time starts with its turn.
        deadline = max(action.started, self.cordoned.get(instance.node, action.ended or 0)) + self._timeout
        if noticed > action.started and self._heard_notice(instance, refusals):
            deadline = min(deadline, noticed + spot.SECONDS)
        if action.ended is None or action.ended_by != "call":
            return [f"not completed: {instance.id} ended by {action.ended_by or 'nothing'}"]
        if instance.killed and action.ended < earliest - ROUNDING_SECONDS:
            return [f"let go early: {instance.id} still ran {', '.join(instance.killed)}"]
        if self._sweeps_between(deadline + ROUNDING_SECONDS, action.ended - HAND_OVER_SECONDS, refusals):
            return [f"held too long: {instance.id} outlasted a sweep that came after its deadline"]
        return []

    def _traffic(self, action: Action) -> list[str]:
        """The hold cannot begin before the action does, so these bounds hold however late a watch is."""
        node = action.instance.node
        if not self._extras.hold or action.ended is None or node in self._notices():
            return []
        hold_ends = action.started + self._extras.hold - ROUNDING_SECONDS
        found = [
            f"traffic cut: {each.pod} went before the hold of {node} could end"
            for each in self._removals()
            if each.app in self._extras.local and each.node == node
            if each.ready_since <= action.started <= each.at < hold_ends
        ]
        if action.ended < hold_ends:
            found.append(f"traffic cut: {node} went before its hold could end")
        elif node not in self._excluded and action.ended < action.started + PATIENCE_SECONDS:
            found.append(f"traffic cut: {node} never left load balancers")
        return found

    def _ignored_notices(self, refusals: Sequence[float]) -> list[str]:
        noticed = self._notices()
        return [
            f"notice ignored: {each.node} was never cordoned"
            for each in list(self._box.fleet.instances.values())
            if each.node in noticed and each.node not in self.cordoned and self._heard_notice(each, refusals)
        ]

    def _launches(self) -> list[str]:
        """Every node that these rollouts launch becomes fit in time."""
        found = [f"admitted unfit: {node} lost its startup taint before it was Ready" for node in sorted(self._unfit)]
        for action in self._actions(LAUNCHING):
            if action.ended_by != "call":
                found.append(f"not completed: {action.instance.id} ended by {action.ended_by or 'nothing'}")
            elif action.result != "CONTINUE":
                found.append(f"rejected: {action.instance.id} was fit")
        return found

    def _undisturbed(self, start: float, end: float, refusals: Sequence[float]) -> list[Invocation]:
        """The invocations that had their chance: they ran whole in that time, and were refused nothing."""
        return [
            each
            for each in self._box.functions.finished[self._first_invocation :]
            if start <= each.began and each.ended <= end
            if not any(each.began <= moment <= each.ended for moment in refusals)
        ]

    def _sweeps_between(self, start: float, end: float, refusals: Sequence[float]) -> bool:
        events = [json.loads(each.payload) for each in self._undisturbed(start, end, refusals)]
        return any(event.get("command") == "sweep" for event in events)

    def _heard_notice(self, instance: Ec2Instance, refusals: Sequence[float]) -> bool:
        """In its first half, so that there was time to act."""
        given = self._notices().get(instance.node, float("inf"))
        chances = self._undisturbed(given, float("inf"), refusals)
        events = [json.loads(each.payload) for each in chances if each.began < given + spot.SECONDS / 2]
        return any(event.get("detail", {}).get("instance-id") == instance.id for event in events)

    def trespasses(self) -> list[str]:
        """Writes by an AWS role to a node that was neither leaving nor launched, or to a pod of no leaving node.

        A line may mark the other nodes of its group, but not cordon them. A retreat may evict a pod that has crashed.
        """
        starts = [(each.instance.node, each.started) for each in self._actions(TERMINATING)]
        starts += self._notices().items()
        launched = {each.instance.node for each in self._actions(LAUNCHING)}
        group_of = {each.node: each.group.name for each in list(self._box.fleet.instances.values())}
        too_soon = {
            node
            for node, at in self.cordoned.items()
            if not any(each == node and began <= at for each, began in starts)
        }
        found = set()
        for request in filter(_is_write, self._box.control_plane.requests(self._audit_position)):
            target = request.get("objectRef", {})
            moment = self._box.clock.at(datetime.fromisoformat(request["requestReceivedTimestamp"]).timestamp())
            leaving = self.asked | {node for node, started in starts if started <= moment}
            rolling = {group_of.get(node) for node in leaving}
            neighbours = {node for node, group in group_of.items() if group in rolling and node not in too_soon}
            if target.get("resource") == "nodes" and target["name"] not in leaving | launched | neighbours:
                found.add(f"touched another node: {target['name']}")
            if target.get("resource") == "pods":
                homes = self._homes.get((target["namespace"], target["name"]), leaving)
                if not homes & leaving and (target["namespace"], target["name"]) not in self._crashed:
                    found.add(f"touched another node: removed pod {target['name']}")
        return sorted(found)

    def close(self) -> None:
        for follower in self._followers:
            follower.close()


def _is_write(request: Json) -> bool:
    """Whether an AWS role changed something with it."""
    return (
        request["user"].get("username", "").startswith("arn:")
        and request["verb"] not in ("get", "list", "watch")
        and request["responseStatus"]["code"] < 300
        and "dryRun=" not in request["requestURI"]
    )
