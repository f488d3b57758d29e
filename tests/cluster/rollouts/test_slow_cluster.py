"""A good image on a cluster whose pods take minutes, on default settings and with nobody there."""

from rolling import AS_TERRAFORM_DOES, gone, play, start, told
from slow import SlowKubelets, Slowness

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.machine import ZONES

SLOWNESS = Slowness(pull={"identity": 120, "model": 720}, recovery={"postgres": 400}, agent={"api": "identity"})


def test_nothing_is_blamed_and_no_pod_is_evicted_twice(world, monkeypatch):
    monkeypatch.setattr(world.fleet.groups[world.group], "zones", ZONES[:2])
    old = [world.node(), world.node()]
    for manifest in workloads.zonal_volume(world.namespace, "disk", old[0].machine.zone):
        world.kube.create(manifest)
    disk = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    world.workload("DaemonSet", "identity")
    world.workload("StatefulSet", "postgres", 1, volumes=disk)
    world.workload("Deployment", "model", 1, nodeSelector={"topology.kubernetes.io/zone": old[1].machine.zone})
    world.workload("Deployment", "api", 3)
    world.ready(7)
    kubelets, began = SlowKubelets(world, monkeypatch, SLOWNESS), world.clock.now()

    refresh = start(world, monkeypatch, "v2", AS_TERRAFORM_DOES)
    # Each stage has its own allowance of real time.
    for minutes in (5, 10, 15, 20, 25):
        end = began + 60 * minutes
        play(world, lambda: gone(old) or world.clock.now() > end or kubelets.step())  # noqa: B023
    play(world, lambda: (gone(old) and refresh.status == "Successful") or kubelets.step())

    assert world.clock.now() > began + 120 + 720
    assert (kubelets.started, kubelets.crashed) == ({"identity": 2, "postgres": 1, "model": 1, "api": 3}, {})
    # A database that takes longer than recovery_timeout pauses the group until it is ready. Nothing else does.
    for event in told(world):
        assert [each["name"] for each in event["workloads"]] == ["postgres"]
        assert (event["image_at_fault"], "at fault" in event["message"]) == (None, False)
