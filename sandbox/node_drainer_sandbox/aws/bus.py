"""EventBridge's default bus: rules and schedules that invoke functions, or publish to a topic."""

import json
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError
from moto.events.models import EventPattern

from ..clock import SandboxClock
from ..cluster.kube import Json
from ..cluster.kubelet import timestamp
from ..processes import Timers
from .functions import Functions
from .iam import ACCOUNT, REGION, AwsError, arn


@dataclass
class _Rule:
    arn: str
    properties: Json
    period: int
    due: float


class Bus:
    def __init__(self, clock: SandboxClock, functions: Functions, timers: Timers, client: Callable[[str], Any]) -> None:
        self._clock, self._functions, self._client = clock, functions, client
        self.rules: dict[str, _Rule] = {}
        self.events: list[Json] = []
        # Tests turn this off, to hand events to the function themselves.
        self.delivering = True
        timers.every(0.1, self._tick)

    def deploy_rule(self, name: str, properties: Json) -> str:
        period = 0
        if schedule := properties.get("ScheduleExpression"):
            if not (rate := re.fullmatch(r"rate\((\d+) minutes?\)", schedule)):
                raise AwsError("NotImplemented", f"the sandbox does not model {schedule}")
            period = int(rate[1]) * 60
        self.rules[name] = rule = _Rule(arn("events", f"rule/{name}"), properties, period, self._clock.now() + period)
        return rule.arn

    def put_rule(self, Name: str, EventPattern: str, State: str = "ENABLED", Description: str = "") -> Json:
        try:
            pattern = dict(json.loads(EventPattern))
        except (TypeError, ValueError):
            raise AwsError(
                "InvalidEventPatternException", "Event pattern is not valid. It must be a JSON object"
            ) from None
        targets = self.rules[Name].properties["Targets"] if Name in self.rules else []
        return {"RuleArn": self.deploy_rule(Name, {"EventPattern": pattern, "State": State, "Targets": targets})}

    def _targets(self, rule: str) -> list[Json]:
        if rule not in self.rules:
            raise AwsError("ResourceNotFoundException", f"Rule {rule} does not exist on EventBus default.")
        targets: list[Json] = self.rules[rule].properties["Targets"]
        return targets

    def put_targets(self, Rule: str, Targets: Sequence[Json]) -> Json:
        if not all(each["Arn"].split(":")[2:3] in (["sns"], ["lambda"]) for each in Targets):
            raise AwsError("NotImplemented", "the sandbox models only topics and functions as targets")
        self.remove_targets(Rule, [each["Id"] for each in Targets])
        self._targets(Rule).extend(Targets)
        return {"FailedEntryCount": 0, "FailedEntries": []}

    def remove_targets(self, Rule: str, Ids: Sequence[str]) -> Json:
        self._targets(Rule)[:] = [each for each in self._targets(Rule) if each["Id"] not in Ids]
        return {"FailedEntryCount": 0, "FailedEntries": []}

    def delete_rule(self, Name: str) -> Json:
        if Name in self.rules and self._targets(Name):
            raise AwsError("ValidationException", "Rule can't be deleted since it has targets.")
        self.rules.pop(Name, None)
        return {}

    def publish(self, event: Json) -> None:
        envelope = {"version": "0", "id": str(uuid.uuid4()), "account": ACCOUNT, "region": REGION}
        event = envelope | {"time": timestamp(self._clock.now())} | event
        self.events.append(event)
        for rule in list(self.rules.values()):
            pattern = rule.properties.get("EventPattern")
            if pattern and EventPattern.load(json.dumps(pattern)).matches_event(event):
                self._fire(rule, event)

    def put_events(self, Entries: Sequence[Json]) -> Json:
        for entry in Entries:
            if not {"Source", "DetailType", "Detail"} <= set(entry):
                raise AwsError("ValidationException", "Source, DetailType and Detail are required")
            if entry["Source"].startswith("aws.") or len(entry["Detail"]) > 256 * 1024:
                raise AwsError("ValidationException", "The entry has a reserved source, or is too large")
            detail = json.loads(entry["Detail"])
            self.publish({"source": entry["Source"], "detail-type": entry["DetailType"], "detail": detail})
        return {
            "FailedEntryCount": 0,
            "Entries": [{"EventId": each["id"]} for each in self.events[-len(Entries) :]],
        }

    def _tick(self) -> None:
        for rule in list(self.rules.values()):
            if rule.period and self._clock.now() >= rule.due:
                rule.due = self._clock.now() + rule.period
                self._fire(rule, {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}})

    def _fire(self, rule: _Rule, event: Json) -> None:
        for target in rule.properties["Targets"] if self.delivering and rule.properties["State"] == "ENABLED" else ():
            function = self._functions.functions.get(target["Arn"].rpartition(":")[2])
            if ":sns:" in target["Arn"]:
                self._notify(target["Arn"], _input(target, event))
            elif function and rule.arn in function.sources:
                self._functions.invoke_later(function.name, _input(target, event).encode())

    def _notify(self, topic: str, message: str) -> None:
        """As on AWS, a topic that does not let EventBridge in gets nothing, and the publisher hears of no error."""
        sns = self._client("sns")
        with suppress(ClientError):
            if "events.amazonaws.com" in sns.get_topic_attributes(TopicArn=topic)["Attributes"]["Policy"]:
                sns.publish(TopicArn=topic, Message=message)


def _input(target: Json, event: Json) -> str:
    """A transformer puts values in as they are, with no escaping."""
    if "InputTransformer" not in target:
        return str(target.get("Input", json.dumps(event)))
    filled: str = target["InputTransformer"]["InputTemplate"]
    for name, path in target["InputTransformer"].get("InputPathsMap", {}).items():
        value: Any = event
        for key in path.split(".")[1:]:
            value = value.get(key, "") if isinstance(value, dict) else ""
        filled = filled.replace(f"<{name}>", str(value))
    return filled
