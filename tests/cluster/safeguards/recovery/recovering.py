"""Steps that the tests of the wait for recovery share."""

from node_drainer_sandbox.cluster import workloads

EVERY_TAINT = [{"operator": "Exists"}]
LARGE = {"containers": [workloads.container("60")]}
NO_PROBE = {"containers": [{"name": "main", "image": "example"}]}


def one_node_with(world, kind="Deployment", replicas=1, **options):
    instance = world.node()
    world.workload(kind, "web", replicas, **options)
    world.ready(replicas)
    return instance


def held_empty(world, instance, event=None):
    """Start the drain, and return it once the node is empty and still held."""
    drain = world.start(event or world.terminate(instance))
    world.wait(lambda: not world.pods(instance))
    world.passes()
    assert not drain.done()
    return drain


def shown(world, words):
    return world.wait(lambda: any(words in record.message for record in world.records()) or world.jump(0.5), words)


def at_the_timeout(world, drain):
    world.jump(301)
    return drain.result(60)


def outcomes_published(world, instance):
    details = [each["detail"] for each in world.box.bus.events if each["source"] == "node-drainer"]
    return [each["outcome"] for each in details if each["instance_id"] == instance.id]
