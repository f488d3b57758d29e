"""The one function that decides about every line: facts and a snapshot go in, and facts and effects come out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...model.refresh import ROLLING, Refresh
from ...settings import Settings
from ..snapshot import Snapshot, Unknown
from ..stored import Arrival, Departure, Line, Phase
from . import messages, notifications, refresh, trials, watches
from .decision import Decision, Progress, Publish
from .group import GroupDecision, OtherGroups
from .suspicion import Suspicion, accusations, awaits_its_pod
from .view import Draft, GroupView


def decide(snapshot: Snapshot, stored: Mapping[str, Line], settings: Settings, now: float) -> Decision:
    decision = Decision()
    drafts = [Draft(stored.get(name) or Line(name), snapshot, decision, settings, now) for name in snapshot.groups]
    views: dict[str, GroupView] = {}
    followed: dict[str, Refresh | Unknown | None] = {}
    watched: dict[str, list[watches.Watched]] = {}
    for draft in drafts:
        group, evidence = snapshot.groups[draft.name], snapshot.evidence[draft.name]
        drains, nodes = snapshot.drains, snapshot.nodes
        if (
            isinstance(group, Unknown)
            or isinstance(drains, Unknown)
            or isinstance(nodes, Unknown)
            or isinstance(evidence, Unknown)
        ):
            decision.progress[draft.name] = _stand_still(draft)
            continue
        view = views[draft.name] = GroupView(draft, group, drains.get(draft.name, ()), nodes)
        followed[view.name] = refresh.followed(draft, group)
        _note_the_start(view, followed[view.name])
        lines = [line for name, line in stored.items() if name != view.name]
        watched[view.name] = watches.judged(view, evidence, watches.on_the_move(lines), watches.usually_ready(lines))

    cases = _try_the_builds(views, watched, [each.line for each in drafts])
    groups = [
        GroupDecision(view, followed[name], watched[name], cases[name], _suspicion(view, cases, views, drafts))
        for name, view in views.items()
    ]
    retrying = [
        trial.suspect
        for name, view in views.items()
        for trial in accusations(view.line)
        if awaits_its_pod(trial, cases[name].get(trial.workload))
    ]
    planned = []
    for each in groups:
        others = [other for other in groups if other is not each]
        canaries = {other.image_on_trial: other.view.name for other in others if other.image_on_trial}
        elsewhere = OtherGroups(_down_elsewhere(each.view.name, drafts, watched), canaries, retrying)
        due = each.due_turns(elsewhere)
        planned.append((each, due, each.missing_marks(due, elsewhere)))
    # A pod that is moved back must find every node of the suspect build closed, in whichever group.
    is_all_known = snapshot.is_thorough and len(views) == len(drafts)
    are_nodes_closed = is_all_known and not any(missing for _, _, missing in planned)
    for each, due, missing in planned:
        decision.progress[each.view.name] = each.conclude(due, missing, are_nodes_closed)
    for draft in drafts:
        line = draft.line
        is_needed = line.status.is_active or line.watches or line.trials or line.suspended_for
        decision.lines[draft.name] = line if is_needed else None
    return decision


def _note_the_start(view: GroupView, followed: Refresh | Unknown | None) -> None:
    """When the rollout began, and which build it began from."""
    line = view.line
    starts = [each.started for each in view.drains.values()]
    if isinstance(followed, Refresh):
        starts.append(min(followed.started, view.now))
    if not starts:
        return
    began = line.seen["rollout"] = min(line.seen.get("rollout", view.now), *starts)
    if "trouble" not in line.seen:
        leaving = [view.members[key] for key in view.drains if key in view.members]
        older = [
            each for each in leaving or view.members.values() if each.build and (leaving or each.launched < began - 1)
        ]
        different = [each for each in older if each.build != view.newest]
        line.good = max(different or older, key=lambda each: each.launched).build if older else line.good


def _try_the_builds(
    views: Mapping[str, GroupView], watched: Mapping[str, Sequence[watches.Watched]], lines: Sequence[Line]
) -> dict[str, dict[str, trials.Case]]:
    """Move each line's trials on. Returns, by group and title, the workloads that are down or on trial."""
    if not any(line.trials for line in lines) and not any(each.is_down for name in views for each in watched[name]):
        return {name: {} for name in views}
    locations = {
        view.nodes[member.id].name: trials.Location(view, member)
        for view in views.values()
        for member in view.members.values()
        if member.id in view.nodes
    }
    cases = {name: trials.cases_of(watched[name], view.line.trials, locations) for name, view in views.items()}
    for name, view in views.items():
        if not view.draft.snapshot.is_thorough:
            view.draft.decision.reconcile_at = view.now
        elif len(views) == len(lines):  # A pod on a node whose build we cannot read is no evidence either way.
            view.line.trials = trials.advanced(view, cases[name], watched[name], views)
            view.line.trials = Suspicion(view, cases[name], (), views).with_retreats()
    return cases


