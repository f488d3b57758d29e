"""`node-drainer roll`: the checks before a rollout, and the view of it. The function is what guards it."""

import dataclasses
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from rich.console import Group

from node_drainer.aws import refreshes
from node_drainer.aws.coverage import managed_node_group
from node_drainer.commands.stored import QUEUED, Present, Rollout
from node_drainer.model.refresh import Refresh
from node_drainer.model.wire import Json
from node_drainer.settings import InvalidInput, duration, share

from ..connection import Connection
from ..errors import Exit, Failure
from ..terminal.layout import text
from ..terminal.output import Terminal, warn
from ..views import drains, plans, rollouts
from . import follow
from .patience import FAILURES, patiently

# How often the function is asked for a pass. Without this command, the sweep makes one each minute.
POLL_SECONDS = 5
RENEW_SECONDS = 60
# Auto Scaling's limit for a pause at a checkpoint.
MAX_SOAK_SECONDS = 48 * 3600
# How long to stay for what a retreat shows.
DIAGNOSIS_SECONDS = 300


@dataclass(frozen=True)
class Choices:
    yes: bool = False
    ignore_blockers: bool = False
    skip_matching: bool = False
    # A number of nodes, or a share such as 10%. Without it, max_draining counts.
    batch: str | None = None
    soak: int = 0

    @classmethod
    def parse(cls, batch: str | None, soak: str | None, **switches: bool) -> "Choices":
        try:
            batch = None if batch is None else share(batch)
        except ValueError as error:
            raise InvalidInput(f"--batch: {error}.") from None
        try:
            return cls(batch=batch, soak=0 if soak is None else duration(1, MAX_SOAK_SECONDS)(soak), **switches)
        except ValueError as error:
            raise InvalidInput(f"--soak: {error}.") from None

    def preferences(self, found: Json, max_draining: str) -> Json:
        """With all of the group kept healthy, a refresh launches first. The turns set the pace, and no warm-up."""
        nodes, batch = max(found["nodes"], 1), self.batch or max_draining
        percent = int(batch[:-1]) if batch.endswith("%") else min(100 * int(batch) // nodes, 100)
        chosen: Json = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100 + percent}
        if self.skip_matching:
            chosen["SkipMatching"] = True
        if self.soak and percent < 100:
            chosen |= {"CheckpointPercentages": [max(percent, 1), 100], "CheckpointDelay": self.soak}
        return chosen


