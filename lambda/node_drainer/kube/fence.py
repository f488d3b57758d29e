"""The admission policies that narrow two wide rights: to patch Deployments, and to delete pods.

A policy can read a pod's node only as a parameter, and is then evaluated once for each node, whoever asks. So the
function labels a pod before it deletes it, and only pods with that label pay for the look at the nodes.
"""

from collections.abc import Sequence
from typing import Any

from ..model.mark import MARKED
from ..model.pod import OVERDUE, RESTARTED

API_GROUP = "admissionregistration.k8s.io"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
# The API server changes these with any write.
_BOOKKEEPING = ("generation", "managedFields")


def _same(path: str, but: Sequence[str] = ()) -> str:
    """CEL for: the map at this path is unchanged, except for these keys."""
    new, old = (f"dyn({root}).?{path.replace('.', '.?')}.orValue({{}})" for root in ("object", "oldObject"))
    free = f"k in {list(but)}"
    return f"{new}.all(k, {free} || (k in {old} && {new}[k] == {old}[k])) && {old}.all(k, {free} || k in {new})"


def _rule(group: str, resource: str, *operations: str) -> dict[str, Any]:
    return {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": list(operations)}


def _check(resource: str, operation: str, message: str, *conditions: str) -> dict[str, str]:
    other = f"request.resource.resource != '{resource}' || request.operation != '{operation}'"
    return {"expression": f"{other} || ({' && '.join(conditions)})", "message": message, "reason": "Forbidden"}


def manifests(group: str, metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """For requests by that Kubernetes group. The user's name varies."""
    ours = [{"name": "drainer", "expression": f"has(request.userInfo.groups) && '{group}' in request.userInfo.groups"}]
    only_marked = "The node drainer may delete only pods on nodes that it has marked."
    writes = {
        "matchConstraints": {
            "resourceRules": [_rule("apps", "deployments", "UPDATE"), _rule("", "pods", "UPDATE", "DELETE")]
        },
        "validations": [
            _check(
                "deployments",
                "UPDATE",
                f"The node drainer may change only the annotation {RESTARTED} of a Deployment's template.",
                _same("metadata", _BOOKKEEPING),
                _same("spec", ["template"]),
                _same("spec.template", ["metadata"]),
                _same("spec.template.metadata", ["annotations"]),
                _same("spec.template.metadata.annotations", [RESTARTED]),
            ),
            _check(
                "pods",
                "UPDATE",
                f"The node drainer may change only the label {OVERDUE} of a pod.",
                _same("metadata", [*_BOOKKEEPING, "labels"]),
                _same("metadata.labels", [OVERDUE]),
                _same("spec"),
            ),
            _check(
                "pods",
                "DELETE",
                only_marked,
                f"'{OVERDUE}' in oldObject.metadata.?labels.orValue({{}})",
                "has(dyn(oldObject).spec.nodeName)",
            ),
        ],
    }
    is_elsewhere = "oldObject.spec.?nodeName.orValue('') != params.metadata.name"
    nodes = {
        "paramKind": {"apiVersion": "v1", "kind": "Node"},
        "matchConstraints": {
            "resourceRules": [_rule("", "pods", "DELETE")],
            "objectSelector": {"matchExpressions": [{"key": OVERDUE, "operator": "Exists"}]},
        },
        "validations": [_check("pods", "DELETE", only_marked, is_elsewhere)],
    }
    unmarked = {
        "selector": {"matchExpressions": [{"key": MARKED, "operator": "DoesNotExist"}]},
        "parameterNotFoundAction": "Allow",
    }
    made = []
    for suffix, policy, binding in (("writes", writes, {}), ("nodes", nodes, {"paramRef": unmarked})):
        name = f"{metadata['name']}-{suffix}"
        specs = {
            POLICY: {"failurePolicy": "Fail", "matchConditions": ours, **policy},
            BINDING: {"policyName": name, "validationActions": ["Deny"], **binding},
        }
        made += [
            {"apiVersion": f"{API_GROUP}/v1", "kind": kind, "metadata": metadata | {"name": name}, "spec": spec}
            for kind, spec in specs.items()
        ]
    return made
