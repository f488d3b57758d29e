"""Objects of the usual size, 5 to 10 KB, that fill a cluster around the node that is measured."""

import json
import secrets
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from node_drainer.model.mark import ANNOTATION, MARKED, TAINT
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json, Kube
from node_drainer_sandbox.cluster.kubelet import node_manifest, timestamp

NAMESPACES = [f"team-{number}" for number in range(100)]


def create_all(kube: Kube, manifests: Iterable[Json]) -> None:
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(lambda manifest: bool(kube.create(manifest)), manifests):
            pass


def padded(manifest: Json) -> Json:
    """Stands for what Helm, kubectl and GitOps tools leave on an object. It is random, so it compresses poorly."""
    manifest["metadata"].setdefault("annotations", {})["example.com/applied"] = secrets.token_hex(2400)
    return manifest


def realistic_node(number: int) -> Json:
    """About 10 KB of JSON, most of it the list of images."""
    node = node_manifest(f"filler-{number}", f"i-{number:017x}")
    names = [f"registry.example.com/team/service@sha256:{number:064x}", "registry.example.com/team/service:1.2.3"]
    node["status"]["images"] = [{"names": names, "sizeBytes": 10**8}] * 50
    return node


def marked_node(number: int) -> Json:
    """A node that another drain has marked, and given its turn."""
    node = realistic_node(number)
    mark = {"installation": "other", "cause": "termination", "time": timestamp(time.time()), "before": {}, "turn": 1}
    node["metadata"]["labels"][MARKED] = "true"
    node["metadata"]["annotations"] = {ANNOTATION: json.dumps(mark)}
    node["spec"]["unschedulable"] = True
    node["spec"]["taints"] = [TAINT]
    return node


def bystanders(number: int) -> list[Json]:
    """One of each kind that a drain reads besides nodes and pods. None concerns the node that is drained."""
    namespace = NAMESPACES[number % len(NAMESPACES)]
    name = f"other-{number}"
    # Paused and without a selector, these two give the controllers no ReplicaSet or EndpointSlice to make.
    deployment = workloads.workload("Deployment", namespace, name, 0)
    deployment["spec"]["paused"] = True
    service = workloads.service(namespace, name, selector=None, clusterIP="None")
    budget = workloads.budget(namespace, name, maxUnavailable=1)
    attachment = {
        "kind": "VolumeAttachment",
        "metadata": {"name": name},
        "spec": {"attacher": "ebs.csi.aws.com", "nodeName": "elsewhere", "source": {"persistentVolumeName": name}},
    }
    return [padded(each) for each in (deployment, service, budget, attachment)]
