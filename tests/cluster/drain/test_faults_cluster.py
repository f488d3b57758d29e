"""An API server that works in part: it throttles, is slow, or answers nonsense."""

import itertools
import threading

import pytest
from servers import ENDLESS, NONSENSE, WRONG, refusal
from steps import command, fast_forward, stored

from node_drainer.kube import cluster as cluster_module
from node_drainer_sandbox.cluster import workloads
from world import states

REQUESTS = {
    "reading the node": lambda asked: asked.method == "GET" and "/nodes/" in asked.path,
    "marking the node": lambda asked: asked.method == "PATCH",
    "listing its pods": lambda asked: asked.path.endswith("/pods") and "watch" not in asked.query,
    "evicting": lambda asked: asked.path.endswith("/eviction"),
}


@pytest.fixture
def short_limits(monkeypatch):
    for name in ("READ_SECONDS", "WRITE_SECONDS"):
        monkeypatch.setattr(cluster_module, name, 1)


def test_a_drain_polls_when_every_watch_is_refused(world, front):
    world.stuck(instance := world.node())
    world.pod("app", instance)
    refused = front.answer(refusal(429), lambda asked: "watch" in asked.query)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.get("app") is None, "the eviction")
    world.wait_blocked("stuck")

    world.unstick()

    assert (fast_forward(world, drain)["outcome"], instance.killed) == ("drained", [])
    assert refused
    assert world.requests("watch") == []


@pytest.mark.parametrize("status", [403, 504])
def test_without_a_list_of_budgets_pods_are_evicted_and_the_api_server_keeps_the_budgets(world, front, status):
    world.stuck(instance := world.node())
    world.pod("app", instance)
    refused = front.answer(refusal(status), lambda asked: "poddisruptionbudgets" in asked.path)
    drain = world.start(world.terminate(instance))

    world.wait(lambda: {("app", 201), ("stuck", 429)} <= set(world.evictions()), "both evictions")
    assert (world.terminating("stuck"), instance.state) == (False, "Terminating:Wait")
    world.unstick()

    assert (fast_forward(world, drain)["outcome"], instance.killed) == ("drained", [])
    assert refused


@pytest.mark.parametrize(("work", "outcome", "state"), [("plan", "planned", "evict"), ("drain", "drained", "evicted")])
def test_a_page_that_is_throttled_is_asked_for_again(world, front, monkeypatch, work, outcome, state):
    monkeypatch.setattr(cluster_module, "PAGE", 1)
    instance, names = world.node(), [f"app-{number}" for number in range(12)]
    for name in names:
        world.kube.create(workloads.pod(world.namespace, name, instance.node))
    world.ready(len(names))
    pages = itertools.count(1)
    refused = front.answer(refusal(429), lambda asked: "continue" in asked.query and next(pages) % 10 == 0)

    result = world.start(command("plan", instance) if work == "plan" else world.terminate(instance)).result(60)

    assert (result["outcome"], instance.killed) == (outcome, [])
    assert states(result) == dict.fromkeys(names, (state, "no-owner"))
    assert front.asked.count(refused[0]) > 1


def test_the_lease_and_the_heartbeats_go_on_during_a_pass_of_two_minutes(world):
    instance, listing, answer = world.node(), threading.Event(), threading.Event()

    @world.before_request
    def slow_list(_, target):
        if target.endswith("/pods"):
            listing.set()
            answer.wait(60)

    drain = world.start(world.terminate(instance))
    world.wait(listing.is_set, "the first pass")
    try:
        for _ in range(4):
            before = world.clock.now()
            world.jump(30)
            world.wait(lambda: stored(world, "open")[0]["lease_until"] > world.clock.now() + 15, "the renewal")
            world.wait(lambda: world.action(instance).beaten > before + 29, "a heartbeat")  # noqa: B023
            assert world.sweep()[1] == []
    finally:
        answer.set()

    assert (drain.result(60)["outcome"], instance.state) == ("drained", "Terminated")


@pytest.mark.parametrize("answer", ["HTML", "{}", "endless body"])
@pytest.mark.parametrize("step", REQUESTS)
def test_a_wrong_answer_is_a_failed_request_and_is_tried_again(world, front, short_limits, step, answer):
    world.pod("app", instance := world.node())
    answered = front.answer(WRONG[answer], REQUESTS[step], times=1)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: answered, "the wrong answer")

    world.wait(lambda: drain.done() or world.jump(0.25), "the end of the drain")

    assert (drain.result()["outcome"], instance.killed) == ("drained", [])
    assert ("app", 201) in world.evictions()


@pytest.mark.parametrize("answer", WRONG)
def test_an_api_server_that_only_answers_wrongly_holds_the_instance_until_its_deadline(
    world, front, short_limits, answer
):
    world.configure(drain_timeout="2m")
    world.pod("app", instance := world.node())
    answered = front.answer(WRONG[answer], lambda _: True)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: len(answered) > 1 or drain.done(), "a second try")
    assert instance.state == "Terminating:Wait"

    world.jump(120)

    result = drain.result(60)
    assert (result["outcome"], result["lifecycle_result"]) == ("timed-out", "CONTINUE")


@pytest.mark.parametrize("answer", [*NONSENSE, next(iter(ENDLESS))])
def test_commands_report_an_api_server_that_answers_wrongly(world, front, short_limits, answer):
    instance = world.node()
    answered = front.answer(WRONG[answer], lambda _: True)

    assert world.start(command("plan", instance)).result(60)["outcome"] == "failed"
    assert not world.handle({"command": "check"})["ok"]
    assert not world.sweep()[0]["ok"]
    assert answered
