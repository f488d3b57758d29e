"""Which events are due. Each piece of news goes out once, and a pause that lasts is repeated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...model.clock import span
from ...model.refresh import ROLLING
from ...model.workload import Workload, not_back
from ..stored import NO_ROOM, Line, Stage
from . import messages
from .decision import Publish
from .order import Waiter
from .refresh import FAILED, NOT_CANCELLED, NewInstances
from .view import Draft, GroupView, pause_ends

REPEAT_SECONDS = 4 * 3600
# A pause by a person or by an alarm pages this long before max_hold ends it.
WARNING_SECONDS = 2 * 3600
PAUSED, BY_A_PERSON, OUT_OF_TIME = "paused", "by a person", "out of time"
BY_AN_ALARM = "by an alarm"


class PauseNotice(NamedTuple):
    message: str
    # What is new about it, such as a diagnosis.
    news: str
    # When the first node in line goes on regardless. It is 0 if there is none.
    until: float


def nears_max_hold(view: GroupView, waiters: Sequence[Waiter], alarms: Sequence[str]) -> bool:
    """Whether max_hold will soon end a pause that would otherwise have lasted longer."""
    if not waiters:
        return False
    draft, max_hold, never = view.draft, view.settings.max_hold, float("inf")
    ends = pause_ends(min(view.drains[each.id].started for each in waiters), never, max_hold)
    untils = [draft.line.paused_until] if draft.line.paused_by else []
    untils += [draft.freeze.until] if draft.freeze else []
    outlasts = bool(alarms) or any((each or never) > ends for each in untils)
    return outlasts and draft.has_come(ends - min(WARNING_SECONDS, max_hold / 4))


def pause_of(line: Line, first: Waiter | None) -> PauseNotice | None:
    """`first` is the node in line that goes on soonest."""
    if not line.status.paused:
        return None
    trial = messages.most_important(line.trials)
    if not line.status.pages:
        news = BY_A_PERSON if line.status.paused_by else BY_AN_ALARM
    elif not line.status.trouble:
        news = "close to max_hold"
    elif trial and trial.stage in (Stage.RECOVERED, Stage.RETRYING):
        news = f"by a suspect {trial.suspect}"
    elif trial and (trial.stage is Stage.BAD or trial.note):
        news = f"by trouble that is {trial.stage}"
    else:
        news = "by trouble"
    # Maintenance brings the announced time forward.
    sooner = f" until {first.pause_ends:.0f}" if first and first.event_at < float("inf") else ""
    return PauseNotice(line.status.paused, f"{PAUSED}{sooner} {news}", first.pause_ends if first else 0)


def once(draft: Draft, event: Publish) -> list[Publish]:
    """The event, unless it has gone out."""
    if draft.snapshot.tried.get(event) == "":
        draft.line.announced[event.news] = draft.now
    return [] if event.news in draft.line.announced else [event]


def of_this_pause(line: Line) -> dict[str, float]:
    """What has been announced of the present pause, and when."""
    return {news: at for news, at in line.announced.items() if news.startswith((PAUSED, OUT_OF_TIME))}


def of_pause(draft: Draft, pause: PauseNotice | None, about: Publish) -> list[Publish]:
    """`about` has what every event of the group says."""
    announced = draft.line.announced
    earlier = of_this_pause(draft.line)
    if pause is None:
        message = f"Group {draft.name} goes on: nothing holds it any more."
        resumed = Publish(draft.name, "resumed", "Rollout Resumed", message, refresh_id=about.refresh_id)
        if earlier and OUT_OF_TIME not in earlier and draft.snapshot.tried.get(resumed) != "":
            return [resumed]
        for news in earlier:
            del announced[news]
        return []
    is_costly = bool(pause.until or draft.line.suspended_for)
    is_reminder = bool(earlier) and is_costly and draft.has_come(max(earlier.values()) + REPEAT_SECONDS)
    if is_reminder:
        for news in earlier:
            del announced[news]
    elif OUT_OF_TIME in earlier:
        return []
    left = f" That is in {span(pause.until - draft.now)}." if pause.until > draft.now else ""
    # More news of the same pause wakes nobody.
    metric = "RolloutStopped" if draft.line.status.pages and not _has_paged(draft) else ""
    draft.has_come(draft.now + REPEAT_SECONDS)
    return once(draft, replace(about, news=pause.news, message=pause.message + left, metric=metric))


def _has_paged(draft: Draft) -> bool:
    return any(
        news.startswith(PAUSED) and not news.endswith((BY_A_PERSON, BY_AN_ALARM)) for news in draft.line.announced
    )


def of_failure(
    draft: Draft, about: Publish, finding: NewInstances, status: str, pause: PauseNotice | None
) -> list[Publish]:
    """A refresh has failed for good. If the group is paused too, the one event says both."""
    has_failed = status in ROLLING
    cancellation = messages.of_cancellation(draft.name, status, has_failed) if finding.is_proof else ""
    message = f"{cancellation} {pause.message if pause else finding.trouble}".strip()
    metric = "" if _has_paged(draft) else "RolloutStopped"
    event = replace(about, news=NOT_CANCELLED if has_failed else FAILED, message=message, metric=metric)
    if pause and draft.snapshot.tried.get(event) == "":
        draft.line.announced[pause.news] = draft.now
    return once(draft, event)


def of_time_running_out(draft: Draft, about: Publish, message: str) -> list[Publish]:
    return once(draft, replace(about, news=OUT_OF_TIME, kind="Rollout Resumed", message=message))


def of_no_room(draft: Draft, about: Publish, workloads: Sequence[Workload]) -> list[Publish]:
    if not workloads:
        return []
    message = f"After a scale-in of {draft.name}, {not_back(workloads)}"
    return once(
        draft, Publish(draft.name, NO_ROOM, "Drain Not Recovered", message, "NotRecovered", workloads, about.refresh_id)
    )
