"""A drain goes on without a safeguard that fails, and says so."""

import pytest
from steps import EXCLUDE, LOCAL, fast_forward, serve

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster.kube import KubeError, url


@pytest.fixture
def refuse_the_label(world):
    """Have a real admission policy refuse the load balancer label."""
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
    bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
    metadata, probe = {"name": world.namespace}, f"probe-{world.namespace}"

    def is_refused():
        node = {"kind": "Node", "metadata": {"name": probe, "labels": {EXCLUDE: "true"}}}
        try:
            world.kube.call("POST", url("Node"), node, dryRun="All")
        except KubeError as error:
            return "label is reserved" in str(error)
        return False

    def refuse(reason):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["nodes"]}
        expression = f"!has(object.metadata.labels) || !('{EXCLUDE}' in object.metadata.labels)"
        validation = {"expression": expression, "message": "that label is reserved", "reason": reason}
        policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        binding = {"policyName": world.namespace, "validationActions": ["Deny"]}
        world.kube.call("POST", policies, {"metadata": metadata, "spec": policy})
        world.kube.call("POST", bindings, {"metadata": metadata, "spec": binding})
        world.wait(is_refused, "the policy to apply")

    yield refuse
    for collection in (bindings, policies):
        world.kube.call("DELETE", collection, fieldSelector=f"metadata.name={world.namespace}")
    world.wait(lambda: not is_refused(), "the policy to go")


def assert_drained_without(safeguard, result, instance):
    assert (result["outcome"], result["lifecycle_result"], instance.killed) == ("drained", "CONTINUE", [])
    assert "without" in result["message"]
    assert safeguard in result["message"]


def seconds_held(world, instance):
    action = world.action(instance)
    return action.ended - action.started


@pytest.mark.parametrize(("reason", "status"), [("Invalid", 422), ("Forbidden", 403)])
@pytest.mark.parametrize("node", ["empty", "with a Local pod"])
def test_a_drain_goes_on_without_a_load_balancer_label_that_admission_refuses(
    world, refuse_the_label, reason, status, node
):
    world.configure(drain_timeout="20m")
    instance, _ = world.node(), world.node()
    serve(world, "web", **LOCAL)
    serve(world, "any-node", type="NodePort")
    if node != "empty":
        world.pod("web", instance)
    refuse_the_label(reason)
    drain = world.start(world.terminate(instance))
    world.wait(
        lambda: status in [each["responseStatus"]["code"] for each in world.requests("patch", "nodes")], "the refusal"
    )

    assert_drained_without("load balancer", fast_forward(world, drain), instance)
    if node == "empty":
        assert seconds_held(world, instance) < 180


@pytest.mark.parametrize("status", [403, 504])
@pytest.mark.parametrize("timeout", ["20m", "1m"], ids=["with time to spare", "with the deadline inside the wait"])
def test_a_drain_goes_on_without_attachments_that_cannot_be_read(world, status, timeout):
    world.configure(drain_timeout=timeout)
    instance = world.node()
    world.pod_with_volume("db", instance)
    refused = []

    @world.before_request
    def no_attachments(_, target):
        if target.endswith("/volumeattachments"):
            refused.append(target)
            raise ClusterError("attachments cannot be listed", status)

    drain = world.start(world.terminate(instance))
    world.wait(lambda: refused and not world.pods(), "an empty node, and the refusal")

    assert_drained_without("volume", fast_forward(world, drain), instance)
    assert seconds_held(world, instance) < 180
