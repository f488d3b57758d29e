"""One test's namespace in the real cluster: making its workloads, and reading what became of them."""

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.processes import until

TAINT = "node-drainer/terminating"


class OwnNamespace:
    def __init__(self, kube, name):
        self.kube, self.namespace = kube, name
        kube.create({"kind": "Namespace", "metadata": {"name": name}})

    def pod(self, name, instance, metadata=None, **options):
        manifest = workloads.pod(self.namespace, name, instance.node, **options)
        manifest["metadata"] |= metadata or {}
        self.kube.create(manifest)
        return until(lambda: (pod := self.get(name))["status"]["phase"] == "Running" and pod, f"{name} to run")

    def pod_with_volume(self, name, instance):
        resources = {"requests": {"storage": "1Gi"}}
        claim = {"accessModes": ["ReadWriteOnce"], "resources": resources, "volumeName": f"pv-{name}"}
        metadata = {"namespace": self.namespace, "name": name}
        self.kube.create({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
        source = {"persistentVolumeName": f"pv-{name}"}
        spec = {"attacher": "ebs.csi.aws.com", "nodeName": instance.node, "source": source}
        self.kube.create({"kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec})
        self.pod(name, instance, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])

    def workload(self, kind, name, replicas=None, spec=None, **options):
        manifest = workloads.workload(kind, self.namespace, name, replicas, **options)
        manifest["spec"] |= spec or {}
        return self.kube.create(manifest)

    def budget(self, name, app=None, **spec):
        self.kube.create(workloads.budget(self.namespace, name, app, **spec))
        self.ready(0)

    def stuck(self, instance, name="stuck", **options):
        """A pod that its budget never lets go."""
        self.pod(name, instance, **options)
        self.budget(name, minAvailable=1)

    def unstick(self, name="stuck"):
        self.kube.patch("PodDisruptionBudget", self.namespace, name, {"spec": {"minAvailable": 0}})

    def ready(self, count):
        workloads.wait_until_ready(self.kube, self.namespace, count)

    def get(self, name):
        return self.kube.get("Pod", self.namespace, name)

    def pods(self, instance=None):
        query = {"fieldSelector": f"spec.nodeName={instance.node}"} if instance else {}
        return self.kube.items("Pod", self.namespace, **query)

    def set_status(self, name, **status):
        self.kube.patch("Pod", self.namespace, f"{name}/status", {"status": status})

    def terminating(self, name):
        return "deletionTimestamp" in self.get(name)["metadata"]

    def finish_stopping(self, name):
        """Remove the pod, as its kubelet would. A test that looks at a terminating pod must not race its `stop`."""
        self.kube.delete("Pod", self.namespace, name, gracePeriodSeconds=0)

    def node_of(self, instance):
        return self.kube.get("Node", None, instance.node)

    def taints(self, instance):
        return {taint["key"] for taint in self.node_of(instance)["spec"].get("taints", ())}

    def wait(self, condition, what="the condition"):
        return until(condition, what, 60)

    def wait_marked(self, instance):
        self.wait(lambda: TAINT in self.taints(instance), "the taint")

    def notices(self, name, namespace=None):
        query = {"fieldSelector": f"involvedObject.name={name}"}
        found = self.kube.items("Event", namespace or self.namespace, **query)
        return [each for each in found if each["source"].get("component") == "node-drainer"]

    def wait_blocked(self, name):
        return self.wait(lambda: self.notices(name), f"an Event on {name}")[0]["message"]
