"""The admission policies around the rights to patch Deployments and delete pods, tried with the function's identity."""

import pytest

from node_drainer.kube import fence, rbac
from node_drainer.kube.cluster import ClusterError, path
from node_drainer.model.pod import OVERDUE, RESTARTED

CHECK = {"command": "check"}


def refusal(world, method, url, body=None):
    try:
        world.runtime.cluster.request(method, url, body)
    except ClusterError as error:
        return f"{error.status} {error}"
    return ""


def in_template(**parts):
    return {"spec": {"template": parts}}


def test_it_may_set_and_remove_our_annotation_on_a_deployment_and_change_nothing_else(world):
    world.workload("Deployment", "web", 0)
    url = path("apps/deployments", world.namespace, "web")
    ours = {RESTARTED: "now"}
    for patch in (
        in_template(spec={"containers": [{"name": "main", "image": "another"}]}),
        in_template(spec={"serviceAccountName": "admin"}, metadata={"annotations": ours}),
        in_template(metadata={"annotations": ours | {"another": "one"}}),
        in_template(metadata={"annotations": {"sandbox/start-seconds": None}}),
        in_template(metadata={"labels": {"another": "one"}}),
        {"spec": {"replicas": 1}},
        {"spec": {"paused": True}},
        {"metadata": {"annotations": ours}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
    ):
        assert "may change only" in refusal(world, "PATCH", url, patch), patch
    for value in ("now", "later", None):
        assert refusal(world, "PATCH", url, in_template(metadata={"annotations": {RESTARTED: value}})) == ""
    assert world.kube.patch("Deployment", world.namespace, "web", {"spec": {"paused": True}})["spec"]["paused"]


def test_it_may_delete_only_a_pod_on_a_node_that_we_have_marked(world):
    marked, other = world.node(), world.node()
    world.stuck(marked, "here")
    world.pod("there", other)
    world.workload("StatefulSet", "nowhere", 1, nodeSelector={"no": "node"})
    world.wait(lambda: world.get("nowhere-0"))
    world.start({"command": "drain", "node": marked.node})
    world.wait_marked(marked)
    urls = {name: path("pods", world.namespace, name) for name in ("here", "there", "nowhere-0")}

    for url in urls.values():
        assert "only pods on nodes that it has marked" in refusal(world, "DELETE", url)
        for patch in ({"metadata": {"labels": {"app": None}}}, {"spec": {"activeDeadlineSeconds": 1}}):
            assert "may change only" in refusal(world, "PATCH", url, patch)
        assert refusal(world, "PATCH", url, {"metadata": {"labels": {OVERDUE: "true"}}}) == ""

    def answers(query):
        print(found := {name: refusal(world, "DELETE", url + query) for name, url in urls.items()})
        return {name: text[:3] for name, text in found.items()}

    wanted = {"here": "", "there": "403", "nowhere-0": "403"}
    world.wait(lambda: answers("?dryRun=All") == wanted, "the API server's cache of nodes")
    assert answers("") == wanted
    world.kube.delete("Pod", world.namespace, "there")
    world.wait(lambda: world.get("there") is None)


@pytest.fixture
def install_again(world):
    """Run the installer in this process. The cluster serves no admission policy if `served` is false."""

    def run(served=True):
        with pytest.MonkeyPatch.context() as patch:
            for kind in () if served else (fence.POLICY, fence.BINDING):
                patch.setitem(rbac.RESOURCES, kind, "unserved.example.com/policies")
            world.run_installer()

    yield run
    run()
    world.workload("Deployment", "probe", 0)
    url = path("apps/deployments", world.namespace, "probe")
    world.wait(lambda: "may change only" in refusal(world, "PATCH", f"{url}?dryRun=All", {"spec": {"replicas": 1}}))


def remove_the_fence(world):
    for kind in (fence.BINDING, fence.POLICY):
        for suffix in ("writes", "nodes"):
            world.kube.delete(kind, None, f"{world.name}-{suffix}")


def test_check_fails_while_a_right_has_no_fence(world, install_again):
    remove_the_fence(world)
    [failed] = [each for each in world.handle(CHECK)["checks"] if not each["ok"]]
    assert "no admission policy fences that" in failed["message"]
    install_again()
    assert world.handle(CHECK)["ok"]


def test_where_no_policy_can_be_installed_the_rights_are_not_granted_and_a_drain_says_what_it_lacked(
    world, install_again
):
    remove_the_fence(world)
    install_again(served=False)
    rules = world.kube.get("ClusterRole", None, world.name)["rules"]
    assert [each["resources"] for each in rules if {"patch", "delete"} & set(each["verbs"])] == [["nodes"]]
    checked = world.handle(CHECK)
    assert (checked["ok"], "fence" in [each["name"] for each in checked["warnings"]]) == (True, True)

    instance = world.node()
    world.workload("Deployment", "solo", 1)
    world.kube.patch(
        "Deployment", world.namespace, "solo", {"metadata": {"annotations": {"node-drainer/keep-available": "true"}}}
    )
    world.ready(1)
    world.node()
    [pod] = world.drain(instance)["pods"]

    assert (pod["state"], pod["reason"], "the restart was refused" in pod["message"]) == ("evicted", "no-spare", True)
