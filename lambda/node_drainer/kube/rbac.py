"""The function's rights in the cluster: one definition for the installer, `rbac` and `check`."""

from typing import Any, NamedTuple

from ..settings import Settings
from . import fence

INSTALLATION_LABEL = "node-drainer/installation"
API_GROUP = "rbac.authorization.k8s.io"


class Rule(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]


# By kind, all that is installed, as a path has it. The fence comes first, so that no right is ever without it.
RESOURCES = {
    fence.POLICY: f"{fence.API_GROUP}/validatingadmissionpolicies",
    fence.BINDING: f"{fence.API_GROUP}/validatingadmissionpolicybindings",
    "ClusterRole": f"{API_GROUP}/clusterroles",
    "ClusterRoleBinding": f"{API_GROUP}/clusterrolebindings",
}


def fenced_rules(settings: Settings) -> list[Rule]:
    optional = {
        Rule("", "pods", ("patch", "delete")): settings.on_timeout in ("wait", "force"),
        Rule("apps", "deployments", ("patch",)): settings.keep_available,
    }
    return [rule for rule, wanted in optional.items() if wanted]


def rules(settings: Settings) -> list[Rule]:
    """Those that need no fence."""
    optional = {
        Rule("", "services", ("list",)): settings.load_balancer_hold,
        Rule("elbv2.k8s.aws", "targetgroupbindings", ("list",)): settings.load_balancer_hold,
        Rule("eks.amazonaws.com", "targetgroupbindings", ("list",)): settings.load_balancer_hold,
        Rule("apps", "deployments", ("get",)): settings.recovery_timeout,
        Rule("apps", "replicasets", ("get",)): settings.recovery_timeout,
        Rule("apps", "statefulsets", ("get",)): settings.recovery_timeout,
        Rule("apps", "deployments", ("list", "watch")): settings.keep_available,
        Rule("apps", "statefulsets", ("list", "watch")): settings.keep_available,
        Rule("", "resourcequotas", ("list",)): settings.keep_available,
        Rule("apps", "daemonsets", ("get",)): settings.required_daemon_sets,
    }
    return [
        Rule("", "nodes", ("get", "list", "watch", "patch")),
        Rule("", "pods", ("list", "watch")),
        Rule("", "pods/eviction", ("create",)),
        Rule("", "events", ("create",)),
        Rule("", "persistentvolumeclaims", ("get",)),
        Rule("", "persistentvolumes", ("list",)),
        Rule("batch", "jobs", ("list",)),
        Rule("policy", "poddisruptionbudgets", ("list", "watch")),
        Rule("storage.k8s.io", "volumeattachments", ("list", "watch")),
        Rule(fence.API_GROUP, "validatingadmissionpolicies", ("get",)),
        Rule(fence.API_GROUP, "validatingadmissionpolicybindings", ("get",)),
        *(rule for rule, wanted in optional.items() if wanted),
    ]


def aws_auth_entry(name: str, role_arn: str) -> dict[str, Any]:
    # aws-auth does not match an ARN that has the role's path in it.
    account, _, role = role_arn.partition(":role/")
    return {"rolearn": f"{account}:role/{role.rpartition('/')[2]}", "username": name, "groups": [name]}


def manifests(settings: Settings, name: str, by_installer: bool, fenced: bool = True) -> list[dict[str, Any]]:
    """The fence, a ClusterRole, and its binding to the group `name`. Without the fence, the rights behind it go too.

    Objects that a person applies have another name and no label, so the installer never prunes them.
    """
    metadata: dict[str, Any] = (
        {"name": name, "labels": {INSTALLATION_LABEL: name}} if by_installer else {"name": f"{name}-manual"}
    )
    wide = fenced_rules(settings) if fenced else []
    return [
        *(fence.manifests(name, metadata) if wide else ()),
        {
            "apiVersion": f"{API_GROUP}/v1",
            "kind": "ClusterRole",
            "metadata": metadata,
            "rules": [
                {"apiGroups": [rule.group], "resources": [rule.resource], "verbs": list(rule.verbs)}
                for rule in (*rules(settings), *wide)
            ],
        },
        {
            "apiVersion": f"{API_GROUP}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": API_GROUP, "kind": "ClusterRole", "name": metadata["name"]},
            "subjects": [{"apiGroup": API_GROUP, "kind": "Group", "name": name}],
        },
    ]