def _suspicion(
    view: GroupView,
    cases: Mapping[str, Mapping[str, trials.Case]],
    views: Mapping[str, GroupView],
    drafts: Sequence[Draft],
) -> Suspicion:
    others = [trial for draft in drafts if draft.name != view.name for trial in accusations(draft.line)]
    return Suspicion(view, cases[view.name], others, views)


def _down_elsewhere(
    name: str, drafts: Sequence[Draft], watched: Mapping[str, Sequence[watches.Watched]]
) -> dict[str, str]:
    down = {}
    for draft in (each for each in drafts if each.name != name):
        for each in watched.get(draft.name, ()):
            if each.is_down and each.title not in draft.line.excused:
                down[each.watch.followed["uid"][:13]] = each.title
    return down


def _stand_still(draft: Draft) -> Progress:
    """A group that cannot be read keeps its facts. A person can still pause it, and a refresh can still end."""
    line, snapshot = draft.line, draft.snapshot
    group, drains = snapshot.groups[draft.name], snapshot.drains
    reads = (group, drains, snapshot.nodes, snapshot.evidence[draft.name])
    why = next(each.why for each in reads if isinstance(each, Unknown))
    if isinstance(snapshot.nodes, Unknown) and line.refresh_id:
        line.seen[refresh.BLIND] = draft.now
    status = replace(line.status, waits_for=f"a read that fails: {why[:300]}")
    if draft.paused_by:
        taken_back = {
            key: turn.replacement
            for key, turn in line.turns.items()
            if turn.phase is Phase.GRANTED and turn.departure is not Departure.SPOT
        }
        line.turns = {key: turn for key, turn in line.turns.items() if key not in taken_back}
        # Such a node may have drained meanwhile, so its replacement must not count for another.
        line.arrivals = line.arrivals | dict.fromkeys(filter(None, taken_back.values()), Arrival.USED)
    if not status.paused and (draft.paused_by or status.trouble) and notifications.OUT_OF_TIME not in line.announced:
        paused = messages.of_pause(draft, status.trouble, (), None, 0, None)
        status = replace(status, paused=paused, paused_by=draft.paused_by, pages=bool(status.trouble))
    waiting = (
        [] if isinstance(drains, Unknown) else [each.id for each in drains.get(draft.name, ()) if not each.is_over]
    )
    is_new = not line.revision and bool(waiting)
    line.status = replace(
        status,
        is_active=status.is_active or is_new or bool(draft.paused_by),
        poller=status.poller or next(iter(waiting), ""),
    )
    if draft.paused_by:
        about = Publish(draft.name, "", "Rollout Stopped", "", refresh_id=line.refresh_id)
        draft.decision.effects += notifications.of_pause(draft, notifications.pause_of(line, None), about)
    if not isinstance(group, Unknown) and not isinstance(group.refreshes, Unknown):
        rolling = next((each.id for each in group.refreshes if each.status in ROLLING), "")
        is_wanted = "resumed" not in line.seen and (draft.paused_by or rolling == line.suspended_for)
        draft.decision.effects += refresh.suspension(draft, group, rolling if is_wanted else "")
    return Progress(line, began=draft.now, request=line.request, interventions=line.interventions)
