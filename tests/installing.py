"""Shared by the tests of the ways to install."""

from node_drainer.kube import rbac
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.processes import until


def inventory(box):
    return {
        "functions": set(box.functions.functions),
        "roles": set(box.iam.roles),
        "rules": set(box.bus.rules),
        "entries": set(box.eks.entries),
        "hooks": {name for group in box.fleet.groups.values() for name in group.hooks},
        "logs": {each["logGroupName"] for each in box.client("logs").describe_log_groups()["logGroups"]},
        "topics": {each["TopicArn"] for each in box.client("sns").list_topics()["Topics"]},
        "tables": set(box.client("dynamodb").list_tables()["TableNames"]),
    }


def rbac_names(box):
    return {each["metadata"]["name"] for kind in rbac.RESOURCES for each in box.kube.items(kind)}


def drain_a_node(box, group):
    """Scale in, and let the deployed rule and bundle do the rest."""
    instance = box.fleet.add(group)
    box.kube.create(workloads.pod("default", "app", instance.node))
    until(lambda: box.kube.get("Pod", "default", "app")["status"]["phase"] == "Running", "the pod to run")
    box.bus.delivering = True
    try:
        box.fleet.terminate(instance)
        until(lambda: instance.state == "Terminated" and not box.functions.busy, "the drain")
    finally:
        box.bus.delivering = False
        box.clear("default")
    assert instance.killed == []
