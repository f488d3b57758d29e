"""Whether the set-up works, seen from inside the function. Every failure names its remedy."""

from collections.abc import Iterable
from functools import partial
from math import ceil

from . import fitness, groups, probes, rbac
from . import node as nodes
from .aws import AWS_ERRORS, is_denial
from .cluster import ClusterError, ClusterGone, Json, path
from .pods import tolerates
from .runtime import Runtime

Members = dict[str, list[groups.Instance]]

# Hooks take a call for each group, so a sweep checks a share, and all are seen in the alarm's period.
SWEEPS_PER_ROUND = 5


def _check(name: str, ok: bool, message: str) -> Json:
    return {"name": name, "ok": ok, "message": message}


def everything(runtime: Runtime, function_name: str) -> list[Json]:
    checks = access(runtime)
    reachable = all(each["ok"] for each in checks)
    try:
        members = groups.members(runtime.aws, runtime.installation.auto_scaling_groups)
    except AWS_ERRORS as error:
        fix = probes.DENIED if is_denial(error) else probes.ROUTE
        return [*checks, _check("groups", False, f"Cannot describe the groups: {error}. {fix}")]
    for service, why in probes.problems(runtime, function_name, list(members)).items():
        checks.append(_check(f"aws {service}", not why, why or "It answers, and allows each call."))
    checks += _groups(runtime, members, runtime.installation.auto_scaling_groups)
    required = partial(fitness.required, runtime.cluster, runtime.installation.required_daemon_sets)
    return checks + (_every_node(runtime, members) + _daemon_sets(required) if reachable else [])


