"""The node stays until ELB says that it has left its target groups."""

import pytest
from steps import BRIEFLY, EXCLUDE, LOCAL, command, fast_forward

from node_drainer.safeguards.load_balancer_hold.targets import Targets
from node_drainer_dev.traffic import SERVED, Client
from node_drainer_sandbox.aws.balancers import AUTO_MODE_API
from node_drainer_sandbox.cluster import workloads

CLUSTER = {"type": "LoadBalancer"}


def balance(world, kind="instance", name="web", spec=CLUSTER, **options):
    return world.box.balancers.add(workloads.service(world.namespace, name, **spec), kind, **options)


def asked(world):
    return world.calls("elasticloadbalancing")


def leaving(world, instance, group):
    """Start its drain. Returns once ELB has begun to drain it."""
    world.handle(world.terminate(instance), BRIEFLY)

    def is_excluded():  # One brief invocation may not get that far on slow cores.
        return EXCLUDE in world.node_of(instance)["metadata"]["labels"] or not world.resume(BRIEFLY).result(60)

    world.wait(is_excluded)
    world.wait(lambda: group.targets[instance.id].unwanted)
    world.jump(3)


def after(world, seconds):
    world.jump(seconds)
    return world.resume(BRIEFLY).result(60)


@pytest.mark.parametrize("kind", ["instance", "in-tree nlb", "classic"])
def test_the_node_stays_for_the_deregistration_delay_and_status_names_the_group(world, cli, kind):
    instance, _ = world.node(), world.node()
    leaving(world, instance, group := balance(world, kind))

    assert after(world, 270)["outcome"] == "in-progress"
    assert group.name in cli("status")[1]
    result = after(world, 31)

    assert (result["outcome"], "went without" in result["message"]) == ("drained", False)


def test_the_pod_of_a_local_service_serves_until_its_node_has_left(world):
    instance, other = world.node(), world.node()
    for name, home in {"here": instance, "there": other}.items():
        world.pod(name, home, app="web")
    leaving(world, instance, group := balance(world, spec=LOCAL))

    [pod] = after(world, 100)["pods"]

    assert (pod["reason"], group.name in pod["message"], world.terminating("here")) == ("load-balancer", True, False)
    world.jump(205)
    assert world.resume().result(60)["outcome"] == "drained"


def test_a_long_request_through_an_empty_node_is_not_cut_off(world):
    instance, other = world.node(), world.node()
    world.pod("web", other)
    client = Client(world.box, balance(world), seconds=120)
    fast_forward(world, world.start(world.terminate(instance)))
    world.jump(120)
    served = client.outcomes.total()
    world.wait(lambda: client.outcomes.total() > served)
    client.close()
    assert list(client.outcomes) == [SERVED]


def test_the_node_stays_until_its_pods_addresses_have_drained_and_the_plan_warns_of_a_short_grace_period(world):
    instance, other = world.node(), world.node()
    world.pod("web", instance)
    world.pod("patient", instance, terminationGracePeriodSeconds=300)
    world.pod("api", other)
    web, _, api = (balance(world, "ip", name, {"type": "ClusterIP"}) for name in ("web", "patient", "api"))
    [problem] = [
        each for each in world.handle(command("plan", instance))["problems"] if each["reason"] == "short-grace"
    ]
    assert (problem["pods"], "within 30s" in problem["message"]) == ([f"{world.namespace}/web"], True)

    world.handle(world.terminate(instance), BRIEFLY)
    world.wait(lambda: world.records()[0].emptied or not world.resume(BRIEFLY).result(60), "the node to be empty")
    world.wait(lambda: all(each.unwanted for each in web.targets.values()))

    assert "to drain the node's pods" in after(world, 270)["message"]
    assert (after(world, 40)["outcome"], api.arn in str(asked(world))) == ("drained", False)


def test_no_group_is_read_that_does_not_concern_the_node(world):
    instance, _ = world.node(), world.node(labels={"edge": "yes"})
    balance(world, node_labels={"edge": "yes"})
    world.handle(world.terminate(instance), BRIEFLY)
    assert (after(world, 60)["outcome"], asked(world)) == ("drained", [])


