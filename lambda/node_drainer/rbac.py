"""The function's rights in the cluster: one definition for the installer, `rbac` and `check`."""

from typing import Any, NamedTuple

from .settings import Settings

INSTALLATION_LABEL = "node-drainer/installation"
API_GROUP = "rbac.authorization.k8s.io"


class Rule(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]


def rules(settings: Settings) -> list[Rule]:
    on_deployments = ("get",) * bool(settings.recovery_timeout) + ("list", "watch", "patch") * settings.keep_available
    optional = {
        Rule("", "services", ("list",)): settings.load_balancer_hold,
        Rule("apps", "deployments", on_deployments): on_deployments,
        Rule("apps", "replicasets", ("get",)): settings.recovery_timeout,
        Rule("apps", "statefulsets", ("get",)): settings.recovery_timeout,
        Rule("apps", "daemonsets", ("get",)): settings.required_daemon_sets,
    }
    return [
        Rule("", "nodes", ("get", "list", "watch", "patch")),
        Rule("", "pods", ("list", "watch", "delete") if settings.on_timeout == "force" else ("list", "watch")),
        Rule("", "pods/eviction", ("create",)),
        Rule("", "events", ("create",)),
        Rule("", "persistentvolumeclaims", ("get",)),
        Rule("", "persistentvolumes", ("list",)),
        Rule("batch", "jobs", ("list",)),
        Rule("policy", "poddisruptionbudgets", ("list", "watch")),
        Rule("storage.k8s.io", "volumeattachments", ("list", "watch")),
        *(rule for rule, wanted in optional.items() if wanted),
    ]


def aws_auth_entry(name: str, role_arn: str) -> dict[str, Any]:
    # aws-auth does not match an ARN that has the role's path in it.
    account, _, role = role_arn.partition(":role/")
    return {"rolearn": f"{account}:role/{role.rpartition('/')[2]}", "username": name, "groups": [name]}


def manifests(settings: Settings, name: str, by_installer: bool) -> list[dict[str, Any]]:
    """A ClusterRole, and its binding to the group `name`.

    Objects that a person applies have another name and no label, so the installer never prunes them.
    """
    metadata: dict[str, Any] = (
        {"name": name, "labels": {INSTALLATION_LABEL: name}} if by_installer else {"name": f"{name}-manual"}
    )
    return [
        {
            "apiVersion": f"{API_GROUP}/v1",
            "kind": "ClusterRole",
            "metadata": metadata,
            "rules": [
                {"apiGroups": [rule.group], "resources": [rule.resource], "verbs": list(rule.verbs)}
                for rule in rules(settings)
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
