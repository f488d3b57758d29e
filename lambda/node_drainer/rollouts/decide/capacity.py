"""Whether the pods of a node in line have somewhere to go: a fit replacement, or in a scale-in any other node."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from ...health.fit import Need, lack, why_starting, why_unfit
from ...model.build import Build
from ...model.clock import span
from ...model.host import Host
from ...model.mark import SUSPECT
from ...model.node import Node, is_passing
from ..marks import OUTGOING, ROLE
from ..snapshot import Member, OpenDrain, Unknown, look_up
from ..stored import NO_LAUNCH, NO_REPLACEMENT, Arrival, Departure
from . import launches
from .order import Spare, Waiter, replacements
from .suspicion import Suspicion
from .view import YOUNG_SECONDS, GroupView

# A DaemonSet that has made no pod for a node in this time does not belong there.
DAEMON_SET_SECONDS = 60


class Replacements(NamedTuple):
    # The nodes that need not wait, each with its own replacement if that is known.
    ready: dict[str, str]
    spares: Sequence[Spare] = ()
    # While no node in line has a fit one: what they lack and, once that pauses the group, the trouble.
    lacking: str = ""
    trouble: str = ""


def note_arrivals(view: GroupView) -> None:
    """Which new instances have joined, and which have the DaemonSets of the nodes in line."""
    line, began = view.line, view.line.seen.get("rollout")
    if began is None:
        line.arrivals = {}
        return
    claimed = {each.replacement for each in line.turns.values()}
    arrivals = {}
    for member in view.staying:
        arrival = line.arrivals.get(member.id)
        if member.id in claimed or not began - view.settings.replacement_wait <= member.launched < float("inf"):
            continue
        if arrival is None and view.has_joined(member):
            arrival = Arrival.JOINED
        if arrival is Arrival.JOINED and view.drains and not _awaited_daemon_set(view, member):
            arrival = Arrival.EQUIPPED
        if arrival is not None:
            arrivals[member.id] = arrival
    line.arrivals = arrivals


def _awaited_daemon_set(view: GroupView, member: Member) -> str:
    if not view.daemon_sets or view.draft.has_come(member.launched + view.settings.replacement_wait):
        return ""
    present, node = view.draft.snapshot.daemon_sets.get(member.id), view.nodes.get(member.id)
    if node is None or present is None or isinstance(present, Unknown):
        return "its DaemonSets have yet to be seen"
    for name in view.daemon_sets:
        if not (present[name] if name in present else view.draft.has_come(node.ready_since + DAEMON_SET_SECONDS)):
            return f"the pod of DaemonSet {name} is not ready on it"
    return ""


class Capacity:
    def __init__(self, view: GroupView, suspicion: Suspicion, outgoing: Collection[str]) -> None:
        """`outgoing` are the instances in service that the rollout has yet to replace."""
        self._view = view
        self._suspicion = suspicion
        self._outgoing = outgoing
        self._began = view.line.seen.get("rollout", view.now)
        waited = view.line.seen.get(NO_REPLACEMENT, float("inf")) + view.settings.replacement_wait
        self._is_late = view.draft.has_come(waited)
        self._claimed = {each.replacement for each in view.line.turns.values()}
        self._lacks: dict[Need, str] = {}

    def _is_recent(self, member: Member) -> bool:
        return member.launched >= self._began - self._view.settings.replacement_wait

    def _why_unfit(self, member: Member) -> str:
        view, node = self._view, self._view.nodes.get(member.id)
        if member.state != "InService":
            return "it is not in service yet"
        if member.build is None:
            return "EC2 does not know it yet"
        if node is None or node.ready != "True":
            return why_unfit(node)
        if self._suspicion.distrusts(member.build):
            return f"it has {member.build}"
        if not self._is_recent(member):
            return ""
        is_equipped = view.line.arrivals.get(member.id) is not Arrival.JOINED
        return why_starting(node) or ("" if is_equipped else _awaited_daemon_set(view, member))

    @cached_property
    def _unfit(self) -> dict[str, str]:
        """By instance, why. The latest to launch comes first."""
        latest_first = sorted(self._view.staying, key=lambda each: -each.launched)
        return {each.id: why for each in latest_first if (why := self._why_unfit(each))}

    @cached_property
    def _hosts(self) -> list[tuple[Member, Node, Host]]:
        """The fit nodes that stay. The latest to launch comes first."""
        view = self._view
        members = (each for each in view.staying if each.id not in self._unfit and each.id not in self._outgoing)
        latest_first = sorted(members, key=lambda each: -each.launched)
        return [
            (each, view.nodes[each.id], Host.of(view.nodes[each.id], {}, [SUSPECT["key"]])) for each in latest_first
        ]

    def _has_new_host(self) -> bool:
        return any(member.launched >= self._view.now - YOUNG_SECONDS for member, _, _ in self._hosts)

    def _other_node(self, need: Need) -> Node | Unknown | None:
        draft = self._view.draft
        return look_up(draft.snapshot.lookups.other_nodes, draft.decision.wanted.other_nodes, (draft.name, need))

    def _lack(self, need: Need) -> str:
        """Why no node that stays could run such a pod."""
        if need not in self._lacks:
            self._lacks[need] = self._find_lack(need)
        return self._lacks[need]

    def _find_lack(self, need: Need) -> str:
        if any(not lack(host, node.devices, need) for _, node, host in self._hosts):
            return ""
        other = self._other_node(need)
        if isinstance(other, Node) and other.annotations.get(ROLE) != OUTGOING and not why_starting(other):
            return ""
        for member, node, host in self._hosts[:1]:
            return f"on instance {member.id}, {lack(host, node.devices, need)}"
        return "the group has no fit node"

    def _unmet_need(self, drain: OpenDrain) -> str:
        if drain.queue.pod_needs is None:
            return f"The pods of {drain.id} have yet to be read."
        for pod, need in drain.queue.pod_needs.items():
            if why := self._lack(need):
                return f"Pod {pod} could run on no node that stays: {why}."
        return ""

    def _coming(self) -> int:
        """The capacity that the group will have in service. An instance that gets a new root volume replaces itself."""
        view = self._view
        if "Launch" in view.group.suspended:
            return min(view.group.desired, sum(each.weight for each in view.staying))
        return view.group.desired - sum(each.weight for each in view.members.values() if _replaces_itself(each))

    def has_yet_to_launch(self) -> bool:
        return sum(each.weight for each in self._view.staying) < self._coming()

    def spares(self) -> list[Spare]:
        view, began = self._view, int(self._began)
        new = (each for each in view.staying if began <= each.launched and each.id not in self._claimed)
        unused = (each for each in new if view.line.arrivals.get(each.id) is not Arrival.USED)
        trusted = (each for each in unused if not self._suspicion.distrusts(each.build))
        return [Spare(each.id, each.id not in self._unfit, each.zone, each.weight) for each in trusted]

    def _early_arrivals(self, unpaired: Sequence[str], spares: Sequence[Spare]) -> dict[str, str]:
        """Instances that came just before the line did are used up too, since we may yet learn that it began sooner."""
        others = {each.id for each in spares}
        arrivals = self._view.line.arrivals.items()
        early = (key for key, arrival in arrivals if arrival is Arrival.EQUIPPED and key not in others)
        return dict(zip(unpaired, early, strict=False))

    def replacements(self, waiters: Sequence[Waiter], is_timed: bool) -> Replacements:
        """Unless the wait `is_timed`, it counts toward no pause: the group has other trouble, or a read has failed."""
        view, line = self._view, self._view.line
        owed = [each.id for each in waiters if each.needs_replacement]
        spares = self.spares() if waiters or line.turns else []
        ready, unmet = {each.id: "" for each in waiters}, ""
        if owed and view.settings.replacement_wait:
            short: float = self._coming() - sum(each.weight for each in view.staying if each.id not in self._unfit)
            makes_room = launches.are_blocked(view, short, is_stalled=is_timed and not self._unfit)
            if makes_room:
                ready = launches.making_room(view, waiters, short)
            else:
                # cluster-autoscaler gives up on instances that never join, and lowers the capacity. That is no cure.
                has_none = all(each.id in self._unfit for each in view.staying if self._is_recent(each))
                ready = replacements(waiters, spares, float("inf") if self._is_late and has_none else short)
                ready |= self._early_arrivals([key for key in owed if ready.get(key) == ""], spares)
            for key in owed:
                has_no_new_node = _replaces_itself(view.members.get(key)) or (makes_room and not self._has_new_host())
                is_judged = key in ready and not has_no_new_node
                if is_judged and (why := self._unmet_need(view.drains[key])):
                    del ready[key]
                    unmet = unmet or why
        lacks = bool(owed) and not any(key in ready for key in owed)
        if lacks and line.turns and NO_LAUNCH in line.seen:  # No replacement is due until that node has gone.
            view.draft.first_seen(NO_REPLACEMENT, False)
            return Replacements(ready, spares)
        if not lacks:
            line.excused = [each for each in line.excused if each != NO_REPLACEMENT]
        if not lacks or NO_REPLACEMENT in line.excused:
            view.draft.first_seen(NO_REPLACEMENT, False)
            return Replacements(ready | dict.fromkeys(owed if lacks else (), ""), spares)
        unfit = (f"New instance {key} is not fit: {why}." for key, why in self._unfit.items())
        lacking = unmet or next(unfit, "") or launches.why_none(view)
        if is_timed:
            view.draft.has_come(view.draft.first_seen(NO_REPLACEMENT, True) + view.settings.replacement_wait)
        # A DaemonSet pauses nothing. The wait for one ends by itself.
        is_equipping = any(line.arrivals.get(each.id) is Arrival.JOINED for each in spares)
        trouble = f"No replacement is fit after {span(view.settings.replacement_wait)}. {lacking}"
        return Replacements(ready, spares, lacking, trouble if self._is_late and not is_equipping else "")

    def awaited_successor(self) -> str:
        """Terraform replaces a group by making a new one, and scales the old one to zero before a node has joined."""
        view, draft = self._view, self._view.draft
        if view.group.desired or view.line.turns or view.line.watches or not view.drains:
            return ""
        if draft.has_come(min(each.started for each in view.drains.values()) + view.settings.replacement_wait):
            return ""
        successor = self._successor()
        if isinstance(successor, Unknown):
            return "the cluster's other groups to be read"
        return successor and f"instance {successor} of another group to join"

    def _successor(self) -> str | Unknown:
        draft = self._view.draft
        return look_up(draft.snapshot.lookups.successors, draft.decision.wanted.successors, draft.name)

    def is_torn_down(self) -> bool:
        has_last_nodes = any(each.departure is Departure.LAST_NODE for each in self._view.line.turns.values())
        return has_last_nodes and self._view.is_scaled_to_zero and self._successor() == ""

    def has_a_way_out(self, drain: OpenDrain) -> bool | Unknown:
        """Whether a node outside the line suits any of its pods, room apart. One that is still starting counts."""
        if not drain.queue.pod_needs:
            return True
        needs = drain.queue.pod_needs.values()
        nodes = (self._view.nodes[each.id] for each in self._view.staying if each.id in self._view.nodes)
        if any(could_run(node, needs) for node in nodes):
            return True
        others = [self._other_node(need) for need in needs]
        if any(isinstance(each, Node) for each in others):
            return True
        return next((each for each in others if isinstance(each, Unknown)), False)


def could_run(node: Node, needs: Iterable[Need]) -> bool:
    """Whether the node meets one of the needs, or will once it has started."""
    if node.cordoned:
        return False
    host = Host.of(node, {}, [each["key"] for each in node.taints if is_passing(each)])
    return any(not lack(host, node.devices, need) for need in needs)


def _replaces_itself(member: Member | None) -> bool:
    return member is not None and member.state.startswith("ReplacingRootVolume")


def outdated(view: GroupView, suspicion: Suspicion) -> set[str]:
    """The instances in service of a build that is being replaced with another, whoever does that."""
    line, settings = view.line, view.settings
    leaving: set[Build | None] = set()
    for watch in line.watches:
        if watch.departure is Departure.REPLACED and not view.draft.has_come(
            watch.moved_at + settings.recovery_timeout
        ):
            leaving.add(watch.origin)
    leaving |= {view.build_of(key) for key in view.drains if view.departure(key) is Departure.REPLACED}
    if not leaving:
        return set()
    earliest = line.seen.get("rollout", view.now) - settings.replacement_wait
    current = {each.build for each in view.staying if each.launched >= earliest and each.build not in leaving}
    # During a revert, the nodes of the good image may be leaving too.
    if view.newest and leaving != {view.newest}:
        current.add(view.newest)
    current = {each for each in current if each and (each == view.newest or not suspicion.distrusts(each))}
    serving = (each for each in view.staying if each.state == "InService" and each.build)
    return {each.id for each in serving if each.build not in current} if current else set()
