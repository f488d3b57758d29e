"""The node stays until ELB says that it has left its target groups."""

import pytest
from steps import BRIEFLY, EXCLUDE, LOCAL, command, hurry_to_the_end

from node_drainer.safeguards.load_balancer_hold.targets import Targets
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.scenarios.traffic import SERVED, Client

CLUSTER = {"type": "LoadBalancer"}


def balance(world, kind="instance", name="web", spec=CLUSTER, **options):
    return world.box.balancers.add(workloads.service(world.namespace, name, **spec), kind, **options)


def asked(world):
    return world.calls("elasticloadbalancing")


def leaving(world, instance, group):
    """Start its drain. Returns once ELB has begun to drain it."""
    world.handle(world.terminate(instance), BRIEFLY)

    def is_excluded():  # One brief invocation may not get that far on slow cores.
        return EXCLUDE in world.node_of(instance)["metadata"]["labels"] or not world.resume(BRIEFLY).result(20)

    world.wait(is_excluded)
    world.wait(lambda: group.targets[instance.id].unwanted)
    world.jump(3)


def after(world, seconds):
    world.jump(seconds)
    return world.resume(BRIEFLY).result(20)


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
    assert world.resume().result(20)["outcome"] == "drained"


def test_a_long_request_through_an_empty_node_is_not_cut_off(world):
    instance, other = world.node(), world.node()
    world.pod("web", other)
    client = Client(world.box, balance(world), seconds=120)
    hurry_to_the_end(world, world.start(world.terminate(instance)))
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
    assert EXCLUDE in world.node_of(instance)["metadata"]["labels"]
    world.jump(seconds)
    result = world.resume(BRIEFLY + 15).result(40)  # A call that is throttled takes some seconds.
    assert (result["outcome"], "went without" in result["message"]) == ("drained", True)


def test_a_spot_notice_asks_nothing(world):
    instance, _ = world.node(), world.node()
    balance(world)
    assert (world.handle(world.notice(instance))["outcome"], asked(world)) == ("drained", [])


def test_fifty_drains_share_their_answers(world):
    instances = [world.node() for _ in range(51)][1:]
    groups = [balance(world, name=f"web-{number}") for number in range(3)]
    began = world.clock.now()
    assert {world.handle(world.terminate(each), 60)["outcome"] for each in instances} == {"in-progress"}
    world.wait(lambda: all(groups[0].targets[each.id].unwanted for each in instances))
    seconds = world.clock.now() - began

    assert 1 <= len(asked(world)) <= len(groups) * (1 + seconds / 10)
    assert (world.box.balancers.throttled, {each.notes(Targets).holder != "" for each in world.records()}) == (
        0,
        {True},
    )
