"""Steps and readings that the tests of actions share."""

import json
from contextlib import contextmanager

from node_drainer.model import timing
from node_drainer_sandbox.cluster import workloads

ANNOTATION = "node-drainer/drain"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
# Of an invocation's time, the last minute is reserve. So this is one second of work, and three passes at least.
BRIEFLY = 61
ONE_PASS = 60
GATE_PATIENCE = 20
# A request that a test holds back goes on after this long, in case the function waits for it before it returns.
HELD_SECONDS = 5


def command(name, instance):
    return {"command": name, "node": instance.node}


def stored(world, partition):
    """The records in the table, read without the function."""
    items = world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"]
    return [json.loads(each["data"]["S"]) for each in items if each["pk"] == {"S": partition}]


def outcomes(world):
    return [record["outcome"] for record in stored(world, "done")]


def published(world, instance, kind):
    ours = [each["detail"] for each in world.box.bus.events if each["detail-type"] == kind]
    return [detail for detail in ours if detail["instance_id"] == instance.id]


def sweep(world, seconds=900):
    """Run a sweep and the invocations that it asks for, and return all their results."""
    answer, sent = world.sweep()
    return answer["results"] + [world.handle(event, seconds) for event in sent]


def settle(world):
    """Until what the running drains have seen is stored. Real sweeps leave a minute for that, and a jump does not."""
    world.passes()
    began = world.clock.now()
    world.jump(timing.RENEW)
    world.wait(lambda: all(each.handed_over or each.lease_until > began + timing.LEASE for each in world.records()))


def jump_to(world, moment):
    world.jump(max(moment - world.clock.now(), 0))


def serve(world, name, **spec):
    world.kube.create(workloads.service(world.namespace, name, **spec))


@contextmanager
def after_aws_calls(world, act):
    """Call `act(operation)` in the function's thread, after each of its calls to Auto Scaling or the table."""

    def called(model, **_):
        act(model.name)

    emitters = [world.aws()[service].meta.events for service in ("autoscaling", "dynamodb")]
    for emitter in emitters:
        emitter.register("after-call", called)
    try:
        yield
    finally:
        for emitter in emitters:
            emitter.unregister("after-call", called)


def is_table_write(operation):
    return operation in ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")


def marks(world, instance):
    node = world.node_of(instance)
    return {
        "cordoned": node["spec"].get("unschedulable", False),
        "taints": world.taints(instance),
        "labels": node["metadata"]["labels"],
        "annotated": ANNOTATION in node["metadata"].get("annotations", {}),
    }


def fast_forward(world, invocation):
    """The result that ends the drain, in this invocation or after later sweeps."""
    world.clock.skips_waits = True
    result = invocation.result(60)
    for _ in range(30):
        if result["outcome"] != "in-progress":
            break
        world.jump(60)
        result = sweep(world)[-1]
    return result
