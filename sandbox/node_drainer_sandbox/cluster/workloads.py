"""Manifests for the demo, the tests and the benchmarks."""

from typing import Any

from ..processes import until
from .kube import Json, Kube, is_ready
from .kubelet import START_SECONDS, STOP_SECONDS
from .machine import ZONE_LABEL

CLAIM: Json = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "50Gi"}}}
# The probe passes once the pod's start-seconds are over.
SERVER: Json = {"name": "main", "image": "example", "readinessProbe": {"tcpSocket": {"port": 80}}}


def container(cpu: str) -> Json:
    return SERVER | {"resources": {"requests": {"cpu": cpu, "memory": "256Mi"}}}


def template(app: str, start: float = 0, stop: float = 0, annotations: Json | None = None, **spec: Any) -> Json:
    delays = {START_SECONDS: str(start), STOP_SECONDS: str(stop)}
    return {
        "metadata": {"labels": {"app": app}, "annotations": delays | (annotations or {})},
        "spec": {"containers": [SERVER]} | spec,
    }


def pod(namespace: str, name: str, node: str, app: str | None = None, **options: Any) -> Json:
    made = template(app or name, nodeName=node, **options)
    return made | {"kind": "Pod", "metadata": made["metadata"] | {"namespace": namespace, "name": name}}


def workload(kind: str, namespace: str, name: str, replicas: int | None = None, **options: Any) -> Json:
    spec: Json = {"selector": {"matchLabels": {"app": name}}, "template": template(name, **options)}
    if replicas is not None:
        spec["replicas"] = replicas
    return {"kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec}


def budget(namespace: str, name: str, app: str | None = None, **spec: Any) -> Json:
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"matchLabels": {"app": app or name}}} | spec,
    }


def bound_claim(namespace: str, name: str, label: str, value: str) -> list[Json]:
    """A claim and its volume, which only nodes with that label can reach."""
    volume_name = f"{namespace}-{name}"
    term = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
    volume = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": namespace, "name": name},
        "csi": {"driver": "disks.example.com", "volumeHandle": volume_name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume_name}
    metadata = {"namespace": namespace, "name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        {"kind": "PersistentVolume", "metadata": {"name": volume_name}, "spec": volume},
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim},
    ]


def service(namespace: str, name: str, **spec: Any) -> Json:
    return {
        "kind": "Service",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": 80}]} | spec,
    }


def zonal_volume(namespace: str, claim: str, zone: str) -> list[Json]:
    """An EBS volume and its claim, already bound. A pod that uses it can run only in that zone."""
    name = f"{namespace}-{claim}"
    in_zone = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
    volume = {
        "accessModes": CLAIM["accessModes"],
        "capacity": CLAIM["resources"]["requests"],
        "claimRef": {"namespace": namespace, "name": claim},
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": f"vol-{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
    }
    metadata = {"namespace": namespace, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": CLAIM | {"volumeName": name}},
    ]


def wait_until_ready(kube: Kube, namespace: str, count: int) -> None:
    """Until that many pods are ready, and every budget has counted its own."""

    def settled() -> bool:
        ready = [each["metadata"]["labels"].get("app") for each in kube.items("Pod", namespace) if is_ready(each)]
        return len(ready) >= count and all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["status"]["currentHealthy"] == ready.count(each["spec"]["selector"]["matchLabels"]["app"])
            for each in kube.items("PodDisruptionBudget", namespace)
        )

    until(settled, f"{count} ready pods in {namespace}", 180, every=0.05 + count / 1000)
