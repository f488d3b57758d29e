"""Steps and readings that the tests of turns and rollouts share."""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from node_drainer.rollouts.report import Present
from node_drainer.rollouts.store import Pass, Store
from node_drainer.rollouts.stored import Line
from node_drainer_sandbox.aws.rolling_update import STACK_TAG
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kube import Follower
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from node_drainer_sandbox.processes import SandboxError, until
from world import sample

OUTGOING = "node-drainer/outgoing"
SUSPECT = "status-taint.cluster-autoscaler.kubernetes.io/node-drainer-suspect"
FRAGILE = {"annotations": {CRASHES_ON_IMAGE: "bad"}}
ONE_PASS = 60
WARM_UP = 200
STRIDE = 6600
LONGEST_IN_STRIDES = 6 * 3600
LAUNCH_FIRST = {"MinHealthyPercentage": 100, "InstanceWarmup": WARM_UP}
AS_TERRAFORM_DOES = {"MinHealthyPercentage": 66, "InstanceWarmup": 0}
either_way = pytest.mark.parametrize("waits", [False, True], ids=["runs ahead", "waits for hooks"])


def prepare(world, monkeypatch):
    """A group of a stack, on which a crash loop takes a second and not half a minute."""
    monkeypatch.setattr(world.box.bus, "events", [])
    monkeypatch.setattr(pod_status, "back_off", lambda restarts: 0.3 if restarts < 3 else 300)
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "image", "v1")
    monkeypatch.setitem(group.tags, STACK_TAG, "nodes")
    return world


def old_nodes(world, count):
    return [world.node() for _ in range(count)]


def one_app_on_each(world, count, **options):
    """The nodes in their order, each with a Deployment app-N of one replica. Pods go where their labels are few."""
    instances = []
    for number in range(count):
        instances.append(world.node())
        world.workload("Deployment", f"app-{number}", 1, **options)
        world.wait(lambda: world.pods(instances[-1]), "the pod to get its node")
        world.kube.patch("Node", None, instances[-1].node, {"spec": {"unschedulable": True}})
    world.ready(count)
    for instance in instances:
        world.kube.patch("Node", None, instance.node, {"spec": {"unschedulable": None}})
    return instances


def leave_no_way_back(world, instances):
    for instance in instances:
        world.kube.patch("Node", None, instance.node, {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})


def crash_every_new_pod(monkeypatch):
    monkeypatch.setattr(pod_status, "running", lambda pod, at, *_: pod_status.crashed(pod, at, 3))


def start(world, monkeypatch, image, preferences=LAUNCH_FIRST, waits=False, **desired):
    """A refresh, as Terraform or CloudFormation would start it."""
    monkeypatch.setattr(world.box.refreshes, "waits_for_hooks", waits)
    world.fleet.groups[world.group].revise(image)
    refresh = world.box.refreshes.start(world.group, preferences, desired or None)
    world.wait(lambda: refresh.status != "Pending" and len(world.fleet.members(world.group)) > refresh.total)
    return refresh


def started_event(world):
    return sample("refresh") | {"detail": {"AutoScalingGroupName": world.group}}


def play(world, done, what="the rollout to get there"):
    """Deliver each hook's event, as EventBridge would, until `done()`. No sweep runs."""
    delivered = world.__dict__.setdefault("delivered", set())

    def step():
        for action in world.fleet.open_actions():
            if action.token not in delivered:
                delivered.add(action.token)
                world.start(world.event(action.instance))
        world.raise_crashes()
        return done()

    try:
        return until(step, what, 90, every=0.1)
    except SandboxError:
        print(facts(world), *world.records(), *world.history(), sep="\n")
        print({each["metadata"]["name"]: each["spec"].get("nodeName") for each in world.pods()})
        raise


def later(world, seconds):
    """Let time pass, with a sweep before any hook times out. Returns once the nodes that it woke have made a pass."""
    if seconds > LONGEST_IN_STRIDES:
        sweep(world)
        skip(world, seconds - STRIDE)
        seconds = STRIDE
    while seconds > 0:
        world.wait(lambda: last_pass(world).leased_until < world.clock.now(), "the pass to end")
        world.jump(min(seconds, STRIDE))
        seconds -= STRIDE
        sweep(world)


