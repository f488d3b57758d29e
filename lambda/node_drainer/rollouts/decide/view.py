"""One group, once all that a decision needs of it is known."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property

from ...model import maintenance
from ...model.build import Build
from ...model.node import Node
from ...settings import Settings
from ..snapshot import Group, Member, OpenDrain, Snapshot, Unknown, settings_of
from ..stored import NO_REPLACEMENT, Departure, Freeze, Line
from .decision import Decision

# A pause ends this long before max_hold, so that the nodes can still take turns. For a short hold it is less.
TURNS_SECONDS = 3600
# A rolling update waits an hour at most between two batches.
YOUNG_SECONDS = 3600 + 600


def pause_ends(started: float, event_at: float, max_hold: int) -> float:
    """From then on a pause no longer holds a node."""
    return min(started + max_hold - min(TURNS_SECONDS, max_hold / 2), event_at - maintenance.PAUSE_ENDS)


def line_ends(started: float, event_at: float, max_hold: int) -> float:
    """When a node gets its turn whatever holds it, early enough for its pods' grace periods."""
    return min(started + max_hold - min(TURNS_SECONDS, max_hold / 2) / 4, event_at - maintenance.LINE_ENDS)


class Draft:
    """The decision about one group while it is being made. `line` is a copy, which the steps bring up to date."""

    def __init__(self, stored: Line, snapshot: Snapshot, decision: Decision, settings: Settings, now: float) -> None:
        self.name = stored.group
        self.line = line = copy(stored)
        line.seen = dict(stored.seen)
        line.announced = dict(stored.announced)
        self.snapshot = snapshot
        self.decision = decision
        self.settings = settings_of(snapshot.groups[self.name], settings)
        self.now = now
        if line.paused_until and self.has_come(line.paused_until):
            line.paused_by, line.paused_until = "", 0

    @property
    def is_rolling(self) -> bool:
        """A freeze or an alarm concerns only a group that has something to hold."""
        drains, line = self.snapshot.drains, self.line
        if isinstance(drains, Unknown):
            return line.status.is_active
        return bool(line.refresh_id or line.request) or any(not each.is_over for each in drains.get(self.name, ()))

    @property
    def freeze(self) -> Freeze | None:
        freeze = self.snapshot.freeze
        if freeze is None or not (freeze.covers(self.name, self.now) and self.is_rolling):
            return None
        self.has_come(freeze.until)
        return freeze

    @property
    def paused_by(self) -> str:
        """The person who has paused this group, or every group."""
        freeze = self.freeze
        return self.line.paused_by or (freeze.by if freeze else "")

    def first_seen(self, condition: str, holds: bool) -> float:
        """Since when the condition has held. It is infinite if it does not hold now."""
        if holds:
            return self.line.seen.setdefault(condition, self.now)
        self.line.seen.pop(condition, None)
        return float("inf")

    def has_come(self, moment: float) -> bool:
        """A moment that has yet to come is noted in `reconcile_at`."""
        if self.now < moment < self.decision.reconcile_at:
            self.decision.reconcile_at = moment
        return self.now >= moment


class GroupView:
    def __init__(self, draft: Draft, group: Group, drains: Sequence[OpenDrain], nodes: Mapping[str, Node]) -> None:
        self.draft = draft
        self.name = draft.name
        self.line = draft.line
        self.settings = draft.settings
        self.now = draft.now
        self.group = group
        self.nodes = nodes
        self.members = self._members()
        self.all_drains = drains
        # Those that are in line or have had a turn.
        self.drains = {each.id: each for each in drains if each.queue and not each.is_over}
        self.staying = [each for each in self.members.values() if each.stays]
        # The build that the group launches now. That holds for an image behind an alias too.
        known = [each for each in reversed(self.staying) if each.build]
        self.newest: Build | None = max(known, key=lambda each: each.launched).build if known else None
        # AWS is about to end the hold of a node, so nothing is gained by keeping pods off any other.
        self.is_out_of_time = bool(self.drains) and draft.has_come(
            pause_ends(min(each.started for each in self.drains.values()), float("inf"), self.settings.max_hold)
        )

    def _members(self) -> Mapping[str, Member]:
        """An instance keeps its launch time when it gets a new root volume, but it is a new node."""
        members, line = self.group.members, self.line
        replaced = {key: at for key, at in line.root_replaced_at.items() if key in members}
        for member in members.values():
            if member.state.startswith("ReplacingRootVolume") and member.id not in replaced:
                replaced[member.id] = self.now
        line.root_replaced_at = replaced
        if not replaced:
            return members
        return {**members, **{key: members[key]._replace(launched=at) for key, at in replaced.items()}}

    @cached_property
    def daemon_sets(self) -> list[str]:
        """Those that the nodes in line have, and so their replacements should have too."""
        return sorted({name for each in self.drains.values() for name in each.queue.daemon_sets})

    @cached_property
    def is_scaled_to_zero(self) -> bool:
        """cluster-autoscaler also lowers a capacity to zero, when it gives up on replacements that never join."""
        if self.group.desired:
            return False
        departures = self.group.departures
        has_scale_in = not isinstance(departures, Unknown) and Departure.SCALE_IN in departures.values()
        return has_scale_in or NO_REPLACEMENT not in self.line.seen

    def known_departure(self, instance_id: str) -> Departure | None:
        turn, departures = self.line.turns.get(instance_id), self.group.departures
        if turn and turn.departure:
            return turn.departure
        if self.is_scaled_to_zero:
            return Departure.SCALE_IN
        if isinstance(departures, Unknown):
            return None
        hint = departures.get(instance_id, Departure.REPLACED)
        return Departure.REPLACED if hint is Departure.SCALE_IN and self._ends_an_update(instance_id) else hint

    def _ends_an_update(self, instance_id: str) -> bool:
        """A rolling update that launches first ends by lowering the capacity, which its activities call a scale-in."""
        build, launches = self.build_of(instance_id), self._launches
        earliest = self.drains[instance_id].started - YOUNG_SECONDS if instance_id in self.drains else self.now
        young = [has_joined for (each, has_joined), at in launches.items() if each != build and at >= earliest]
        is_last_of_its_build = all(each != build for each, _ in launches)
        # An instance of its own build that has yet to join is waited for too, but never for so long that it pauses.
        is_joining = (build, False) in launches and not self.draft.has_come(
            launches[build, False] + self.settings.replacement_wait
        )
        return is_joining or (bool(young) and (is_last_of_its_build or not all(young)))

    @cached_property
    def _launches(self) -> dict[tuple[Build | None, bool], float]:
        """The latest launch among the instances that stay, by their build and by whether they have joined."""
        latest_last = sorted(self.staying, key=lambda each: each.launched)
        return {(each.build, self.has_joined(each)): each.launched for each in latest_last}

    def departure(self, instance_id: str) -> Departure:
        """A node counts as replaced until we know better, since that is the case in which it waits."""
        return self.known_departure(instance_id) or Departure.REPLACED

    def pause_ends(self, drain: OpenDrain) -> float:
        return pause_ends(drain.started, drain.event_at, self.settings.max_hold)

    def build_of(self, instance_id: str) -> Build | None:
        member = self.members.get(instance_id)
        return member.build if member else None

    def has_joined(self, member: Member) -> bool:
        node = self.nodes.get(member.id)
        return member.state == "InService" and node is not None and node.ready == "True"
