"""Which of a node's volumes are worth waiting for."""

import hashlib

DRIVER = "ebs.csi.aws.com"


def attach(world, instance, volume, **metadata):
    """Attach a volume as the controllers do, and return the attachment's name."""
    handle = f"vol-{volume}"
    name = "csi-" + hashlib.sha256(f"{handle}{DRIVER}{instance.node}".encode()).hexdigest()
    spec = {"attacher": DRIVER, "nodeName": instance.node, "source": {"persistentVolumeName": volume}}
    world.kube.create({"kind": "VolumeAttachment", "metadata": {"name": name} | metadata, "spec": spec})
    attached = world.node_of(instance)["status"].get("volumesAttached", [])
    attached.append({"name": f"kubernetes.io/csi/{DRIVER}^{handle}", "devicePath": ""})
    world.kube.patch("Node", None, f"{instance.node}/status", {"status": {"volumesAttached": attached}})
    return name


def wait_for_the_hold(world, drain):
    world.wait(lambda: not world.pods() and world.requests(resource="volumeattachments"), "a look at the attachments")
    world.passes()
    assert not drain.done()


def test_an_attachment_that_no_leaving_pod_uses_is_not_waited_for(world):
    world.pod("app", instance := world.node())
    attach(world, instance, "unused")

    result = world.start(world.terminate(instance)).result(60)

    assert result["outcome"] == "drained"
    assert "without" not in result["message"]


def test_of_two_attachments_only_that_of_the_leaving_pod_is_waited_for(world):
    instance = world.node()
    attach(world, instance, "unused")
    used = attach(world, instance, "used")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "used"}
    metadata = {"namespace": world.namespace, "name": "data"}
    world.kube.create({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    world.pod("db", instance, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    drain = world.start(world.terminate(instance))
    wait_for_the_hold(world, drain)

    world.kube.delete("VolumeAttachment", None, used)

    assert drain.result(60)["outcome"] == "drained"


def test_an_attachment_that_is_being_deleted_is_waited_for_although_its_pod_left_earlier(world):
    name = attach(world, instance := world.node(), "detaching", finalizers=["external-attacher/ebs-csi-aws-com"])
    world.kube.delete("VolumeAttachment", None, name)
    drain = world.start(world.terminate(instance))
    try:
        wait_for_the_hold(world, drain)
    finally:
        world.kube.patch("VolumeAttachment", None, name, {"metadata": {"finalizers": []}})

    assert drain.result(60)["outcome"] == "drained"