def skip(world, seconds):
    """Jump over hours in which sweeps would only send heartbeats. Two tests, of 20 and 47 hours, play those out."""
    world.wait(lambda: last_pass(world).leased_until < world.clock.now(), "the pass to end")
    with world.at_rest(), world.fleet.lock:
        world.box.clock.offset += seconds
        for action in world.fleet.open_actions():
            action.beaten += seconds


def sweep(world):
    """Returns once a pass has begun after this call, and ended."""
    began, sent = world.clock.now(), []

    def has_reconciled():
        answer, events = world.sweep()
        assert [each for each in answer["problems"] if "matches a node" not in each] == [], answer["problems"]
        sent.extend((each["instance_id"], world.start(each)) for each in events)
        latest = last_pass(world)
        return not facts(world).revision or (latest.began >= began and not latest.leased_until)

    def are_at_rest():
        waiting = line(world).waiting if line(world).paused else ()
        poller = facts(world).status.poller
        return all(invocation.done() for key, invocation in sent if key in waiting and key != poller)

    until(has_reconciled, "a pass", 60, every=0.3)
    world.wait(are_at_rest, "the nodes in line to rest again")
    world.wait(lambda: all(each.beaten > began - 1800 for each in world.fleet.open_actions()), "heartbeats")


def until_swept(world, done, every=5):
    """Sweeps come that many seconds apart."""
    return play(world, lambda: done() or later(world, every))


def diagnosed(world):
    return until_swept(world, lambda: [each for each in told(world) if "The image " in each["message"]])[0]


def pods_of(world, app):
    return [each for each in world.pods() if each["metadata"]["labels"]["app"] == app]


def facts(world, group=None):
    return Store(world.runtime.table).line(group or world.group) or Line(world.group)


def line(world):
    """As `status` has it."""
    report = Store(world.runtime.table).reports.get(world.group)
    return report.present if report else Present()


def last_pass(world):
    return Store(world.runtime.table).passes.get("cluster") or Pass()


def gone(instances):
    return all(each.state == "Terminated" for each in instances)


def cordoned(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if each["spec"].get("unschedulable")}


def tainted(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if OUTGOING in str(each["spec"])}


def closed(world):
    taint = {"key": SUSPECT, "effect": "NoSchedule"}
    return {each["metadata"]["name"] for each in world.kube.items("Node") if taint in each["spec"].get("taints", ())}


def marked(world):
    nodes = world.kube.items("Node")
    texts = {each["metadata"]["name"]: str((each["spec"], each["metadata"].get("annotations"))) for each in nodes}
    return {name for name, text in texts.items() if "node-drainer" in text or "cluster-autoscaler" in text}


def told(world, kind="Rollout Stopped"):
    return [each["detail"] for each in world.box.bus.events if each["detail-type"] == kind]


def stored(world):
    store = Store(world.runtime.table)
    return list(store.reports.all(print)), list(store.history.all(print))


def cancelled(world, refresh):
    assert refresh.status in ("Cancelling", "Cancelled")
    world.wait(lambda: refresh.status == "Cancelled")


@contextmanager
def watching(world):
    """From the pods' own changes: how many each app has had, and how many apps were without one at each step."""
    seen = SimpleNamespace(pods=Counter(), moving=[])
    known, ready = set(), {}

    def changed(pod, deleted):
        metadata = pod["metadata"]
        app, uid = metadata["labels"]["app"], metadata["uid"]
        seen.pods[app] += uid not in known
        known.add(uid)
        is_ready = any(
            each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", ())
        )
        ready[uid] = app if is_ready and not deleted and "deletionTimestamp" not in metadata else None
        moving = len(seen.pods.keys() - ready.values())
        if seen.moving[-1:] != [moving]:
            seen.moving.append(moving)

    follower = Follower(world.kube, "Pod", changed, fieldSelector=f"metadata.namespace={world.namespace}")
    try:
        yield seen
    finally:
        follower.close()
