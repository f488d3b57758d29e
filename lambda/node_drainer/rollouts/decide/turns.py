"""The phase of each node, and whose turn comes next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...health.back import WorkloadStatus
from ...model import timing
from ...model.build import Build
from ...model.node import UNREACHABLE_SECONDS
from ..queue_state import DrainActivity
from ..snapshot import Member, OpenDrain
from ..stored import NO_ROOM, Arrival, Departure, Phase, Turn
from .capacity import Capacity
from .order import Waiter, cap_of, in_order
from .suspicion import Suspicion
from .view import GroupView, line_ends, pause_ends
from .watches import Watched

# When this share of the nodes is unready, Kubernetes suspects the network rather than the nodes, and so do we.
UNHEALTHY_SHARE = 0.55
# A group that keeps no instance has no newest build. This stands in for it, so that it can still be proven.
ANY_BUILD = Build("", "", "")


@dataclass
class Queue:
    """How the nodes stand before any new turn is given."""

    turns: dict[str, Turn] = field(default_factory=dict)
    waiting: list[OpenDrain] = field(default_factory=list)
    # The instances that count toward the limit, whether or not they still exist.
    unsettled: set[str] = field(default_factory=set)


def queue_of(
    view: GroupView, watched: Sequence[Watched], suspicion: Suspicion, is_paused: bool, reopens: bool
) -> Queue:
    """While it `is_paused`, a turn that has not begun is taken back. With `reopens`, so is one that has."""
    line, queue = view.line, Queue()
    starting = {each.watch.instance_id for each in watched if _holds_a_turn(view, each)}
    queue.unsettled |= starting
    for drain in view.drains.values():
        turn = line.turns.get(drain.id)
        turn = turn if turn and turn.started == int(drain.started) else None
        phase = _phase(drain, turn, drain.id in starting)
        if phase is Phase.GRANTED and is_paused and not _goes_regardless(view, drain, suspicion):
            phase = Phase.WAITING
        if reopens and drain.queue.is_cordoned and suspicion.may_reopen(drain):
            phase = Phase.REOPENED
        if phase is Phase.WAITING:
            queue.waiting.append(drain)
        if phase in (Phase.GRANTED, Phase.EVICTING):
            queue.unsettled.add(drain.id)
        if phase is not Phase.WAITING or drain.queue.is_cordoned:
            departure, replacement = view.known_departure(drain.id), turn.replacement if turn else ""
            if turn is None and departure is Departure.REPLACED:
                # It began a turn that was then taken back, before the table heard of that. It has still used a spare.
                replacement = _unused_arrival(view, queue)
            queue.turns[drain.id] = Turn(phase, drain.queue.round, int(drain.started), departure, replacement)
    for key, turn in line.turns.items():
        if turn.replacement and key not in queue.turns:
            # A node that is back in line has given its replacement back too.
            line.arrivals[turn.replacement] = Arrival.EQUIPPED if key in view.drains else Arrival.USED
    line.turns = queue.turns
    return queue


def _unused_arrival(view: GroupView, queue: Queue) -> str:
    claimed = {each.replacement for each in (*view.line.turns.values(), *queue.turns.values())}
    unused = (key for key, arrival in view.line.arrivals.items() if arrival is not Arrival.USED)
    return next((key for key in unused if key not in claimed), "")


def _holds_a_turn(view: GroupView, watched: Watched) -> bool:
    if not watched.is_starting or watched.watch.followed.get("back") or watched.title in view.line.excused:
        return False
    return not (watched.has_no_room_by_request and NO_ROOM in view.line.announced)


def _phase(drain: OpenDrain, turn: Turn | None, is_starting: bool) -> Phase:
    activity = drain.queue.state
    if drain.is_empty and drain.queue.is_cordoned:
        return Phase.SETTLING if is_starting else Phase.DONE
    if activity is DrainActivity.WAITING:
        has_leave = turn and turn.round == drain.queue.round and turn.phase in (Phase.GRANTED, Phase.EXEMPT)
        return turn.phase if turn and has_leave else Phase.WAITING
    return Phase.EVICTING if activity is DrainActivity.EVICTING else Phase.BLOCKED


def _goes_regardless(view: GroupView, drain: OpenDrain, suspicion: Suspicion) -> bool:
    departure = view.departure(drain.id)
    if departure is Departure.SPOT or view.now >= view.pause_ends(drain):
        return True
    return not view.draft.paused_by and (departure is Departure.LAST_NODE or suspicion.is_cure(drain))


def waiters_of(view: GroupView, waiting: Sequence[OpenDrain], suspicion: Suspicion) -> list[Waiter]:
    waiters = []
    for drain in waiting:
        member, queue, departure = view.members.get(drain.id), drain.queue, view.departure(drain.id)
        # A node that EC2 is about to take cannot wait, just as one that has been held for too long.
        started = drain.started - timing.HOLD if departure is Departure.SPOT else drain.started
        waiter = Waiter(
            drain.id,
            pause_ends(started, drain.event_at, view.settings.max_hold),
            line_ends(started, drain.event_at, view.settings.max_hold),
            queue.rank,
            queue.is_cordoned,
            needs_replacement=departure is Departure.REPLACED and not queue.is_cordoned,
            is_suspect=suspicion.is_cure(drain),
            zone=member.zone if member else "",
            weight=member.weight if member else 1,
            event_at=drain.event_at,
            workloads=queue.start_times,
        )
        waiters.append(waiter)
    if waiters:
        view.draft.has_come(min(each.pause_ends for each in waiters))
        view.draft.has_come(min(each.line_ends for each in waiters))
    return in_order(waiters, view.now)


def dead(view: GroupView, waiting: Sequence[OpenDrain]) -> list[str]:
    """The nodes in line whose pods get no traffic. Neither a blip nor a partition must get a node past a pause."""
    unready = {each.id: node for each in waiting if (node := view.nodes.get(each.id)) and node.ready != "True"}
    if len(unready) > 1 and len(unready) >= UNHEALTHY_SHARE * len(waiting):
        return []
    return [key for key, node in unready.items() if view.draft.has_come(node.ready_since + UNREACHABLE_SECONDS)]


def last_nodes(view: GroupView, queue: Queue, capacity: Capacity, is_held: bool) -> list[str]:
    """The nodes of a scale-in whose pods no other node could take, so that a line is no use to them."""
    for key, turn in queue.turns.items():
        if turn.departure in (Departure.SCALE_IN, Departure.LAST_NODE) and not view.drains[key].is_empty:
            # Other nodes come and go while a drain is blocked.
            has_a_way_out = capacity.has_a_way_out(view.drains[key])
            if isinstance(has_a_way_out, bool):
                queue.turns[key] = turn._replace(departure=Departure.SCALE_IN if has_a_way_out else Departure.LAST_NODE)
    if is_held or any(view.departure(each.id) is Departure.REPLACED for each in queue.waiting):
        return []
    return [each.id for each in queue.waiting if capacity.has_a_way_out(each) is False]


def max_draining(view: GroupView) -> int:
    """A share is of the most nodes that the line has seen, so that a rollout does not slow down as old nodes go."""
    size = sum(each.state == "InService" or each.state.endswith(":Wait") for each in view.members.values())
    view.line.most_nodes = size = max(view.line.most_nodes, size)
    request = view.line.request
    return cap_of(request.batch if request and request.batch else view.settings.max_draining, size)


def is_proven(view: GroupView, watched: Sequence[Watched], queue: Queue, is_down: bool) -> bool:
    """Whether all that some node moved is back, and part of it on the build that the group launches."""
    line, target = view.line, view.newest or ANY_BUILD
    if is_down:
        line.proven = None
    elif line.proven != target and watched:
        unsettled = queue.unsettled | {each.watch.instance_id for each in watched if each.is_down}
        ours = {view.nodes[each.id].name: each for each in view.members.values() if each.id in view.nodes}
        for each in watched:
            if each.judged.status is WorkloadStatus.BACK and each.watch.instance_id not in unsettled:
                moved = (pod for pod in each.judged.steady if pod.created >= each.watch.followed["youngest"])
                if any(_proves(ours.get(pod.node), view.newest) for pod in moved):
                    line.proven = target
    return line.proven == target or not view.settings.recovery_timeout


def _proves(host: Member | None, newest: Build | None) -> bool:
    """`host` is None for a node outside the group, which is where the pods of a group that keeps no instance go."""
    return newest is None if host is None else host.stays and host.build == newest


def failing(view: GroupView, watched: Sequence[Watched]) -> str:
    """A moved pod that has crashed is either about to be steady again, or about to count as down."""
    for each in watched:
        if each.is_starting and each.title not in view.line.excused:
            for pod in each.judged.unsteady:
                if (pod.failing or pod.restarts) and pod.created >= each.watch.followed["youngest"]:
                    return f"pod {pod}, which has failed since it was moved"
    return ""


def sharing(waiting: Sequence[OpenDrain], down_elsewhere: Mapping[str, str]) -> dict[str, str]:
    """The nodes that run a workload which is down after another group's turn, each with that workload."""
    if not down_elsewhere:
        return {}
    return {each.id: down_elsewhere[uid] for each in waiting for uid in each.queue.start_times if uid in down_elsewhere}


def reserved(turns: Mapping[str, Turn], spares: Collection[str]) -> set[str]:
    """The replacements whose room is for pods that have yet to move."""
    held_up = (each for each in turns.values() if each.phase in (Phase.BLOCKED, Phase.WAITING))
    taken = {each.replacement for each in turns.values()}
    return {key for key in spares if key not in taken} | {each.replacement for each in held_up}
