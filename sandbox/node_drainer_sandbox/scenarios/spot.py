"""EC2's part in a Spot interruption."""

from ..aws.groups import Ec2Instance
from ..cluster.kube import Json
from ..sandbox import Sandbox

NOTICE = "EC2 Spot Instance Interruption Warning"
SECONDS = 120


def give_notice(box: Sandbox, instance: Ec2Instance) -> Json:
    """Publish the notice, and return it as the function would get it."""
    detail = {"instance-id": instance.id, "instance-action": "terminate"}
    box.bus.publish({"source": "aws.ec2", "detail-type": NOTICE, "resources": [], "detail": detail})
    return next(event for event in reversed(box.bus.events) if event["detail"] is detail)


def interrupt(box: Sandbox, instance: Ec2Instance) -> None:
    """Give notice, and take the instance two minutes later, whatever is on it."""

    def reclaim() -> None:
        with box.fleet.lock:
            if instance.id in box.fleet.instances:  # The run may be over by now.
                box.fleet.power_off(instance)

    give_notice(box, instance)
    box.timers.after(SECONDS / box.clock.speed, reclaim)
