"""Holds `plan` to the real scheduler on seeded random clusters. Exits with 1 if a `no-room` was wrong.

Each run plans one node, takes it away, and makes its pods again, as their controllers would.
"""

import random
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from node_drainer_sandbox.aws.groups import Ec2Instance
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json, KubeError
from node_drainer_sandbox.processes import until
from node_drainer_sandbox.sandbox import Sandbox, running

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = ("us-east-1a", "us-east-1b")
GPU = "example.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
URGENT = "placement-urgent"
APPS = ("a", "b", "c", "d", "e", "f")
CERTAIN = ("after-replacement", "none")


@dataclass
class Tally:
    wrong: list[str] = field(default_factory=list)
    # Pods by what the plan said of their room: all that moved, and those that the scheduler refused.
    moved: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)

    def add(self, seed: int, said: dict[str, str], refused: set[str]) -> None:
        self.moved.update(said.values())
        self.refused.update(said[name] for name in refused)
        self.wrong += [f"seed {seed}: {name} fit" for name in said if said[name] in CERTAIN and name not in refused]
        crowd = {name for name in said if said[name] == "not-all"}
        if crowd and not crowd & refused:
            self.wrong.append(f"seed {seed}: all of {sorted(crowd)} fit")

    def __str__(self) -> str:
        rows = (f"{room}: {count} pods, {self.refused[room]} refused" for room, count in sorted(self.moved.items()))
        unforeseen = f"Not foreseen: {self.refused['elsewhere']} of {self.refused.total()} refused pods"
        return "\n".join([*rows, unforeseen, f"Wrong: {len(self.wrong)}", *self.wrong])


def _asking(name: str, requests: Json) -> Json:
    limits = {GPU: requests[GPU]} if GPU in requests else {}
    return {"name": name, "image": "example", "resources": {"requests": requests, "limits": limits}}