def quick(runtime: Runtime, members: Members, required: fitness.Required) -> list[Json]:
    """The sweep's check, in a handful of calls however large the cluster."""
    names, turn = runtime.installation.auto_scaling_groups, int(runtime.clock.now() // 60)
    share = min(max(3, ceil(len(names) / SWEEPS_PER_ROUND)), len(names))
    due = {names[(turn * share + step) % len(names)] for step in range(share)}
    checks = access(runtime)
    if all(each["ok"] for each in checks):
        checks += _any_node(runtime, members) + _daemon_sets(required)
    return checks + _groups(runtime, members, [name for name in names if name in due or name not in members])


def _groups(runtime: Runtime, members: Members, names: Iterable[str]) -> list[Json]:
    installation = runtime.installation

    def problem(name: str) -> str:
        if name not in members:
            return f"There is no group {name}. Correct auto_scaling_groups and deploy again."
        try:
            hooks = runtime.aws["autoscaling"].describe_lifecycle_hooks(AutoScalingGroupName=name)["LifecycleHooks"]
        except AWS_ERRORS as error:
            return f"Cannot list the hooks of group {name}: {error}"
        wanted = [installation.name, *([installation.launch_hook] if installation.launch_gate else [])]
        if not (missing := [each for each in wanted if each not in {hook["LifecycleHookName"] for hook in hooks}]):
            return ""
        again = (
            "Deploy with enabled=false, then with enabled=true."
            if installation.enabled
            else "Deploy with enabled=true."
        )
        return f"Group {name} lacks hook {missing[0]}, so we hear nothing of its instances. {again}"

    return [_check(f"group {name}", not (why := problem(name)), why or f"Group {name} has our hook.") for name in names]


def _daemon_sets(read: fitness.Required) -> list[Json]:
    def problem(each: fitness.DaemonSet) -> str:
        if each.template is None:
            return f"There is no DaemonSet {each.name}, so every new node is rejected. Correct required_daemon_sets."
        tolerations = each.template["spec"].get("tolerations", ())
        if taints := [t["key"] for t in (fitness.STARTUP, fitness.UNHEALTHY) if not tolerates(tolerations, t)]:
            return f"DaemonSet {each.name} cannot start on a node that needs it. Let it tolerate {', '.join(taints)}."
        return ""

    try:
        required = read()
    except (ClusterError, ClusterGone) as error:
        return [_check("daemon sets", False, f"Cannot read the DaemonSets: {error}. Run the check again.")]
    return [
        _check(f"daemon set {each.name}", not (why := problem(each)), why or "It tolerates our taints.")
        for each in required
    ]


def _in_service(members: Members) -> list[str]:
    return [each.id for group in members.values() for each in group if each.state == "InService"]


_NO_NODE = "If they have had time to join, their group serves another cluster or their kubelets have failed."


def _every_node(runtime: Runtime, members: Members) -> list[Json]:
    try:
        joined = {node.instance_id for node in nodes.scan(runtime.cluster)}
    except (ClusterError, ClusterGone) as error:
        return [_check("nodes", False, f"Cannot list the nodes: {error}. Run the check again.")]
    instances = _in_service(members)
    if missing := [each for each in instances if each not in joined]:
        message = f"{len(missing)} of {len(instances)} instances match no node: {', '.join(missing[:10])}. {_NO_NODE}"
        return [_check("nodes", False, message)]
    return [_check("nodes", True, f"All {len(instances)} instances in service match a node.")]


def _any_node(runtime: Runtime, members: Members) -> list[Json]:
    """If no instance matches a node, every drain would end as node-not-found."""
    if not (instances := _in_service(members)):
        return []
    cluster, ours = runtime.cluster, set(instances)
    try:
        node = nodes.get(cluster, runtime.known_node) if runtime.known_node else None
        if node is None or node.instance_id not in ours:
            node = nodes.by_name(cluster, instances[0], [groups.machine(runtime.aws, instances[0]).dns_name])
        node = node or next((each for each in nodes.scan(cluster) if each.instance_id in ours), None)
    except (ClusterError, ClusterGone) as error:
        return [_check("nodes", False, f"Cannot list the nodes: {error}")]
    runtime.known_node = node.name if node else ""
    return (
        [] if node else [_check("nodes", False, f"No instance in service matches a node of {cluster.name}. {_NO_NODE}")]
    )


def access(runtime: Runtime) -> list[Json]:
    """The cluster answers, knows us, and grants every right."""
    try:
        missing = _missing_rights(runtime)
    except ClusterGone as error:
        return [_check("cluster", False, f"{error}. Correct cluster_name and deploy again, or destroy the stack.")]
    except ClusterError as error:
        return [_check("cluster", False, remedy(runtime, error))]
    automatic = runtime.installation.cluster_access == "automatic"
    fix = "Apply the output of `node-drainer rbac`" + (", as the installer's were changed." if automatic else ".")
    return [
        _check("cluster", True, f"Cluster {runtime.cluster.name} answers and knows the function's role."),
        _check(
            "rights",
            not missing,
            f"The function may not {', '.join(missing)}. {fix}" if missing else "The function has every right.",
        ),
    ]


def _missing_rights(runtime: Runtime) -> list[str]:
    def review(kind: str, spec: Json) -> Json:
        return dict(runtime.cluster.request("POST", path(f"authorization.k8s.io/{kind}"), {"spec": spec})["status"])

    # One request lists what RBAC grants. In a namespace that does not exist, that is the cluster-wide rights.
    granted = review("selfsubjectrulesreviews", {"namespace": runtime.installation.name})["resourceRules"] or ()
    missing = []
    for group, resource, verbs in rbac.rules(runtime.installation):
        for verb in verbs:
            if any(
                group in rule["apiGroups"] and resource in rule["resources"] and verb in rule["verbs"]
                for rule in granted
                if not rule.get("resourceNames")
            ):
                continue
            # Wildcards and EKS access policies can grant it too, which only a direct question reveals.
            plural, _, subresource = resource.partition("/")
            asked = {"group": group, "resource": plural, "subresource": subresource, "verb": verb}
            if not review("selfsubjectaccessreviews", {"resourceAttributes": asked})["allowed"]:
                missing.append(f"{verb} {resource}")
    return missing


def remedy(runtime: Runtime, error: ClusterError) -> str:
    installation = runtime.installation
    try:
        cluster = runtime.cluster.describe()
    except (ClusterError, ClusterGone) as failure:
        return f"{failure}. The function needs eks:DescribeCluster, and in a VPC a NAT route or an EKS endpoint."
    if error.status == 401:
        unknown = f"Cluster {installation.cluster_name} does not know role {installation.role_arn}."
        if installation.cluster_access == "manual":
            return f"{unknown} Add the aws-auth entry that `node-drainer rbac` prints."
        if cluster.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP") == "CONFIG_MAP":
            return (
                f"{unknown} Its authentication mode CONFIG_MAP has no access entries. Switch it to "
                "API_AND_CONFIG_MAP, or deploy with cluster_access=manual."
            )
        return f"{unknown} Restore its access entry, with Kubernetes group {installation.name}."
    if error.status:
        return f"Cluster {installation.cluster_name} answered {error.status}: {error}. Look at its health in EKS."
    network = cluster.get("resourcesVpcConfig", {})
    public = network.get("endpointPublicAccess", True) and "0.0.0.0/0" in network.get(
        "publicAccessCidrs", ["0.0.0.0/0"]
    )
    if public:
        return f"{error}. Look at its health in EKS. If the function is in a VPC, give its subnets a route to it."
    return (
        f"{error}. Its endpoint is private or restricted: deploy with vpc_id, subnet_ids and security_group_ids, "
        "give the subnets a route to it, and open port 443 in the cluster's security group."
    )