@pytest.mark.parametrize(("fault", "seconds"), [("AccessDenied", 61), ("Throttling", 125), ("no controller", 305)])
def test_if_elb_does_not_help_the_fixed_hold_remains_and_the_result_says_so(world, fault, seconds):
    instance, _ = world.node(), world.node()
    balance(world).managed = fault != "no controller"
    if fault != "no controller":
        world.fail("elasticloadbalancing", code=fault)
    assert world.handle(world.terminate(instance), BRIEFLY)["outcome"] == "in-progress"
    if fault == "Throttling":  # For a minute, it hopes to hear whether another target is healthy.
        world.jump(61)
        world.resume(BRIEFLY + 15).result(60)
    assert EXCLUDE in world.node_of(instance)["metadata"]["labels"]
    world.jump(seconds)
    result = world.resume(BRIEFLY + 15).result(60)  # A call that is throttled takes some seconds.
    assert (result["outcome"], "went without" in result["message"]) == ("drained", True)


def test_auto_modes_bindings_are_read_too(world):
    instance = world.node()
    world.pod("web", instance)
    balance(world, "ip", spec={"type": "ClusterIP"}, api=AUTO_MODE_API)
    world.start(world.terminate(instance))
    world.wait(lambda: any("to drain the node's pods" in each.message for each in world.records()))


def test_waiting_for_a_target_group_takes_no_invocation_and_the_message_names_the_service(world):
    instance, _ = world.node(), world.node()
    balance(world)
    result = world.handle(world.terminate(instance))
    assert (result["outcome"], f"of Service {world.namespace}/web" in result["message"]) == ("in-progress", True)
    world.jump(280)
    last = world.resume()
    world.passes()
    world.jump(35)
    assert last.result(60)["outcome"] == "drained"


def test_a_node_that_has_no_pod_of_the_only_service_which_is_local_goes_at_once(world):
    instance, other = world.node(), world.node()
    world.pod("web", other)
    balance(world, spec=LOCAL)
    assert (world.drain(instance)["outcome"], asked(world)) == ("drained", [])


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("ip", {"type": "ClusterIP"}),
        ("instance", LOCAL),
        ("instance", CLUSTER),
        ("in-tree nlb", LOCAL),
        ("classic", CLUSTER),
    ],
    ids=["ip", "local", "cluster", "in-tree nlb", "classic"],
)
def test_the_last_healthy_target_stays_until_a_new_one_is_healthy(world, kind, spec):
    def is_healthy(target):
        return target.healthy and not target.unwanted

    instance = world.node()
    world.workload("Deployment", "web", 2)
    world.ready(2)
    group = balance(world, kind, spec=spec, registration_seconds=180)
    old = list(group.targets.values())
    world.node()
    world.start(world.terminate(instance))
    world.wait(lambda: len(group.targets) > len(old) and world.evictions())
    for _ in range(2):
        world.jump(80)
        world.passes()
    assert [each for each in group.targets.values() if is_healthy(each)] in ([each] for each in old)

    world.jump(45)

    world.wait(lambda: world.jump(1) or not any(map(is_healthy, old)))
    assert any(map(is_healthy, group.targets.values()))


def test_at_most_half_of_the_nodes_of_a_local_service_leave_load_balancers_at_once(world):
    world.configure(guard_rollouts=False)
    instances = [world.node() for _ in range(4)]
    for number, home in enumerate(instances):
        world.pod(f"web-{number}", home, app="web")
    balance(world, spec=LOCAL)
    for instance in instances[:2]:
        world.start(world.terminate(instance))
        world.wait(lambda: EXCLUDE in world.node_of(instance)["metadata"]["labels"])  # noqa: B023
    third = world.handle(world.terminate(instances[2]), BRIEFLY)
    assert EXCLUDE not in world.node_of(instances[2])["metadata"]["labels"]
    assert "cannot do without this target yet" in third["pods"][0]["message"]


def test_a_spot_notice_asks_nothing(world):
    instance, _ = world.node(), world.node()
    balance(world)
    assert (world.handle(world.notice(instance))["outcome"], asked(world)) == ("drained", [])


def test_twenty_drains_share_their_answers(world):
    instances = [world.node() for _ in range(21)][1:]
    groups = [balance(world, name=f"web-{number}") for number in range(3)]
    began = world.clock.now()
    assert {world.handle(world.terminate(each), 60)["outcome"] for each in instances} == {"in-progress"}
    world.wait(lambda: all(groups[0].targets[each.id].unwanted for each in instances))
    seconds = world.clock.now() - began

    assert 1 <= len(asked(world)) <= len(groups) * (2 + seconds / 10)
    assert (world.box.balancers.throttled, {each.notes(Targets).holder != "" for each in world.records()}) == (
        0,
        {True},
    )
