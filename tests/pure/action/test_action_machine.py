"""One instance's actions, under any order of events, commands, sweeps, kills and table faults.

The real code starts, leases, runs, tends and finishes them. Only AWS and the work on the node are stand-ins.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace
from unittest import mock

import pytest
from botocore.exceptions import ClientError
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from node_drainer.action import lease, rules
from node_drainer.action.run import Step, Wiring
from node_drainer.commands import manual
from node_drainer.handler import handle
from node_drainer.model.clock import Clock, to_text
from node_drainer.model.node import Node
from node_drainer.outside import announce
from node_drainer.settings import Installation

ID = "i-0123456789abcdef0"
TOKEN = "0" * 36
TIMEOUT = 600
SETTINGS = {
    "cluster_name": "c",
    "auto_scaling_groups": "g",
    "name": "hook",
    "role_arn": "r",
    "table": "t",
    "version": "any",
}


class KilledAtCall(BaseException):
    pass


def refusal(code):
    return ClientError({"Error": {"Code": code}}, "call")


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class StillClock(Clock):
    time = 1_800_000_000.0

    def now(self):
        return self.time

    def wait(self, seconds, wake=None):
        self.time += max(seconds, 0)


class Cloud:
    """One instance, its hook and the table. The function can be killed at any call, and the table can fail."""

    region = "eu-west-1"

    def __init__(self, clock):
        self.clock = clock
        self.items = {}
        self.events, self.sent = [], []
        self.deadline = float("inf")
        self.opened = self.ended = self.ended_by = None
        self.calls_to_live = self.calls_to_outage = float("inf")
        self.outage_ends = 0
        self.outage_seconds = 0
        # For each time that we completed the hook, whether its outcome was stored by then.
        self.completions = []
        self.empty = self.asked = False

    def call(self, service, operation, **arguments):
        self.calls_to_live -= 1
        self.calls_to_outage -= 1
        if self.calls_to_live < 0:
            raise KilledAtCall
        if self.calls_to_outage == -1:
            self.outage_ends = self.clock.now() + self.outage_seconds
        if service == "dynamodb" and self.clock.now() < self.outage_ends:
            raise refusal("ServiceUnavailable")
        return getattr(self, operation)(**arguments) or {}

    def each(self, service, operation, key, **arguments):
        yield from self.call(service, operation, **arguments).get(key, ())

    @property
    def waiting(self):
        return self.opened is not None and self.ended is None

    def records(self, partition):
        return [json.loads(item["data"]["S"]) for (pk, _), item in self.items.items() if pk == partition]

    def _check(self, key, ConditionExpression, ExpressionAttributeNames=None, ExpressionAttributeValues=None, **_):
        key = key["pk"]["S"], key["sk"]["S"]
        stored = self.items.get(key)
        if ExpressionAttributeNames is None:
            holds = stored is None
        else:
            holds = stored and stored[ExpressionAttributeNames["#name"]] == ExpressionAttributeValues[":value"]
        if not holds:
            raise refusal("ConditionalCheckFailedException")
        return key

    def put_item(self, Item, **condition):
        self.items[self._check(Item, **condition)] = Item
        if Item["pk"] == {"S": "open"}:
            deadline = json.loads(Item["data"]["S"])["deadline"]
            assert deadline <= self.deadline, "a deadline moved later"
            self.deadline = deadline

    def delete_item(self, Key, **condition):
        del self.items[self._check(Key, **condition)]
        self.deadline = float("inf")

    def get_item(self, Key, **_):
        item = self.items.get((Key["pk"]["S"], Key["sk"]["S"]))
        return {"Item": item} if item else {}

    def query(self, ExpressionAttributeValues, **_):
        return {"Items": [item for item in self.items.values() if item["pk"] == ExpressionAttributeValues[":pk"]]}

    def record_lifecycle_action_heartbeat(self, **_):
        if not self.waiting:
            raise refusal("ValidationError")

    def complete_lifecycle_action(self, **_):
        self.record_lifecycle_action_heartbeat()
        self.ended, self.ended_by = self.clock.now(), "us"
        stored = any(record["hooked"] and record["outcome"] != "in-progress" for record in self.records("open"))
        self.completions.append(stored)
        self.events_before = len(self.events)

    def _members(self):
        state = "Terminating:Wait" if self.waiting else "InService"
        return [] if self.ended else [{"InstanceId": ID, "AutoScalingGroupName": "g", "LifecycleState": state}]

    def describe_auto_scaling_instances(self, **_):
        return {"AutoScalingInstances": self._members()}

    def describe_auto_scaling_groups(self, **_):
        return {"AutoScalingGroups": [{"AutoScalingGroupName": "g", "Instances": self._members()}]}

    def describe_scaling_activities(self, **_):
        if self.opened is None:
            return {"Activities": []}
        end = {"EndTime": moment(self.ended)} if self.ended else {}
        return {"Activities": [{"Description": ID, "StartTime": moment(self.opened)} | end]}

    def put_events(self, Entries):
        self.events.append(json.loads(Entries[0]["Detail"]))
        return {"Entries": [{}]}

    def invoke(self, Payload, **_):
        self.sent.append(json.loads(Payload))


class ScriptedWork:
    """A drain that is done when the node is empty, and in whose first step something else may happen."""

    def __init__(self, machine, lease):
        self.machine, self.record = machine, lease.record

    def step(self):
        self.machine.meanwhile()
        self.record.empty = self.machine.cloud.empty
        return Step(self.conclude() if self.record.empty else None, stalled=True, pause=30)

    def conclude(self):
        return rules.conclusion(self.record)

    def report(self, answer):
        return answer

    def close(self):
        pass


NEWS = ("hook", "spot", "drain", "uncordon", "complete", "sweep", "resume")
calls = st.sampled_from([float("inf")] * 8 + list(range(12)))


class Actions(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = StillClock()
        self.cloud = cloud = Cloud(self.clock)
        installation = Installation.model_validate(SETTINGS | {"drain_timeout": f"{TIMEOUT}s"})
        self.wiring = Wiring(installation, cloud, self.clock)
        self.wiring.works = dict.fromkeys(("termination", "spot", "manual"), lambda _, held: ScriptedWork(self, held))
        self.wiring.periodic_tasks = []
        self.noticed = self.interruption = None

    def event(self, news):
        if news == "hook" and self.cloud.opened:
            detail = {"AutoScalingGroupName": "g", "LifecycleHookName": "hook", "EC2InstanceId": ID}
            envelope = {"detail-type": "EC2 Instance-terminate Lifecycle Action", "time": to_text(self.cloud.opened)}
            return envelope | {"detail": detail | {"LifecycleActionToken": TOKEN}}
        if news == "spot":
            self.noticed = self.noticed or self.clock.now() // 1
            envelope = {"detail-type": "EC2 Spot Instance Interruption Warning", "time": to_text(self.noticed)}
            return envelope | {"detail": {"instance-id": ID}}
        if news == "resume":
            return {"command": "resume", "instance_id": ID, "group": "g"}
        if news in ("drain", "uncordon", "complete"):
            self.cloud.asked |= news == "complete" and self.cloud.waiting
            return {"command": news, "instance_id": ID}
        return {"command": "sweep"}

    def invoke(self, event, seconds=900):
        context = SimpleNamespace(
            get_remaining_time_in_millis=lambda: seconds * 1000, aws_request_id="", function_name="f"
        )
        handle(event, context, self.wiring)

    def meanwhile(self):
        news, self.interruption = self.interruption, None
        if news:
            self.invoke(self.event(news), seconds=60)

    @rule(random=st.integers(0, 2**32).map(Random))
    def hear_several(self, random):
        """Most faults take three or four events to show, so they come in runs."""
        for _ in range(4):
            self.clock.time += random.choice([0, 1, 10, 20])
            if self.cloud.opened is None and random.random() < 0.3:
                self.the_hook_opens()
            during = random.choice(NEWS) if random.random() < 0.3 else None
            killed_after = random.randrange(12) if random.random() < 0.3 else float("inf")
            self.hear(random.choice((*NEWS, "hook", "hook", "spot")), during, killed_after)

    @rule(news=st.sampled_from(NEWS), during=st.none() | st.sampled_from(NEWS), killed_after=calls)
    def hear(self, news, during, killed_after):
        before = self.cloud.records("open")
        self.interruption, self.cloud.calls_to_live = during, killed_after
        with suppress(KilledAtCall):
            self.invoke(self.event(news), seconds=61)
        self.interruption, self.cloud.calls_to_live = None, float("inf")
        # Nor may a deadline move by one record taking the place of another.
        for old in [each for each in before if each["cause"] != "manual" and each["outcome"] == "in-progress"]:
            if self.cloud.opened and self.cloud.opened <= old["deadline"] and self.clock.now() < old["deadline"]:
                same = [each for each in self.cloud.records("open") if not self.cloud.empty]
                assert all(each["deadline"] <= old["deadline"] for each in same), "a deadline moved later"

    @precondition(lambda self: self.cloud.opened is None)
    @rule()
    def the_hook_opens(self):
        self.clock.time = self.clock.time // 1 + 1
        self.cloud.opened = self.clock.now()

    @precondition(lambda self: self.cloud.waiting)
    @rule(chance=st.integers(0, 3))
    def someone_else_may_complete_it(self, chance):
        if chance == 3:
            self.cloud.ended, self.cloud.ended_by = self.clock.now(), "someone else"

    @rule()
    def the_pods_leave(self):
        self.cloud.empty = True

    @rule(seconds=st.sampled_from([1, 20, 45, 130, TIMEOUT]))
    def time_passes(self, seconds):
        self.clock.time += seconds

    @rule(after=st.integers(0, 10), seconds=st.sampled_from([1, 40, 200]))
    def the_table_fails(self, after, seconds):
        self.cloud.calls_to_outage, self.cloud.outage_seconds = after, seconds

    @invariant()
    def no_instance_is_released_early(self):
        cloud = self.cloud
        if cloud.ended_by == "us" and not (cloud.empty or cloud.asked):
            assert cloud.ended >= min(cloud.opened + TIMEOUT, (self.noticed or float("inf")) + 120)

    @invariant()
    def no_outcome_is_claimed_that_did_not_happen(self):
        for told in self.cloud.events + self.cloud.records("done"):
            assert told["outcome"] != "drained" or self.cloud.empty
            assert told["outcome"] != "released" or self.cloud.asked

    def teardown(self):
        """With the faults over, sweeps alone must bring every action to its one end."""
        cloud = self.cloud
        had_outage = cloud.outage_ends > 0
        cloud.calls_to_live = cloud.calls_to_outage = float("inf")
        cloud.outage_ends = 0
        for _ in range(TIMEOUT // 60 + 2):
            self.clock.time += 60
            cloud.sent = []
            self.invoke({"command": "sweep"})
            for event in cloud.sent:
                self.invoke(event, seconds=60)
        assert (cloud.records("open"), cloud.waiting) == ([], False)
        self.no_instance_is_released_early()
        self.no_outcome_is_claimed_that_did_not_happen()
        hooked = [record for record in cloud.records("done") if record["hooked"]]
        assert len(hooked) <= 1
        # An outcome that the table never took can only be told by the invocation that reached it.
        if cloud.completions == [True] or (cloud.completions and not had_outage):
            [record] = hooked
            told = [
                each for each in cloud.events[cloud.events_before :] if each["deadline"] == to_text(record["deadline"])
            ]
            assert record["outcome"] in ("drained", "timed-out", "released")
            assert {each["outcome"] for each in told if each["cause"] == record["cause"]} == {record["outcome"]}


@pytest.fixture(autouse=True)
def no_cluster_and_no_noise():
    with (
        mock.patch.object(manual.targets, "node", return_value=Node("n")),
        mock.patch.object(manual.nodes, "fence", lambda _, node: node),
        mock.patch("node_drainer.commands.plan.preview.no_action", return_value={}),
        mock.patch.object(lease, "TICK_SECONDS", 60),
        mock.patch("node_drainer.sweep.run.metrics"),
        mock.patch.object(announce, "metrics"),
        mock.patch.multiple(announce.log, info=lambda *_, **__: None, warning=lambda *_, **__: None),
    ):
        yield


Actions.TestCase.settings = settings(max_examples=300, stateful_step_count=12)
TestActions = Actions.TestCase
