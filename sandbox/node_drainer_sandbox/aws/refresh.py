"""Instance refresh. It goes by the group's health checks and its warm-up, which know nothing of Kubernetes.

AWS does not say whether a refresh waits for a termination hook before its next batch, so this models both. It
does say that a refresh ends only once its last instances have gone. `ends_early` is harder on a drainer than that.
"""

import math
import uuid
from dataclasses import dataclass, field

from ..cluster.kube import Json
from ..processes import Timers
from .fleet import Fleet
from .groups import AutoScalingGroup, Ec2Instance
from .iam import AwsError

ACTIVE = ("Pending", "InProgress", "Cancelling", "RollbackInProgress")
STUCK_SECONDS = 3600
DEFAULTS = {
    "MinHealthyPercentage": 90,
    "MaxHealthyPercentage": 100,
    "InstanceWarmup": None,
    "CheckpointPercentages": (),
    "CheckpointDelay": 3600,
    "SkipMatching": False,
    "ScaleInProtectedInstances": "Wait",
    "StandbyInstances": "Wait",
}


@dataclass
class InstanceRefresh:
    group: AutoScalingGroup
    started: float
    preferences: Json
    # The launch template that it was given in place of the group's, and the image that it rolls to.
    desired: Json | None
    image: str
    old: list[Ec2Instance] = field(default_factory=list)
    total: int = 0
    # Launched and not yet warm, each with when it came into service.
    warming: dict[str, float | None] = field(default_factory=dict)
    checkpoints: list[int] = field(default_factory=list)
    paused_until: float = 0
    stuck_since: float | None = None
    status: str = "Pending"
    reason: str = ""
    # It stays Cancelling while an instance is on its way in or out.
    cancels_gently: bool = True
    id: str = field(default_factory=lambda: str(uuid.uuid4()))

    @property
    def launches_first(self) -> bool:
        return bool(self.preferences["MinHealthyPercentage"] == 100)

    @property
    def batch(self) -> int:
        spread = self.preferences["MaxHealthyPercentage"] - self.preferences["MinHealthyPercentage"]
        return max(math.ceil(self.group.desired * int(spread) / 100), 1)

    @property
    def done(self) -> int:
        return self.total - len(self.old) - (0 if self.launches_first else len(self.warming))


