"""Instance refresh, in the form that launches before it terminates.

AWS does not say whether a refresh waits for a termination hook before its next batch. This one does not,
which is the harder case for a drainer.
"""

import math
import uuid
from dataclasses import dataclass, field

from ..cluster.kube import Json
from ..processes import Timers
from .fleet import Fleet, Instance
from .iam import AwsError


@dataclass
class Refresh:
    group: str
    started: float
    batch: int
    total: int
    old: list[Instance]
    launching: list[Instance] = field(default_factory=list)
    status: str = "Pending"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class Refreshes:
    def __init__(self, fleet: Fleet, timers: Timers) -> None:
        self._fleet = fleet
        self.all: list[Refresh] = []
        timers.every(0.1, self._tick)

    def _active(self) -> list[Refresh]:
        return [each for each in self.all if each.status in ("Pending", "InProgress", "Cancelling")]

    def start(self, group: str, preferences: Json) -> Refresh:
        if preferences.get("MinHealthyPercentage") != 100:
            raise AwsError("NotImplemented", "the sandbox models only a refresh that launches first")
        if any(each.group == group for each in self._active()):
            raise AwsError("InstanceRefreshInProgress", "An Instance Refresh is already in progress")
        old = self._fleet.members(self._fleet.group(group).name, "InService")
        batch = max(math.ceil(len(old) * (preferences.get("MaxHealthyPercentage", 100) - 100) / 100), 1)
        self.all.append(Refresh(group, self._fleet.clock.now(), batch, len(old), old))
        return self.all[-1]

    def cancel(self, group: str) -> Refresh:
        if not (active := [each for each in self._active() if each.group == group]):
            raise AwsError("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh found")
        active[0].status = "Cancelling"
        return active[0]

    def _tick(self) -> None:
        with self._fleet.lock:
            for refresh in self._active():
                self._advance(refresh)

    def _advance(self, refresh: Refresh) -> None:
        if refresh.status == "Cancelling":
            refresh.status = "Cancelled"
            return
        refresh.old = [each for each in refresh.old if each.state == "InService"]
        for new in [each for each in refresh.launching if each.state != "Pending:Wait"]:
            refresh.launching.remove(new)
            if new.state == "InService" and refresh.old:
                self._fleet.terminate(refresh.old.pop(0), replace=True)
        while len(refresh.launching) < min(refresh.batch, len(refresh.old)):
            # Each new instance goes to the zone of the one that it will replace.
            zone = refresh.old[len(refresh.launching)].machine.zone
            refresh.launching.append(self._fleet.launch(refresh.group, surge=True, zone=zone))
        refresh.status = "InProgress" if refresh.old else "Successful"
