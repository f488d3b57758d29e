"""A cluster shaped like a small production one, and nearly full, for trying the drainer by hand.

Its troubles are on purpose: data that is tied to a zone, single replicas, a budget that never allows an
eviction, and pods that nothing would bring back.
"""

from typing import Any

from ..aws.eks import CLUSTER
from ..aws.rolling_update import STACK_TAG
from ..cluster import workloads
from ..cluster.kube import Json, Kube, is_ready
from ..cluster.kubelet import CRASHES_ON_IMAGE
from ..cluster.machine import LARGE, XLARGE, ZONES
from ..processes import until
from ..sandbox import Sandbox

WORKERS = "workers"
SYSTEM = "system"
JOIN_SECONDS = 8
READY_SECONDS = 2
NEXT_IMAGE = "v2"
BAD_IMAGE = "v3"
NAMESPACES = ("data", "observability", "edge", "shop", "builds")
SINGLE_REPLICAS = (
    "basket",
    "coupons",
    "feed",
    "images",
    "login",
    "mail",
    "orders",
    "payments",
    "prices",
    "reviews",
    "stock",
    "tax",
)
ADD_ONS_ONLY = {"key": "CriticalAddonsOnly", "effect": "NoSchedule"}
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def populate(box: Sandbox) -> None:
    """Returns once every pod is ready. The workers then have 89% of their CPU requested."""
    workers = box.add_group(WORKERS, 6, zones=ZONES, size=XLARGE)
    system = box.add_group(SYSTEM, 2, zones=ZONES[:2], size=LARGE, labels={"pool": SYSTEM}, taints=(ADD_ONS_ONLY,))
    for group in (workers, system):
        group.joins_after = JOIN_SECONDS
        group.ready_after = READY_SECONDS
        group.image = NEXT_IMAGE
        group.tags[f"kubernetes.io/cluster/{CLUSTER}"] = "owned"
        group.tags[STACK_TAG] = group.name
        # As EKS sets it on the groups that it makes.
        group.inert["HealthCheckGracePeriod"] = 15
    for name in NAMESPACES:
        box.kube.create({"kind": "Namespace", "metadata": {"name": name}})
    # The large pods go first, since they would find no room among the small ones.
    for manifests in (_agents(), _stores(), _add_ons() + _ingress(), _shop() + _builds()):
        for manifest in manifests:
            _create(box.kube, manifest)
        until(lambda: _all_placed(box.kube), "the pods to be scheduled", 180, every=0.3)
    until(lambda: all(map(is_ready, box.kube.items("Pod"))), "the pods to be ready", 180, every=0.3)


def _create(kube: Kube, manifest: Json) -> None:
    kube.create(manifest)
    if manifest["kind"] in ("PersistentVolume", "PersistentVolumeClaim"):  # No volume controller runs.
        metadata = manifest["metadata"]
        bound = {"status": {"phase": "Bound"}}
        kube.patch(manifest["kind"], metadata.get("namespace"), f"{metadata['name']}/status", bound)


def _all_placed(kube: Kube) -> bool:
    wanted = sum(each["spec"]["replicas"] for kind in ("Deployment", "StatefulSet") for each in kube.items(kind))
    wanted += len(kube.items("DaemonSet")) * len(kube.items("Node"))
    pods = kube.items("Pod")
    return len(pods) >= wanted and all("nodeName" in pod["spec"] for pod in pods)


def _app(kind: str, namespace: str, name: str, replicas: int | None, cpu: str, **options: Any) -> Json:
    delays = {"start": 3, "stop": 2}
    containers = [workloads.container(cpu)]
    return workloads.workload(kind, namespace, name, replicas, containers=containers, **delays | options)


def _apart(app: str) -> Json:
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _agents() -> list[Json]:
    options = {"start": 1, "stop": 1, "tolerations": [{"operator": "Exists"}]}
    options["priorityClassName"] = "system-node-critical"
    return [
        _app("DaemonSet", "kube-system", "aws-node", None, "50m", **options),
        _app("DaemonSet", "kube-system", "ebs-csi-node", None, "30m", **options),
        _app("DaemonSet", "observability", "log-agent", None, "100m", **options),
    ]


def _stores() -> list[Json]:
    """One large pod for each worker, each with a volume in that worker's zone."""
    made = []
    for name, zones in (("kafka", ZONES), ("postgres", ZONES[:2])):
        for ordinal, zone in enumerate(zones):
            made += workloads.zonal_volume("data", f"disk-{name}-{ordinal}", zone)
        store = _app("StatefulSet", "data", name, len(zones), "1500m", start=5, stop=3, affinity=_apart(name))
        store["spec"]["podManagementPolicy"] = "Parallel"
        store["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "disk"}, "spec": workloads.CLAIM}]
        made += [store, workloads.budget("data", name, maxUnavailable=1)]
    disk = [{"name": "disk", "persistentVolumeClaim": {"claimName": "prometheus"}}]
    prometheus = _app("Deployment", "observability", "prometheus", 1, "1500m", start=5, stop=3, volumes=disk)
    prometheus["spec"]["strategy"] = {"type": "Recreate"}
    return [*made, *workloads.zonal_volume("observability", "prometheus", ZONES[2]), prometheus]


def _add_ons() -> list[Json]:
    options = {
        "nodeSelector": {"pool": SYSTEM},
        "tolerations": [{"key": ADD_ONS_ONLY["key"], "operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
    }
    made = []
    for name in ("coredns", "ebs-csi-controller"):
        made.append(_app("Deployment", "kube-system", name, 2, "100m", start=2, **options))
        made.append(workloads.budget("kube-system", name, maxUnavailable=1))
    return made


def _ingress() -> list[Json]:
    return [
        _app("Deployment", "edge", "ingress", 3, "300m", stop=4, affinity=_apart("ingress")),
        workloads.budget("edge", "ingress", minAvailable=1),
        workloads.service("edge", "ingress", type="LoadBalancer", externalTrafficPolicy="Local"),
    ]


def _shop() -> list[Json]:
    fragile = {"annotations": {CRASHES_ON_IMAGE: BAD_IMAGE}, "volumes": SCRATCH}
    return [
        *(_app("Deployment", "shop", name, 1, "400m", **fragile) for name in SINGLE_REPLICAS),
        workloads.budget("shop", "payments", minAvailable=1),
        _app("Deployment", "shop", "storefront", 8, "400m"),
        workloads.budget("shop", "storefront", maxUnavailable="25%"),
        _app("Deployment", "shop", "api", 4, "400m"),
        workloads.budget("shop", "api", maxUnavailable=1),
    ]


def _builds() -> list[Json]:
    once: Json = {"containers": [workloads.container("400m")], "restartPolicy": "Never"}
    job = {"backoffLimit": 0, "template": workloads.template("nightly", **once)}
    runner = workloads.template("runner", **once)
    runner["metadata"] |= {"namespace": "builds", "name": "runner"}
    return [
        {"kind": "Job", "metadata": {"namespace": "builds", "name": "nightly"}, "spec": job},
        {"kind": "Pod"} | runner,
    ]
