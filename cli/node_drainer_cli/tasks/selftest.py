"""`node-drainer selftest`: replace one node, and say which steps were seen. It only reads what the function stores."""

import json
import re
import time
from typing import NamedTuple

from node_drainer import __version__, group_settings
from node_drainer.aws import groups, refreshes
from node_drainer.aws.coverage import managed_node_group, tags_of
from node_drainer.model.record import Record
from node_drainer.model.wire import Json

from ..connection import Connection
from ..errors import Exit, Failure
from ..selftest_steps import Sighting, Steps
from ..terminal.layout import text
from ..terminal.output import Terminal
from ..views import drains, plans, selftests
from .patience import patiently

POLL_SECONDS = 1
# Auto Scaling's quota is shared by the whole account.
DESCRIBE_SECONDS = 3
# Each costs a plan of its own.
MOST_CANDIDATES = 5


class Candidate(NamedTuple):
    instance_id: str
    node: str
    # As namespace/name, the pods that a drain would move.
    pods: list[str]


def _refusal(why: str) -> Failure:
    return Failure(f"{why} Nothing was changed.", Exit.PROBLEM)


class SelfTest:
    def __init__(self, connection: Connection, terminal: Terminal, group: str) -> None:
        self._connection = connection
        self._terminal = terminal
        self._name = connection.our_group(group)
        self._described_at = float("-inf")
        self._described: Json = {}

    def run(self, yes: bool) -> Json:
        connection, terminal = self._connection, self._terminal
        self._check()
        chosen = self._choose()
        terminal.print(text(f"This replaces node {chosen.node} ({chosen.instance_id}) of {self._name}.", "bold"))
        terminal.print(text(f"These pods move: {', '.join(chosen.pods)}."))
        terminal.confirm(f"Replace {chosen.node} in {connection.where}? That cannot be undone.", yes)
        self._described_at = float("-inf")
        before = self._group()
        terminal.if_interrupted = f"The drain finishes by itself. {terminal.command('status')} shows it."
        steps = Steps(
            group_settings.for_group(connection.installation, tags_of(before)), before, *chosen, began=time.time()
        )
        groups.replace_instance(connection.aws, chosen.instance_id)
        self._described_at = float("-inf")
        cause = patiently(lambda: self._cause_of(chosen.instance_id))
        while not steps.is_over:
            for step in steps.news(patiently(lambda: self._read(chosen.instance_id, steps.began))):
                terminal.print(selftests.step(terminal.all_addressed(step)))
            time.sleep(0 if steps.is_over else POLL_SECONDS)
        answer = {"version": __version__, "group": self._name, "node": chosen.node, **steps.report(cause)}
        return self._without_account_ids(answer)

    def _group(self) -> Json:
        if time.monotonic() >= self._described_at + DESCRIBE_SECONDS:
            found = next(groups.describe(self._connection.aws, [self._name]), None)
            if found is None:
                raise Failure(f"There is no group {self._name}.", Exit.PROBLEM)
            self._described, self._described_at = found, time.monotonic()
        return self._described

    def _check(self) -> None:
        connection, name = self._connection, self._name
        if managed_node_group(self._group()):
            raise _refusal(f"EKS drains the nodes of {name} itself, so this would show little. Choose another group.")
        rollout = connection.stored.rollout(name)
        is_draining = any(each.group == name for each in connection.stored.open_records())
        freeze = connection.stored.freeze()
        is_paused = (rollout and rollout.present.paused) or (freeze and freeze.covers(name, time.time()))
        if is_draining or is_paused or refreshes.active(connection.aws, name):
            raise _refusal(f"{name} is paused, or its nodes are being replaced. `node-drainer status` shows that.")
        if failed := [each["message"] for each in connection.command("check")["checks"] if not each["ok"]]:
            raise _refusal(f"`node-drainer check` fails: {' '.join(failed)}")
        self._terminal.print(text("The check has passed."))

    def _choose(self) -> Candidate:
        """The node with the fewest pods that nothing blocks. An empty one would show too little."""

        def leaving(node: Json) -> int:
            return sum(count for state, count in node["counts"].items() if state != "left")

        connection = self._connection
        planned = connection.command("plan", group=self._name, replaced_first=True)
        free = {each["InstanceId"] for each in self._group()["Instances"] if not each.get("ProtectedFromScaleIn")}
        nodes = sorted(
            (each for each in planned["results"] if leaving(each) and each["instance_id"] in free), key=leaving
        )
        if not nodes:
            raise _refusal(f"No unprotected node of {self._name} has a pod to move. Run a Deployment there first.")
        for node in nodes[:MOST_CANDIDATES]:
            own = connection.command("plan", instance_id=node["instance_id"], replaced_first=True)
            if own["ok"]:
                pods = [drains.pod_name(pod) for pod in own["pods"] if pod["state"] != "left"]
                return Candidate(node["instance_id"], node["node"], pods)
        self._terminal.print(plans.plan(self._terminal.all_addressed(planned)))
        raise _refusal("Something would block the drain of each node that we tried.")

    def _cause_of(self, instance_id: str) -> str | None:
        """What the group's activity says of the termination, if one names the instance."""
        activities = groups.under_way(self._connection.aws, self._name)
        return next((each.get("Cause", "") for each in activities if instance_id in each.get("Description", "")), None)

    def _read(self, instance_id: str, began: float) -> Sighting:
        stored = self._connection.stored
        record = stored.record(instance_id) or self._finished(instance_id, began)
        rollout = stored.rollout(self._name)
        return Sighting(time.time(), self._group(), record, rollout.present.paused if rollout else "")

    def _finished(self, instance_id: str, began: float) -> Record | None:
        # This computer's clock may be ahead of AWS's.
        recent = self._connection.stored.history(began - 600)
        return next((each for each in recent if (each.instance_id, each.cause) == (instance_id, "termination")), None)

    def _without_account_ids(self, answer: Json) -> Json:
        ours = self._connection.installation.role_arn.split(":")[4]
        return dict(json.loads(re.sub(rf"{ours}|(?<=:)\d{{12}}(?=:)", "ACCOUNT", json.dumps(answer))))
