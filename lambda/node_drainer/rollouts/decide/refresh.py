"""The instance refresh behind a rollout. We suspend it on suspicion, and cancel it only on proof."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...health.fit import why_unfit
from ...model.build import Build
from ...model.clock import span
from ...model.refresh import ENDED, PROCESS, ROLLING, Refresh
from ..snapshot import Group, Member, Unknown, look_up
from .decision import Replace, Steer
from .view import Draft, GroupView

# A suspended group gets this long to launch a replacement that it owes. AWS does not say whether it will.
LAUNCH_SECONDS = 60
# A group's description may be this far behind our own call.
LAG_SECONDS = 60
# A revert has this long to launch something by itself. Terraform gives a cancellation 15 minutes.
REVERT_SECONDS = 180
# These are in `seen` for as long as one refresh is followed.
UNFIT, BLIND = "no new node is fit", "the cluster cannot be read"
# These are in `announced` for as long as one refresh is followed.
FAILED, NOT_CANCELLED = "failed", "not cancelled"


@dataclass
class NewInstances:
    """What the new instances of a refresh show."""

    # One has yet to join, and still has time to.
    is_waiting: bool = False
    # One has not joined in time. If none of its build has, that is proof.
    trouble: str = ""
    is_proof: bool = False


def followed(draft: Draft, group: Group) -> Refresh | Unknown | None:
    """The refresh of the present rollout. It notes a new one, and drops a request of `roll` that has lapsed."""
    line, request = draft.line, draft.line.request
    if isinstance(group.refreshes, Unknown):
        return group.refreshes
    latest = next(iter(group.refreshes), None)
    if request and not request.refresh_id:
        if latest and latest.id != request.previous_id:
            line.request = replace(request, refresh_id=latest.id)
            follow(draft, latest.id)
        else:
            follow(draft, "")
            line.request = None if draft.has_come(request.until) else request
    elif latest and latest.status not in ENDED and (draft.settings.guard_rollouts or line.status.is_active):
        follow(draft, latest.id)
    if line.request and line.request.refresh_id not in ("", line.refresh_id):
        line.request = None
    if not line.refresh_id:
        return None
    vanished = Refresh(line.refresh_id, "Failed", reason="It no longer exists.")
    return next((each for each in group.refreshes if each.id == line.refresh_id), vanished)


def follow(draft: Draft, refresh_id: str) -> None:
    if refresh_id != draft.line.refresh_id:
        if draft.line.refresh_id and not draft.line.request:
            draft.line.next_groups = ()
        draft.line.refresh_id = refresh_id
        draft.first_seen(UNFIT, False)
        draft.first_seen(BLIND, False)
        draft.line.announced.pop(FAILED, None)
        draft.line.announced.pop(NOT_CANCELLED, None)


def launched_by(view: GroupView, refresh: Refresh) -> list[Member]:
    """The latest comes first."""
    theirs = (each for each in view.members.values() if each.build and each.launched > refresh.started - 1)
    return sorted(theirs, key=lambda each: -each.launched)


def leads_back(view: GroupView, refresh: Refresh, build: Build | None) -> bool:
    """Whether the refresh is someone's answer to the trouble, and brings the last good image back."""
    is_answer = refresh.started > view.line.seen.get("trouble", float("inf")) - 1
    good = view.line.good
    return is_answer and good is not None and build is not None and build.image == good.image


def of_new_nodes(view: GroupView, refresh: Refresh, new: Sequence[Member]) -> NewInstances:
    line, draft, timeout = view.line, view.draft, view.settings.launch_timeout
    seen = {*line.arrivals, *view.drains, *(each.replacement for each in line.turns.values())}
    joined = [each for each in view.members.values() if each.id in seen or view.has_joined(each)]
    has_worked = bool(new) and new[0].build in (line.proven, *(each.build for each in joined))
    seen.update(each.id for each in joined)
    missing = [each for each in new if each.id not in seen and (each.stays or not has_worked)]
    if has_worked:
        draft.first_seen(UNFIT, False)
    elif missing:  # The launch gate replaces each instance that it rejects, so the time counts from the first.
        line.seen[UNFIT] = min(line.seen.get(UNFIT, float("inf")), missing[-1].launched)
    if not missing or refresh.status.startswith("Rollback"):
        return NewInstances()
    first = missing[-1]
    if not draft.has_come(max(line.seen.get(UNFIT, first.launched), line.seen.get(BLIND, 0)) + timeout):
        return NewInstances(is_waiting=refresh.status == "Successful")
    why = why_unfit(view.nodes.get(first.id)) or "it is not in service yet"
    trouble = f"New instance {first.id} has not been fit for {span(timeout)}: {why}."
    if not has_worked and not leads_back(view, refresh, first.build):
        return NewInstances(trouble=trouble, is_proof=True)
    return NewInstances(trouble=trouble if refresh.status == "Successful" else "")