class RandomCluster:
    def __init__(self, box: Sandbox, group: str, namespace: str, seed: int) -> None:
        self._box = box
        self._kube = box.kube
        self._group = group
        self._namespace = namespace
        self._seed = seed
        self._random = random.Random(seed)

    def run(self, invoke: Callable[[Json], Json], tally: Tally) -> None:
        urgent = {"metadata": {"name": URGENT}, "value": 1000}
        with suppress(KubeError):  # An earlier run has made it.
            self._kube.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
        instances = [self._node() for _ in range(self._random.randint(3, 5))]
        manifests = self._fill(len(instances))
        homes = {
            each["metadata"]["name"]: each["spec"]["nodeName"] for each in self._kube.items("Pod", self._namespace)
        }
        leaving = self._random.choice([each for each in instances if each.node in homes.values()])
        self._kube.patch("Node", None, leaving.node, {"spec": {"unschedulable": True}})

        answer = invoke({"command": "plan", "instance_id": leaving.id})
        said = {pod["name"]: pod["room"] for pod in answer["pods"]}

        for name in said:
            self._kube.delete("Pod", self._namespace, name, gracePeriodSeconds=0)
        # Those that may preempt go first, so that the room which they free is there for the others.
        order = self._random.sample(sorted(said), len(said))
        order.sort(key=lambda name: "priorityClassName" not in manifests[name]["spec"])
        tally.add(self._seed, said, {name for name in order if not self._is_placed(manifests[name])})
        self._box.clear(self._namespace)

    def _sometimes(self, chance: float) -> bool:
        return self._random.random() < chance

    def _node(self) -> Ec2Instance:
        choose = self._random.choice
        instance = self._box.fleet.add(self._group)
        labels = {ZONE: choose(ZONES), "disk": choose(["ssd", "hdd"])}
        taints = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}] if self._sometimes(0.2) else []
        self._kube.patch("Node", None, instance.node, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
        size = {
            "cpu": choose(["2", "3920m", "8"]),
            "memory": choose(["4Gi", "8G", "16Gi"]),
            "pods": choose(["5", "29"]),
        }
        size[GPU] = choose(["0", "0", "2"])
        self._kube.patch("Node", None, f"{instance.node}/status", {"status": {"capacity": size, "allocatable": size}})
        return instance

    def _fill(self, nodes: int) -> dict[str, Json]:
        """Returns the manifests by name. Pods that the scheduler refuses are taken away again."""
        # An owner that makes no pods of its own lets this run choose the moment and the order.
        owner = self._kube.create({"kind": "ConfigMap", "metadata": self._metadata(f"owner-{self._seed}")})["metadata"]
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"]}
        manifests = [self._pod(f"pod-{number}") for number in range(nodes * self._random.randint(2, 6))]
        # In this order, nothing is preempted while the cluster fills.
        manifests.sort(key=lambda each: "priorityClassName" not in each["spec"])
        for manifest in manifests:
            manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
            self._is_placed(manifest)
        return {each["metadata"]["name"]: each for each in manifests}

    def _metadata(self, name: str) -> Json:
        return {"namespace": self._namespace, "name": name}

    def _is_placed(self, manifest: Json) -> bool:
        name = manifest["metadata"]["name"]
        self._kube.create(manifest)

        def answer() -> str:
            pod = self._kube.get("Pod", self._namespace, name)
            assert pod is not None
            if pod["spec"].get("nodeName"):
                return "placed"
            refused = any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))
            return "refused" if refused and not pod["status"].get("nominatedNodeName") else ""

        placed = until(answer, f"the scheduler's answer on {name}", 60, every=0.01) == "placed"
        if not placed:
            self._kube.delete("Pod", self._namespace, name, gracePeriodSeconds=0)
        return bool(placed)

    def _pod(self, name: str) -> Json:
        choose = self._random.choice
        app = choose(APPS)
        requests = {"cpu": choose(["100m", "250m", "500m", "1", "1500m"]), "memory": choose(["128Mi", "1Gi", "2500M"])}
        if self._sometimes(0.1):
            requests[GPU] = "1"
        main = _asking("main", requests)
        if self._sometimes(0.1):
            main["ports"] = [{"containerPort": 80, "hostPort": 80, "protocol": choose(["TCP", "TCP", "UDP"])}]
        spec: Json = {"containers": [main], "initContainers": self._init_containers(), "affinity": self._affinity()}
        if self._sometimes(0.1):
            spec["nodeSelector"] = {"disk": "ssd"}
        if self._sometimes(0.3):
            spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
        if self._sometimes(0.05):
            spec["priorityClassName"] = URGENT
        if self._sometimes(0.15):
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self._claim(name)}}]
        if self._sometimes(0.05):
            spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": {"app": app}}}]
        made = workloads.template(app, **spec)
        return made | {"kind": "Pod", "metadata": made["metadata"] | self._metadata(name)}

    def _init_containers(self) -> list[Json]:
        sidecar = _asking("sidecar", {"cpu": "300m"}) | {"restartPolicy": "Always"}
        both = self._random.sample([sidecar, _asking("setup", {"cpu": "1200m"})], 2)
        return [each for each in both if self._sometimes(0.15)]

    def _affinity(self) -> Json:
        choose = self._random.choice
        affinity: Json = {}
        if self._sometimes(0.1):
            expression = {"key": ZONE, "operator": choose(["In", "NotIn"]), "values": [choose(ZONES)]}
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}
        for kind, chance in (("podAntiAffinity", 0.15), ("podAffinity", 0.08)):
            if self._sometimes(chance):
                selector = {"matchLabels": {"app": choose(APPS)}}
                term = {"labelSelector": selector, "topologyKey": choose([HOSTNAME, HOSTNAME, ZONE])}
                affinity[kind] = {REQUIRED: [term]}
        return affinity

    def _claim(self, pod: str) -> str:
        name = f"{pod}-of-{self._seed}"
        for manifest in workloads.bound_claim(self._namespace, name, ZONE, self._random.choice(ZONES)):
            self._kube.create(manifest)
        return name


def main(runs: int) -> int:
    tally = Tally()
    with running(print) as box:
        box.add_group("workers")
        box.bus.delivering = False
        deployed = box.deploy(auto_scaling_groups="workers")
        box.kube.create({"kind": "Namespace", "metadata": {"name": "placement"}})
        for seed in range(runs):
            RandomCluster(box, "workers", "placement", seed).run(deployed.invoke, tally)
            if seed % 25 == 24 or seed == runs - 1:
                print(f"After {seed + 1} clusters\n{tally}\n", flush=True)
    return 1 if tally.wrong else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100))
