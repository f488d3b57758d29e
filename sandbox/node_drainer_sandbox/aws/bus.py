"""EventBridge's default bus: rules and schedules that invoke functions."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from moto.events.models import EventPattern

from ..clock import Clock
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
    def __init__(self, clock: Clock, functions: Functions, timers: Timers) -> None:
        self._clock, self._functions = clock, functions
        self.rules: dict[str, _Rule] = {}
        self.events: list[Json] = []
        # Tests turn this off, to hand events to the function themselves.
        self.delivering = True
        timers.every(0.05, self._tick)

    def put_rule(self, name: str, properties: Json) -> str:
        period = 0
        if schedule := properties.get("ScheduleExpression"):
            if not (rate := re.fullmatch(r"rate\((\d+) minutes?\)", schedule)):
                raise AwsError("NotImplemented", f"the sandbox does not model {schedule}")
            period = int(rate[1]) * 60
        self.rules[name] = rule = _Rule(arn("events", f"rule/{name}"), properties, period, self._clock.now() + period)
        return rule.arn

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
        for target in rule.properties["Targets"] if self.delivering else ():
            function = self._functions.functions.get(target["Arn"].rpartition(":")[2])
            if function and rule.arn in function.sources and rule.properties["State"] == "ENABLED":
                self._functions.invoke_later(function.name, target.get("Input", json.dumps(event)).encode())