def cancel_without_waiting(view: GroupView, refresh: Refresh | None) -> list[Steer]:
    """Terraform's cancellation waits for the nodes that we hold, and they for the revert that it keeps out."""
    is_waiting = refresh is not None and refresh.status == "Cancelling" and bool(view.drains)
    is_due = view.draft.has_come(view.draft.first_seen("a cancellation waits", is_waiting) + LAG_SECONDS)
    return [Steer(view.name, "cancel", refresh.id)] if refresh and is_due else []


def unblocked(view: GroupView, refresh: Refresh | None, lacks_replacements: bool) -> list[Replace]:
    """Start the revert that a person has asked for, if AWS makes it wait for the nodes that wait for it.

    That is so while a cancellation waits and AWS takes no second one, or a refresh waits for terminations under way.
    """
    line, draft = view.line, view.draft
    began, trouble_began = line.seen.get("rollout", view.now), line.seen.get("trouble", float("inf"))
    is_answer = refresh is not None and (
        refresh.status == "Cancelling" or (refresh.status in ROLLING and refresh.started > trouble_began - 1)
    )
    is_stuck = is_answer and lacks_replacements and bool(line.status.trouble) and not draft.paused_by
    is_due = draft.has_come(draft.first_seen("a revert waits", is_stuck) + REVERT_SECONDS)
    # The right to terminate an instance comes with maintenance_lead.
    if not (is_due and view.settings.maintenance_lead and line.good):
        return []
    template = look_up(draft.snapshot.lookups.templates, draft.decision.wanted.templates, draft.name)
    if not isinstance(template, tuple):
        return []
    return [
        Replace(view.name, each.id)
        for each in view.staying
        if each.state == "InService" and each.build and each.launched > began - view.settings.replacement_wait
        if each.build.template == template[0] and each.build.version != template[1] and each.build != line.good
    ]


def has_stalled(draft: Draft, is_owed: bool) -> bool:
    """Whether the suspension may be what keeps away a replacement that a node in line `is_owed`."""
    return draft.has_come(draft.first_seen("a replacement is not launched", is_owed) + LAUNCH_SECONDS)


def suspension(draft: Draft, group: Group, wanted_for: str) -> list[Steer]:
    """Bring the suspension in line with the refresh that it is `wanted_for`, if any. We undo only our own."""
    line, is_suspended = draft.line, PROCESS in group.suspended
    # A stack that is disabled has no sweep, which would resume it.
    if wanted_for and draft.settings.enabled and (line.suspended_for or not is_suspended):
        was_resumed = "resumed" in line.seen
        line.suspended_for = wanted_for
        draft.first_seen("resumed", False)
        return [Steer(draft.name, "suspend")] if was_resumed or not is_suspended else []
    if not line.suspended_for:
        return []
    resume = Steer(draft.name, "resume")
    if is_suspended and "resumed" in line.seen and draft.has_come(line.seen["resumed"] + LAG_SECONDS):
        del line.seen["resumed"]
    # If we may not resume it, a person may have.
    if resume in draft.snapshot.tried and not (draft.snapshot.tried[resume] and is_suspended):
        draft.first_seen("resumed", True)
    if "resumed" not in line.seen and group.exists:
        return [resume]
    # A call of ours to suspend it may still be on its way, so the fact is kept for a while.
    if draft.has_come(draft.first_seen("resumed", True) + LAG_SECONDS) and not is_suspended:
        line.suspended_for = ""
        del line.seen["resumed"]
    return []
