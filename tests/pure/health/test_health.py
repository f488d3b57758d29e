"""The two definitions."""

import pytest

from node_drainer.health.back import WorkloadStatus, judge
from node_drainer.health.fit import Need, lack, why_starting, why_unfit
from node_drainer.model.demand import Rules
from node_drainer.model.host import Host
from node_drainer.model.node import Node
from node_drainer.model.pod import Pod
from node_drainer.model.workload import Controller

NOW, TIMEOUT = 100_000, 300
NEED = Need(Rules(tolerations=((("key", "arch"), ("operator", "Exists")),)), ("nvidia.com/gpu",))
CRASHING = {"ready": False, "failing": True, "restarts": 3, "last_run": 1}


@pytest.mark.parametrize(
    ("key", "effect", "fit"),
    [
        ("nidhogg.uswitch.com/kube-system.kiam", "NoSchedule", False),
        ("node.cilium.io/agent-not-ready", "NoExecute", False),
        ("arch", "NoSchedule", True),
        ("anything", "PreferNoSchedule", True),
    ],
)
def test_a_startup_taint_or_one_that_a_pod_does_not_tolerate_makes_a_node_unfit(key, effect, fit):
    node = Node("new", taints=({"key": key, "effect": effect},), devices=("nvidia.com/gpu",))
    assert (why_starting(node) + lack(Host.of(node, {}), node.devices, NEED) == "") is fit


def test_a_node_must_have_joined_be_ready_and_offer_the_devices():
    assert [why_unfit(each).split()[-1] for each in (None, Node("new", ready="Unknown"))] == ["id", "Ready"]
    assert lack(Host.of(Node("new"), {}), (), NEED) == "the node offers no nvidia.com/gpu"


def pod(age=0, **fields):
    return Pod("ns", "web", "uid", {}, **{"since": NOW - age, "created": NOW - age} | fields)


def status(pods, wanted=1, not_back_for=0, controller=None, **more):
    followed = {"namespace": "ns", "known_as": "Deployment/web", "ready": wanted} | more
    followed["doubt"] = {"since": NOW - not_back_for, "short_since": NOW - not_back_for} | more.get("doubt", {})
    return judge(followed, pods, controller, NOW, TIMEOUT).status


CASES = {
    "ready": (WorkloadStatus.BACK, [pod()], {}),
    "unready for a while": (WorkloadStatus.STARTING, [pod(299, ready=False)], {"not_back_for": 299}),
    "late": (WorkloadStatus.DOWN, [pod(300, ready=False)], {"not_back_for": 300}),
    "as slow as its probe allows": (
        WorkloadStatus.STARTING,
        [pod(480, ready=False, start_allowance=600)],
        {"not_back_for": 480},
    ),
    "as slow as the last": (WorkloadStatus.STARTING, [pod(480, ready=False)], {"not_back_for": 480, "took": 250}),
    "each pod has its own clock": (
        WorkloadStatus.STARTING,
        [pod(240), pod(100, ready=False)],
        {"not_back_for": 340, "wanted": 2},
    ),
    "crash loop": (WorkloadStatus.DOWN, [pod(40, **CRASHING)], {}),
    "two crashes": (WorkloadStatus.STARTING, [pod(20, **CRASHING | {"restarts": 2})], {}),
    "one more crash in an old pod": (WorkloadStatus.STARTING, [pod(**CRASHING | {"last_run": 86400})], {}),
    "between two crashes": (WorkloadStatus.DOWN, [pod(60, restarts=4, last_run=40)], {"doubt": {"down": True}}),
    "it has outlived its crashes": (WorkloadStatus.BACK, [pod(80, restarts=4, last_run=40)], {"doubt": {"down": True}}),
    "beside one that was broken before": (WorkloadStatus.STARTING, [pod(9999, **CRASHING), pod(ready=False)], {}),
    "still stopping": (
        WorkloadStatus.STARTING,
        [pod(deleted_at=NOW + 1)],
        {"not_back_for": 900, "controller": Controller(1)},
    ),
    "an operator's, down and then deleted": (WorkloadStatus.UNKNOWN, [], {"not_back_for": 30, "doubt": {"down": True}}),
    "an operator's, down and made again": (WorkloadStatus.DOWN, [], {"not_back_for": 5, "doubt": {"down": True}}),
    "no pod from a known controller": (WorkloadStatus.DOWN, [], {"not_back_for": 300, "controller": Controller(1)}),
    "no pod from an unknown one": (WorkloadStatus.UNKNOWN, [], {"not_back_for": 300}),
    "behind a starting member": (
        WorkloadStatus.STARTING,
        [],
        {"not_back_for": 400, "controller": Controller(1, [pod(9, ready=False)])},
    ),
    "scaled to zero": (WorkloadStatus.BACK, [], {"controller": Controller(0), "doubt": {"down": True}}),
    "made again and again": (WorkloadStatus.DOWN, [pod(5, ready=False)], {"not_back_for": 4000}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_workload_is_down_only_on_evidence(case):
    expected, pods, options = CASES[case]
    assert status(pods, **options) is expected


def test_a_member_that_is_not_made_while_an_earlier_one_has_no_room_lacks_room_too():
    followed = {"namespace": "ns", "known_as": "StatefulSet/web", "ready": 1}
    earlier = Controller(1, [pod(ready=False, unschedulable=True, trouble="1 Insufficient cpu")])
    assert judge(followed, [], earlier, NOW, TIMEOUT).workload["no_room"] is True
