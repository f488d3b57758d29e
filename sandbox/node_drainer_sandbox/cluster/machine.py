"""What a node runs on: its zone, size and image, and how its kubelet reports them."""

from dataclasses import dataclass, field

from .kube import Json

REGION_LABEL = "topology.kubernetes.io/region"
ZONE_LABEL = "topology.kubernetes.io/zone"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
FIRST_IMAGE = "v1"
# A machine with this image passes EC2's health checks, and never joins the cluster.
DEAD_IMAGE = "never-joins"


@dataclass(frozen=True)
class Size:
    """All of it is for pods: the simulated kubelet reserves nothing."""

    instance_type: str
    cpu: str
    memory: str
    pods: int = 110


LARGE = Size("m5.large", "2", "8Gi", 29)
XLARGE = Size("m5.xlarge", "4", "16Gi", 58)
# The default, so that room is a concern only where a scenario makes it one.
ROOMY = Size("m5.24xlarge", "96", "384Gi", 1000)


@dataclass(frozen=True)
class NodeSpec:
    zone: str = ZONES[0]
    size: Size = ROOMY
    image: str = FIRST_IMAGE
    address: str = ""
    labels: dict[str, str] = field(default_factory=dict)

    def node_labels(self, name: str) -> dict[str, str]:
        usual = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": self.size.instance_type,
            REGION_LABEL: self.zone[:-1],
            ZONE_LABEL: self.zone,
        }
        return usual | self.labels

    def node_status(self) -> Json:
        room = {"cpu": self.size.cpu, "memory": self.size.memory, "pods": str(self.size.pods)}
        return {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": self.address}] if self.address else [],
            "nodeInfo": {"osImage": self.image, "operatingSystem": "linux", "architecture": "amd64"},
        }
