"""`node-drainer roll`: one image rollout, from the checks before it to the report after it."""

import signal
import time
from itertools import takewhile
from typing import Any

from rich.console import Group

from node_drainer.aws import groups
from node_drainer.aws.clients import AWS_ERRORS, error_code
from node_drainer.aws.table import TableError
from node_drainer.clock import Clock, persist
from node_drainer.model.result import Outcome
from node_drainer.model.wire import Json
from node_drainer.settings import InvalidInput, group_name, not_our_group

from . import follow, plan_view, views
from .connection import Connection
from .errors import Exit, Failure
from .terminal import Terminal

# With all of the group kept healthy, a refresh launches first. It replaces a tenth at a time.
PREFERENCES = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110}
ENDED = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
STOPPERS = (Outcome.TIMED_OUT, Outcome.REJECTED, Outcome.NOT_RECOVERED)
CLEAN = (Outcome.DRAINED, Outcome.ADMITTED)
POLL_SECONDS = 2
# A rollout takes hours, and one failed call should not leave it unwatched.
PATIENCE_SECONDS = 120


class Roll:
    def __init__(self, connection: Connection, terminal: Terminal, group: str) -> None:
        try:
            self._group = group_name(group)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        if not connection.groups.covers(self._group):
            ours = connection.installation.auto_scaling_groups or list(connection.groups.describe())
            raise InvalidInput(not_our_group(self._group, ours))
        self._connection, self._terminal = connection, terminal

    def _scaling(self, operation: str, **arguments: Any) -> Any:
        return getattr(self._connection.aws["autoscaling"], operation)(AutoScalingGroupName=self._group, **arguments)

    def _refresh(self, refresh_id: str | None = None) -> Json | None:
        """The one named, or the latest."""
        named = {"InstanceRefreshIds": [refresh_id]} if refresh_id else {"MaxRecords": 1}
        return next(iter(self._scaling("describe_instance_refreshes", **named)["InstanceRefreshes"]), None)

    def _members(self) -> list[groups.Instance]:
        return self._connection.groups.members(self._group).get(self._group, [])

    def _say(self, message: str) -> None:
        self._terminal.print(views.text(message))

    def run(self, yes: bool) -> Json:
        refresh = self._refresh()
        attach = refresh if refresh and refresh["Status"] not in ENDED else None
        if attach:
            self._say(f"Attached to instance refresh {attach['InstanceRefreshId']}.")
        else:
            self._preflight(yes)
        began = attach["StartTime"].timestamp() if attach and "StartTime" in attach else time.time()
        # A pipeline that is cancelled sends SIGTERM, and the taints should go then too.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self._connection.command(
                "outgoing", group=self._group, instance_ids=self._outgoing(began if attach else None)
            )
            refresh = attach or self._scaling("start_instance_refresh", Preferences=PREFERENCES)
            return self._follow(refresh["InstanceRefreshId"], began)
        except KeyboardInterrupt:
            self._say("Detached. A refresh that has started goes on unwatched; run this again to attach.")
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)
            self._remove_taints()

    def _preflight(self, yes: bool) -> None:
        checked = self._connection.command("check")
        failed = [each for each in checked["checks"] if not each["ok"]]
        others = [
            each for each in failed if each["name"].startswith("group ") and each["name"] != f"group {self._group}"
        ]
        for each in others:
            self._say(f"Warning: {each['message']}")
        if failed != others:
            self._terminal.print(views.checks(checked))
            raise Failure("The check failed, so nothing was changed.", Exit.PROBLEM)
        planned = self._connection.command("plan", group=self._group)
        self._terminal.print(plan_view.plan(planned))
        if not planned["ok"]:
            raise Failure("The plan has blockers, so nothing was changed.", Exit.PROBLEM)
        self._terminal.confirm(f"Replace all {len(planned['results'])} nodes of {self._group}?", yes)

    def _outgoing(self, refresh_began: float | None) -> list[str]:
        ids, old = [each.id for each in self._members() if each.state == "InService"], []
        if refresh_began is None:
            return ids
        for start in range(0, len(ids), 200):
            found = self._connection.aws["ec2"].describe_instances(InstanceIds=ids[start : start + 200])
            described = (each for reservation in found["Reservations"] for each in reservation["Instances"])
            old += [each["InstanceId"] for each in described if each["LaunchTime"].timestamp() < int(refresh_began)]
        return old

    def _look(self, refresh_id: str, began: float) -> tuple[Json, bool, list[Json], list[Json]]:
        """In this order, an action that ends between two reads is seen in the later one."""
        refresh = self._refresh(refresh_id) or {"Status": "Failed", "StatusReason": "It no longer exists."}
        # A refresh may be over while its last instances still drain.
        settled = refresh["Status"] in ENDED and not any(each.state == "Terminating:Wait" for each in self._members())
        under_way = [each for each in follow.under_way(self._connection)["results"] if each["group"] == self._group]
        # Events give whole seconds.
        recent = takewhile(lambda record: record.started >= int(began), self._connection.table.history())
        finished = [views.entry(each, time.time()) for each in recent if each.group == self._group]
        settled &= not any(each["cause"] == "termination" for each in under_way)
        return refresh, settled, under_way, [each for each in reversed(finished) if each["cause"] != "manual"]

    def _follow(self, refresh_id: str, began: float) -> Json:
        stopper = None
        with self._terminal.live() as update:
            while True:
                refresh, settled, under_way, finished = persist(
                    Clock(), PATIENCE_SECONDS, (TableError, *AWS_ERRORS), lambda: self._look(refresh_id, began)
                )
                if not stopper and (
                    stopper := next((each for each in finished if views.outcome(each) in STOPPERS), None)
                ):
                    persist(Clock(), PATIENCE_SECONDS, AWS_ERRORS, self._cancel)
                    continue
                if settled:
                    break
                line = f"Instance refresh: {refresh['Status']}, {refresh.get('PercentageComplete', 0)}% done."
                answer = {"results": under_way}
                update(Group(views.text(line), views.status(answer, time.time())), (line, follow.changes(answer)))
                time.sleep(POLL_SECONDS)
        status = refresh["Status"]
        message = f"The instance refresh of {self._group} is {status}. {refresh.get('StatusReason', '')}".strip()
        unclean = [each for each in finished if views.outcome(each) not in CLEAN]
        if first := stopper or next(iter(unclean), None):
            message += f" {first['node'] or first['instance_id']} ended as {views.outcome(first)}."
        ok = status == "Successful" and not unclean
        return {"ok": ok, "message": message, "refresh_id": refresh_id, "status": status, "results": finished}

    def _cancel(self) -> None:
        try:
            self._scaling("cancel_instance_refresh")
        except AWS_ERRORS as error:
            if error_code(error) != "ActiveInstanceRefreshNotFound":
                raise

    def _remove_taints(self) -> None:
        try:
            self._connection.command("outgoing", group=self._group, instance_ids=[])
        except (Failure, *AWS_ERRORS) as error:
            self._say(f"Taints may be left ({error}). To remove them: kubectl taint nodes --all node-drainer/outgoing-")