class Refreshes:
    def __init__(self, fleet: Fleet, timers: Timers) -> None:
        self._fleet = fleet
        self.all: list[InstanceRefresh] = []
        self.waits_for_hooks = self.ends_early = False
        self.takes_a_second_cancellation = True
        timers.every(0.1, self._tick)

    def _active(self, name: str) -> InstanceRefresh:
        if found := [each for each in self.all if each.group.name == name and each.status in ACTIVE]:
            return found[0]
        raise AwsError("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh found")

    def start(self, name: str, preferences: Json, desired: Json | None = None) -> InstanceRefresh:
        if unknown := sorted(preferences.keys() - DEFAULTS.keys()):
            raise AwsError("NotImplemented", f"the sandbox does not model the preference {', '.join(unknown)}")
        with self._fleet.lock:
            group = self._fleet.group(name)
            if any(each.group is group and each.status in ACTIVE for each in self.all):
                raise AwsError("InstanceRefreshInProgress", "An Instance Refresh is already in progress")
            chosen: Json = DEFAULTS | preferences
            if (desired or chosen["SkipMatching"]) and any("InstanceRequirements" in each for each in group.overrides):
                raise AwsError("ValidationError", "A group with InstanceRequirements cannot skip matching instances")
            if not 100 <= chosen["MaxHealthyPercentage"] <= chosen["MinHealthyPercentage"] + 100:
                raise AwsError("ValidationError", "MaxHealthyPercentage must be within 100 of MinHealthyPercentage")
            if chosen["InstanceWarmup"] is None:
                grace = group.inert.get("HealthCheckGracePeriod", 0)
                chosen["InstanceWarmup"] = group.inert.get("DefaultInstanceWarmup", grace)
            image = group.image_of(desired["LaunchTemplate"]["Version"]) if desired else group.image
            refresh = InstanceRefresh(group, self._fleet.clock.now(), chosen, desired, image)
            refresh.checkpoints = list(chosen["CheckpointPercentages"])
            self._choose(refresh, chosen["SkipMatching"])
            self.all.append(refresh)
        detail = {"InstanceRefreshId": refresh.id, "AutoScalingGroupName": name}
        kind = "EC2 Auto Scaling Instance Refresh Started"
        self._fleet.publish({"source": "aws.autoscaling", "detail-type": kind, "detail": detail})
        return refresh

    def _choose(self, refresh: InstanceRefresh, skip_matching: bool) -> None:
        refresh.old = [
            each
            for each in self._fleet.members(refresh.group.name, "InService", "Standby")
            if not (skip_matching and each.machine.image == refresh.image) and _handling(refresh, each) != "Ignore"
        ]
        refresh.total = len(refresh.old)

    def cancel(self, name: str, waits: bool = True) -> InstanceRefresh:
        """A rollback is cancelled too. Terminations that have begun go on."""
        with self._fleet.lock:
            refresh = self._active(name)
            if refresh.status == "Cancelling" and not self.takes_a_second_cancellation:
                raise AwsError("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh found")
            refresh.status, refresh.reason = "Cancelling", "Cancelled due to user request."
            refresh.cancels_gently = waits
            return refresh

    def roll_back(self, name: str) -> InstanceRefresh:
        with self._fleet.lock:
            refresh = self._active(name)
            if not refresh.desired:
                raise AwsError("IrreversibleInstanceRefresh", "The refresh has no desired configuration")
            refresh.status, refresh.image = "RollbackInProgress", refresh.group.image
            refresh.warming, refresh.checkpoints, refresh.paused_until = {}, [], 0
            self._choose(refresh, skip_matching=True)
            return refresh

    def _tick(self) -> None:
        with self._fleet.lock:
            for refresh in self.all:
                if refresh.status == "Cancelling":
                    moving = (
                        each.state.startswith(("Pending", "Terminating"))
                        for each in self._fleet.members(refresh.group.name)
                    )
                    refresh.status = "Cancelling" if refresh.cancels_gently and any(moving) else "Cancelled"
                elif refresh.status in ACTIVE:
                    refresh.status = "InProgress" if refresh.status == "Pending" else refresh.status
                    refresh.reason = self._advance(refresh)

    def _advance(self, refresh: InstanceRefresh) -> str:
        """Returns its StatusReason."""
        fleet, now = self._fleet, self._fleet.clock.now()
        refresh.old = [each for each in refresh.old if each.state in ("InService", "Standby")]
        if suspended := sorted(refresh.group.suspended & {"Launch", "Terminate", "InstanceRefresh"}):
            return f"Paused because these processes are suspended: {', '.join(suspended)}."
        self._warm_up(refresh, now)
        if refresh.warming:
            return f"Waiting for instances to warm up before continuing. For example: {min(refresh.warming)}."
        waits = self.waits_for_hooks or not (refresh.old or self.ends_early)
        if waits and any(each.state.startswith("Terminating") for each in fleet.members(refresh.group.name)):
            return "Waiting for terminating instances before continuing."
        if refresh.checkpoints and 100 * refresh.done >= refresh.checkpoints[0] * refresh.total:
            refresh.checkpoints.pop(0)
            refresh.paused_until = now + refresh.preferences["CheckpointDelay"] if refresh.checkpoints else 0
            refresh.old = refresh.old if refresh.checkpoints else []
        if not refresh.old:
            return self._succeed(refresh)
        if now < refresh.paused_until:
            return "Waiting for the checkpoint delay to pass."
        if not _replaceable(refresh):
            refresh.stuck_since = refresh.stuck_since or now
            refresh.status = "Failed" if now >= refresh.stuck_since + STUCK_SECONDS else refresh.status
            return f"Waiting for {refresh.old[0].id} to be taken out of standby or scale-in protection."
        for old in _replaceable(refresh)[: refresh.batch]:
            if not refresh.launches_first:
                self._replace(refresh, old)
            machine = {"zone": old.machine.zone, "image": refresh.image}
            refresh.warming[fleet.launch(refresh.group.name, surge=True, gradual=True, **machine).id] = None
        return ""

    def _warm_up(self, refresh: InstanceRefresh, now: float) -> None:
        for instance_id, since in list(refresh.warming.items()):
            new = self._fleet.instances[instance_id]
            if new.state.startswith("Terminat"):  # It was rejected, so another takes its place.
                del refresh.warming[instance_id]
                if not refresh.launches_first:
                    again = self._fleet.launch(refresh.group.name, gradual=True, image=refresh.image)
                    refresh.warming[again.id] = None
            elif new.state == "InService" and since is None:
                refresh.warming[instance_id] = now
            elif since is not None and now >= since + refresh.preferences["InstanceWarmup"]:
                del refresh.warming[instance_id]
                for old in _replaceable(refresh)[:1] if refresh.launches_first else ():
                    self._replace(refresh, old)

    def _replace(self, refresh: InstanceRefresh, old: Ec2Instance) -> None:
        refresh.old.remove(old)
        old.gradual = True
        self._fleet.terminate(old, replace=True)

    def _succeed(self, refresh: InstanceRefresh) -> str:
        refresh.status = "RollbackSuccessful" if refresh.status == "RollbackInProgress" else "Successful"
        refresh.group.image = refresh.image if refresh.desired else refresh.group.image
        return ""


def _handling(refresh: InstanceRefresh, instance: Ec2Instance) -> str:
    if instance.state == "Standby":
        return str(refresh.preferences["StandbyInstances"])
    return str(refresh.preferences["ScaleInProtectedInstances"]) if instance.protected else "Refresh"


def _replaceable(refresh: InstanceRefresh) -> list[Ec2Instance]:
    return [each for each in refresh.old if _handling(refresh, each) != "Wait"]