class RollTask:
    def __init__(self, connection: Connection, terminal: Terminal, groups: Sequence[str]) -> None:
        """With no groups, it takes all of ours."""
        self._connection = connection
        self._terminal = terminal
        self._named = bool(groups)
        self._groups = list(dict.fromkeys(map(connection.our_group, groups))) or self._every_group()
        # Tainted, with no refresh yet.
        self._queued: list[str] = []
        self._renewed = time.monotonic()

    def _every_group(self) -> list[str]:
        described = self._connection.groups.describe()
        if managed := sorted(name for name, group in described.items() if managed_node_group(group)):
            self._say(f"Left out, since EKS updates managed node groups itself: {', '.join(managed)}.")
            if len(managed) == len(described):
                raise Failure("There is no other group to roll.", Exit.PROBLEM)
        if found := sorted(described.keys() - managed):
            return found
        raise Failure("There is no group to roll. `node-drainer check` says why.", Exit.PROBLEM)

    def _say(self, message: str, style: str = "") -> None:
        self._terminal.print(text(message, style))

    def _step(self, step: str, group: str, **more: object) -> Json:
        return self._connection.command("roll", step=step, group=group, **more)

    def _is_refreshing(self, group: str) -> bool:
        return refreshes.active(self._connection.aws, group) is not None

    def cancel(self) -> Json:
        answers = [self._step("cancel", group, by=self._connection.caller) for group in self._groups]
        return {"ok": any(each["outcome"] == "stopped" for each in answers), "results": answers}

    def attach(self) -> Json:
        """Follow what is under way, and report the last rollout of the other groups. It never starts one."""
        reports = []
        with self._until_interrupted():
            running = self._guard_running(self._groups)
            for group in self._groups:
                if refresh_id := running.get(group) or self._latest(group):
                    reports.append(self._follow(partial(self._read, group, refresh_id)))
                elif rollout := self._latest_without_a_refresh(group):
                    reports.append(self._follow(partial(self._read_again, rollout)))
        if not reports:
            raise Failure(
                f"No rollout of {', '.join(self._groups)} is under way, and none is on record as its last.",
                Exit.PROBLEM,
            )
        gaps = list(self._gaps(reports))
        for gap in gaps:
            self._say(gap, "red")
        return _together(reports) | ({"ok": False} if gaps else {})

    def _guard_running(self, groups: Sequence[str], next_groups: Sequence[str] = ()) -> dict[str, str]:
        """By group, the id of its refresh. They run side by side, so each is guarded before any is followed."""
        running = {}
        for group in groups:
            if refresh := refreshes.active(self._connection.aws, group):
                self._step("queue", group, next_groups=list(next_groups))
                running[group] = refresh["InstanceRefreshId"]
                self._say(f"Attached to instance refresh {running[group]} of {group}.")
        return running

    def _latest(self, group: str) -> str | None:
        """The id of the group's latest refresh. None if that has ended, and was not guarded."""
        if self._is_queued(group):
            self._say(f"Another terminal has queued {group}. If it has gone silent, that lapses in five minutes.")
        while patiently(partial(self._is_queued, group)):
            time.sleep(POLL_SECONDS)
        if running := self._guard_running([group]):
            return running[group]
        recent = refreshes.recent(self._connection.aws, group)
        rollout = self._find(group, recent[0]["InstanceRefreshId"]) if recent else None
        return rollout.refresh_id if rollout and not self._latest_without_a_refresh(group) else None

    def _latest_without_a_refresh(self, group: str) -> Rollout | None:
        """Such as CloudFormation's rolling update, unless a refresh has begun since."""
        its = (each for each in self._connection.stored.every_rollout() if each.group == group and each.is_news)
        latest = next(its, None)
        if latest is None or latest.refresh_id or latest.status == QUEUED:
            return None
        recent = refreshes.recent(self._connection.aws, group)
        return None if recent and Refresh.parse(recent[0]).started > latest.started else latest

    def _is_queued(self, group: str) -> bool:
        rollout = self._connection.stored.rollout(group)
        if rollout is None or rollout.status != QUEUED or time.time() >= rollout.queued_until:
            return False
        recent = refreshes.recent(self._connection.aws, group)
        return not recent or recent[0]["InstanceRefreshId"] == rollout.previous_id

    def _gaps(self, reports: Sequence[Json]) -> Iterator[str]:
        """Why these reports, however good, do not show that the groups were rolled."""
        started = {each["group"]: each["started"] for each in reports}
        dropped: set[str] = set()
        for report in reports:
            to_come = set(report["next_groups"]).intersection(self._groups) - dropped
            if never := sorted(group for group in to_come if started.get(group, "") < report["started"]):
                dropped.update(never)
                yield f"Not rolled along with {report['group']}: {', '.join(never)}."
        unknown = [group for group in self._groups if group not in started and group not in dropped]
        if unknown and self._named:
            yield f"No rollout is on record as the last refresh of {', '.join(unknown)}."

    def run(self, choices: Choices) -> Json:
        fresh = [group for group in self._groups if not self._is_refreshing(group)]
        busy = [group for group in self._groups if group not in fresh]
        if busy and choices != Choices(yes=choices.yes):
            message = (
                f"A refresh of {busy[0]} is under way, and your options cannot change it. Use --attach or --cancel."
            )
            raise Failure(message, Exit.PROBLEM)
        found = self._preflight(fresh, choices) if fresh else {}
        reports = []
        with self._until_interrupted():
            running = self._guard_running(busy, fresh)
            if ended := [group for group in busy if group not in running]:
                raise Failure(f"The refresh of {ended[0]} has ended meanwhile. Run this again.", Exit.PROBLEM)
            for place, group in enumerate(fresh, 1):
                self._queued.append(group)
                asked = {"by": self._connection.caller, "skip_matching": choices.skip_matching, "batch": choices.batch}
                self._step("queue", group, next_groups=fresh[place:], **asked)
            for group in [*busy, *fresh]:
                refresh_id = running.get(group) or self._start(
                    group, choices.preferences(found[group], found[group]["max_draining"])
                )
                reports.append(self._follow(partial(self._read, group, refresh_id)))
                if not reports[-1]["ok"]:
                    break
        return _together(reports)

    @contextmanager
    def _until_interrupted(self) -> Iterator[None]:
        # A pipeline that is cancelled sends SIGTERM.
        again = partial(self._terminal.command, "roll", *(self._groups if self._named else ["--all"]))
        self._terminal.if_interrupted = (
            "A refresh that has started goes on, and the function still guards it. "
            f"{again('--attach')} follows it, and {again('--cancel')} stops it."
        )
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
            self._withdraw()

    def _withdraw(self) -> None:
        if self._queued:
            self._say(f"Not started: {', '.join(self._queued)}.")
        try:
            for group in self._queued:
                self._step("withdraw", group)
        except FAILURES as error:
            self._say(f"Their nodes keep our taint for some minutes more: {error}")

    def _preflight(self, groups: Sequence[str], choices: Choices) -> dict[str, Json]:
        connection, terminal = self._connection, self._terminal
        self._say(f"Rolling {', '.join(groups)} in {connection.where}.", "bold")
        refusal = Failure(
            "There are blockers, so nothing was changed. --ignore-blockers goes on regardless.", Exit.PROBLEM
        )
        if not self._check(groups) and not choices.ignore_blockers:
            raise refusal
        found = {group: self._step("preflight", group, skip_matching=choices.skip_matching) for group in groups}
        blocked = False
        shown: list[Json] = []
        for group in groups:
            planned = terminal.all_addressed(connection.command("plan", group=group, replaced_first=True))
            planned["problems"] = [each for each in planned["problems"] if each not in shown]
            shown += planned["problems"]
            terminal.print(Group("", plans.plan(planned), "", rollouts.preflight(found[group])))
            blocked |= not planned["ok"] or bool(found[group]["blockers"])
        if blocked and not choices.ignore_blockers:
            raise refusal
        count = sum(each["nodes"] - choices.skip_matching * (each["matching"] or 0) for each in found.values())
        terminal.confirm(f"Replace {count} nodes of {', '.join(groups)} in {connection.where}?", choices.yes)
        return found

    def _check(self, groups: Sequence[str]) -> bool:
        """Trouble with another group is only worth a warning."""
        ours = {f"{kind} {group}" for group in groups for kind in ("group", "settings")}
        passed = True
        for each in self._connection.command("check")["checks"]:
            if not each["ok"] and each["name"].startswith(("group ", "settings ")) and each["name"] not in ours:
                self._say(f"warning {each['message']}", "yellow")
            elif not each["ok"]:
                self._say(f"blocker {each['message']}", "red")
                passed = False
        return passed

    def _start(self, group: str, preferences: Json) -> str:
        queued = self._connection.stored.rollout(group)
        if queued is None or queued.status != QUEUED:
            raise Failure(
                f"{group} was cancelled, or another refresh of it has begun, so none was started.", Exit.PROBLEM
            )
        scaling = self._connection.aws["autoscaling"]
        started = scaling.start_instance_refresh(AutoScalingGroupName=group, Preferences=preferences)
        self._queued.remove(group)
        self._say(f"Started instance refresh {started['InstanceRefreshId']} of {group}.")
        return str(started["InstanceRefreshId"])

    def _find(self, group: str, refresh_id: str) -> Rollout | None:
        stored = self._connection.stored.every_rollout()
        return next((each for each in stored if (each.group, each.refresh_id) == (group, refresh_id)), None)

    def _read(self, group: str, refresh_id: str) -> Rollout:
        if time.monotonic() - self._renewed >= RENEW_SECONDS:
            for queued in self._queued:
                self._step("follow", queued)
            self._renewed = time.monotonic()
        self._ask_for_a_pass(group)
        rollout = self._find(group, refresh_id)
        if rollout is None:  # Auto Scaling may take a moment to list a new refresh.
            raise Failure(f"The function does not know of refresh {refresh_id}. Run this again with --attach.")
        return rollout

    def _read_again(self, seen: Rollout) -> Rollout:
        self._ask_for_a_pass(seen.group)
        stored = self._connection.stored.every_rollout()
        same = (each for each in stored if (each.group, each.started) == (seen.group, seen.started))
        # The history does not keep a rollout that changed nothing and had no trouble.
        return next(same, None) or dataclasses.replace(seen, finished=time.time(), present=Present(), unproven=False)

    def _ask_for_a_pass(self, group: str) -> None:
        """What fails in that pass, such as the cluster, need not keep us from showing what is stored."""
        answer = self._connection.invoke({"command": "roll", "step": "follow", "group": group})
        if answer["outcome"] == "failed":
            warn(answer["message"])

    def _follow(self, read: Callable[[], Rollout]) -> Json:
        said: dict[str, str] = {}
        with self._terminal.live() as update:
            while True:
                rollout = patiently(read)
                report: Json = self._terminal.all_addressed(
                    patiently(partial(follow.report, self._connection, rollout))
                )
                # Then a person has work to do, and the line may stand for two days.
                needs_a_person = (rollout.stopped and rollout.ended) or (
                    rollout.present.paused and rollout.present.trouble
                )
                if rollout.finished or (needs_a_person and not _awaits_diagnosis(rollout)):
                    return report
                table = [drains.status({"results": report["under_way"]}, time.time())] if report["under_way"] else []
                if self._terminal.console.is_terminal:
                    update(Group(rollouts.bar(report), rollouts.headline(report), *table), None)
                else:
                    before, said = said, rollouts.lines(report)
                    for line in (line for subject, line in said.items() if before.get(subject) != line):
                        self._say(line)
                time.sleep(POLL_SECONDS)


def _awaits_diagnosis(rollout: Rollout) -> bool:
    return rollout.present.is_diagnosing and time.time() < rollout.present.paused_at + DIAGNOSIS_SECONDS


def _together(reports: Sequence[Json]) -> Json:
    """`ok` and `results` cover all groups, and the other keys are the last one's."""
    last = {key: reports[-1][key] for key in ("message", "refresh_id", "status")}
    results = [each for report in reports for each in report["results"]]
    return {"ok": all(each["ok"] for each in reports), **last, "results": results, "rollouts": list(reports)}
