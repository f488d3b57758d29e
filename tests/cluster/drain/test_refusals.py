"""Evictions that a webhook refuses, or that the API server is too busy for."""

import pytest

from node_drainer.kube.cluster import ClusterError
from world import states


@pytest.mark.parametrize("code", [400, 403, 404, 409, 429, 500])
def test_a_webhooks_refusal_is_the_reason_whatever_its_status(world, webhook, code):
    webhook.code = code
    world.pod("db", instance := world.node())
    drain = world.start(world.terminate(instance))

    message = world.wait_blocked("db")
    assert "guard.example.com" in message
    assert "promote <the> replica first" in message
    webhook.code = 0
    world.jump(1)

    assert states(drain.result(60)) == {"db": ("evicted", "no-owner")}


def test_a_blocked_drain_makes_less_than_one_request_a_second(world, webhook):
    instance = world.node()
    for number in range(40):
        world.pod(f"db-{number}", instance)
    world.start(world.terminate(instance))
    world.wait(lambda: len(world.requests("create", "events")) > 40)
    world.forget()
    began = world.clock.now()

    world.clock.skips_waits = True
    world.wait(lambda: world.clock.now() - began > 90)
    world.clock.skips_waits = False

    assert 20 < len(world.requests()) < world.clock.now() - began


@pytest.mark.parametrize("answer", [ClusterError("Too many requests", 429, retry_after=1), ClusterError("no", 409)])
def test_overload_and_conflicts_mean_neither_blocked_nor_gone(world, answer):
    world.pod("app", instance := world.node())
    answers = [answer]

    @world.before_request
    def overloaded(_, target):
        if target.endswith("/eviction") and answers:
            raise answers.pop()

    drain = world.start(world.terminate(instance))
    world.wait(lambda: not answers)
    world.passes()
    assert (instance.state, world.evictions()) == ("Terminating:Wait", [])
    world.jump(1)

    assert states(drain.result(60)) == {"app": ("evicted", "no-owner")}
    assert world.notices("app") == []
