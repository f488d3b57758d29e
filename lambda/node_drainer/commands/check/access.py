"""Whether the cluster answers, knows the function's role, and grants it every right."""

from typing import TypedDict

from ...kube import rbac
from ...kube.cluster import ClusterError, ClusterGone, path, tolerating
from ...model.wire import Json
from ...outside.clients import Clients

NO_FENCE = "The cluster has no admission policy of ours"


class Finding(TypedDict):
    name: str
    ok: bool
    message: str


def finding(name: str, problem: str, otherwise: str = "") -> Finding:
    return {"name": name, "ok": not problem, "message": problem or otherwise}


def access(clients: Clients, thorough: bool = False) -> list[Finding]:
    """A sweep reads the fence only if a right is missing."""
    wide = [f"{verb} {rule.resource}" for rule in rbac.fenced_rules(clients.installation) for verb in rule.verbs]
    try:
        missing = _missing_rights(clients)
        unfenced = bool(wide and (thorough or missing) and set(missing) <= set(wide)) and not _is_fenced(clients)
    except ClusterGone as error:
        return [finding("cluster", f"{error}. Correct cluster_name and deploy again, or destroy the stack.")]
    except ClusterError as error:
        return [finding("cluster", remedy(clients, error))]
    fix = "Apply the output of `node-drainer rbac`."
    if clients.installation.cluster_access == "automatic":
        fix = f"Someone has changed the RBAC that the stack applied. {fix}"
    problem = f"The function may not {', '.join(missing)}. {fix}" if missing else ""
    granted = "The function has every right."
    if unfenced and (open_wide := [each for each in wide if each not in missing]):
        problem = f"The function may {', '.join(open_wide)}, and no admission policy fences that. {fix}"
    elif unfenced:
        problem, granted = "", f"{NO_FENCE}, so the function may not {', '.join(wide)}. Drains go without that."
    return [
        finding("cluster", "", f"Cluster {clients.cluster.name} answers and knows the function's role."),
        finding("rights", problem, granted),
    ]


def _is_fenced(clients: Clients) -> bool:
    def is_in_place(manifest: Json) -> bool:
        found = None
        with tolerating(404):  # A cluster that serves no such kind.
            found = clients.cluster.get(path(rbac.RESOURCES[manifest["kind"]], name=manifest["metadata"]["name"]))
        keys = ("validations", "matchConditions", "validationActions")
        return found is not None and all(found["spec"].get(key) == manifest["spec"].get(key) for key in keys)

    either = (rbac.manifests(clients.installation, clients.installation.name, by) for by in (True, False))
    return any(all(is_in_place(each) for each in manifests if "spec" in each) for manifests in either)


def _missing_rights(clients: Clients) -> list[str]:
    def review(kind: str, spec: Json) -> Json:
        return dict(clients.cluster.request("POST", path(f"authorization.k8s.io/{kind}"), {"spec": spec})["status"])

    # One request lists what RBAC grants. In a namespace that does not exist, that is the cluster-wide rights.
    granted = review("selfsubjectrulesreviews", {"namespace": clients.installation.name})["resourceRules"] or ()
    missing = []
    for group, resource, verbs in (*rbac.rules(clients.installation), *rbac.fenced_rules(clients.installation)):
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


def remedy(clients: Clients, error: ClusterError) -> str:
    installation = clients.installation
    try:
        cluster = clients.cluster.describe()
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
    is_open = "0.0.0.0/0" in network.get("publicAccessCidrs", ["0.0.0.0/0"])
    if is_open and network.get("endpointPublicAccess", True):
        return f"{error}. Look at its health in EKS. If the function is in a VPC, give its subnets a route to it."
    return (
        f"{error}. Its endpoint is private or restricted: deploy with vpc_id, subnet_ids and security_group_ids, "
        "give the subnets a route to it, and open port 443 in the cluster's security group."
    )
