"""The typical runs. Each sets its scene, and says what starts it and how it should end."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from node_drainer.rollouts.store import Store
from node_drainer_sandbox.aws.groups import Action, Ec2Instance
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from node_drainer_sandbox.scenarios import spot
from node_drainer_sandbox.scenarios.observer import STARTUP, Extras
from own_namespace import TAINT

from .process import SWEEP

TIMEOUT = 360
SHORT_TIMEOUT = 120


@dataclass(frozen=True)
class Subject:
    """An instance that the function should work on."""

    instance: Ec2Instance
    # With no fault.
    outcome: str
    deadline: float
    action: Action | None = None


@dataclass(frozen=True)
class Scene:
    event: dict
    subjects: list[Subject]
    floors: dict[str, int] = field(default_factory=dict)
    extras: Extras = field(default_factory=Extras)
    # Other nodes that the function may write to.
    may_touch: tuple[str, ...] = ()
    # Whether no mark is left that should have been taken off.
    is_tidy: Callable[[], bool] = lambda: True
    # Another event that must be published.
    also_told: str = ""
    is_on_record: Callable[[], bool] = lambda: True


def _terminate(world, instance, outcome):
    world.terminate(instance)
    action = world.action(instance)
    return Subject(instance, outcome, action.started + world.runtime.installation.drain_timeout, action)


def _guarded_pair(world):
    """Two pods on the only node so far, which their budget lets go one at a time."""
    world.workload("Deployment", "web", 2)
    world.budget("web", maxUnavailable=1)
    world.ready(2)
    return {"web": 1}


def _require_daemon_set(world):
    world.configure(required_daemon_sets=[f"{world.namespace}/cni"])
    world.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}])


def termination(world, stage, monkeypatch):
    """With every feature on."""
    world.configure(keep_available=True, drain_timeout=f"{TIMEOUT}s", load_balancer_hold="20s")
    instance = world.node()
    _require_daemon_set(world)
    world.workload("Deployment", "solo", 1)
    floors = _guarded_pair(world)
    world.pod_with_volume("db", instance)
    world.kube.create(workloads.service(world.namespace, "db", type="NodePort", externalTrafficPolicy="Local"))
    world.ready(5)
    world.node()

    def detach():
        if world.get("db") is None:
            world.kube.delete("VolumeAttachment", None, "db")

    stage.meanwhile = detach
    subject = _terminate(world, instance, "drained")
    return Scene(world.event(instance), [subject], floors, Extras(kept={"solo"}))


def timeout(world, stage, monkeypatch):
    world.configure(drain_timeout=f"{SHORT_TIMEOUT}s")
    instance = world.node()
    world.stuck(instance)
    subject = _terminate(world, instance, "timed-out")
    return Scene(world.event(instance), [subject], {"stuck": 1})


def spot_drain(world, stage, monkeypatch):
    instance = world.node()
    floors = _guarded_pair(world)
    world.node()
    subject = Subject(instance, "drained", stage.now() + spot.SECONDS)
    return Scene(spot.give_notice(world.box, instance), [subject], floors, may_touch=(instance.node,))


def manual_drain(world, stage, monkeypatch):
    world.configure(drain_timeout=f"{SHORT_TIMEOUT}s")
    instance = world.node()
    world.pod("app", instance)
    subject = Subject(instance, "drained", stage.now() + SHORT_TIMEOUT)
    return Scene({"command": "drain", "node": instance.node}, [subject], may_touch=(instance.node,))


def launch(world, stage, monkeypatch):
    """The node is not Ready at the first look."""
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "taints", (STARTUP,))
    monkeypatch.setattr(group, "ready_after", None)
    world.configure(launch_timeout=f"{SHORT_TIMEOUT}s")
    _require_daemon_set(world)
    instance = world.fleet.launch(world.group)
    world.ready(1)

    def become_ready():
        world.box.kubelets.become_ready(instance.node)
        stage.meanwhile = lambda: None

    stage.meanwhile = become_ready
    subject = Subject(instance, "admitted", stage.now() + SHORT_TIMEOUT, world.action(instance))
    return Scene(world.event(instance), [subject], is_tidy=lambda: STARTUP["key"] not in world.taints(instance))


def sweep(world, stage, monkeypatch):
    """It finds a drain that is overdue, one whose event was lost, and a marked node that is back in service."""
    world.configure(drain_timeout=f"{SHORT_TIMEOUT}s")
    blocked = world.node()
    lost = world.node()
    returned = world.node()
    world.stuck(blocked)
    world.pod("app", lost)
    overdue = _terminate(world, blocked, "timed-out")
    # With so little time, the invocation hands over after one pass.
    stage.invoke(world.event(blocked), seconds=60)
    stage.invoke(world.terminate(returned, "AutoScalingGroup"))
    stage.play(lambda: True, overdue.deadline)
    world.jump(overdue.deadline - stage.now())
    stage.next_sweep = stage.now() + 60
    # The sweep under test starts cold, so that it makes every call that a sweep can.
    stage.processes.clear()
    subjects = [overdue, _terminate(world, lost, "drained")]
    return Scene(SWEEP, subjects, {"stuck": 1}, Extras(), (returned.node,), lambda: TAINT not in world.taints(returned))


def rollout(world, stage, monkeypatch):
    """A new node never joins. The refresh must be cancelled, and the taints must go."""
    world.configure(launch_timeout="1m", launch_gate=False)
    monkeypatch.delitem(world.fleet.groups[world.group].hooks, f"{world.name}-launch")
    empty, other = world.node(), world.node()
    monkeypatch.setattr(world.fleet.groups[world.group], "image", DEAD_IMAGE)
    refresh = world.box.refreshes.start(world.group, {"MinHealthyPercentage": 100, "InstanceWarmup": 10**6})
    world.wait(lambda: refresh.warming and all(refresh.warming.values()))
    subject = _terminate(world, empty, "drained")
    stage.meanwhile = lambda: world.wait(lambda: refresh.status != "Cancelling")
    rollouts = Store(world.runtime.table)

    def is_tidy():
        return refresh.status == "Cancelled" and not rollouts.reports.get(world.group) and not world.taints(other)

    def is_on_record():
        return ["has not been fit" in each.trouble for each in rollouts.history.all(print)] == [True]

    also = {"also_told": "Rollout Stopped", "is_on_record": is_on_record}
    subjects = [replace(subject, deadline=stage.now() + TIMEOUT)]
    world.configure(drain_timeout=f"{TIMEOUT}s")
    return Scene(world.event(empty), subjects, {}, Extras(), (other.node,), is_tidy, **also)


def turns(world, stage, monkeypatch):
    """Two nodes are replaced at once, and the second one's event is lost. It must wait for the first."""
    world.configure(drain_timeout=f"{TIMEOUT}s", launch_gate=False)
    monkeypatch.delitem(world.fleet.groups[world.group].hooks, f"{world.name}-launch")
    old = [world.node(), world.node()]
    floors = _guarded_pair(world)
    events = [world.replace(each) for each in old]
    new = [world.fleet.launch(world.group, image="v2") for _ in old]
    subjects = [Subject(each, "drained", stage.now() + TIMEOUT, world.action(each)) for each in old]
    return Scene(events[0], subjects, floors, is_tidy=lambda: not any(map(world.taints, new)))


RUNS = [termination, timeout, spot_drain, manual_drain, launch, sweep, rollout, turns]
