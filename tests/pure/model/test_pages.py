"""Every message of trouble that we publish, side by side, as the person who is woken reads it."""

import json
import re
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest
from typer.main import get_command

from node_drainer.model import pages
from node_drainer.model.budget import Budget
from node_drainer.model.commands import addressed
from node_drainer.model.explain import by_budget
from node_drainer.model.pod import Pod
from node_drainer.model.record import Record
from node_drainer.model.selector import Selector
from node_drainer.model.workload import not_back
from node_drainer.outside import announce
from node_drainer.rollouts.decide import messages
from node_drainer.rollouts.decide.order import Waiter
from node_drainer.rollouts.stored import Line
from node_drainer_cli.commands.app import app
from node_drainer_cli.main import _options_first

HOUR = 3600
WHERE = "--cluster prod --region eu-west-1"
CRASH = "Container main: CrashLoopBackOff."
BUDGET = Budget("shop", "web", Selector(()), "1", allowed=0, healthy=2, needed=2, expected=3)
HELD = by_budget(Pod("shop", "web-1", "1", {}), BUDGET, Pod("shop", "web-2", "2", {}, ready=False, trouble=CRASH))
HOOKED = {"namespace": "shop", "name": "db-0", "state": "blocked", "reason": "webhook", "message": "Promote a replica."}
DRAIN = Record("i-1", "workers", "termination", 0, HOUR, 0, node="n1", pods=[HOOKED])
WEB = {"namespace": "shop", "kind": "Deployment", "name": "web", "message": f"Pod web-2: {CRASH}"}
WEB |= {"ready": 0, "wanted": 1, "pods": [{"name": "web-2", "trouble": CRASH}]}
SURGING = [WEB | {"name": name, "still_serves": True} for name in ("web", "api", "cart")]


def published(send):
    sent = []

    def call(*_, Entries):
        sent.append(json.loads(Entries[0]["Detail"])["message"])
        return {"Entries": [{}]}

    aws, named = SimpleNamespace(call=call, region="eu-west-1"), SimpleNamespace(name="prod")
    send(SimpleNamespace(aws=aws, cluster=named, installation=named, clock=SimpleNamespace(now=lambda: 5 * HOUR)))
    return sent[0]


def of_drain(words, *arguments, **changes):
    message = words(replace(DRAIN, **changes), *arguments)
    return published(lambda clients: announce.publish(clients, "Any", {"message": message}))


def of_pause(stack="", trouble="", paused_by=""):
    line = Line("workers", paused_by=paused_by)
    draft = SimpleNamespace(name="workers", line=line, freeze=None, snapshot=SimpleNamespace(region="eu-west-1"))
    home = SimpleNamespace(name="workers", line=line, group=SimpleNamespace(stack=stack)) if trouble else None
    message = messages.of_pause(draft, trouble, (), home, 1, Waiter("i-2", 46 * HOUR, 47 * HOUR))
    return published(lambda clients: announce.publish(clients, "Any", {"message": message}))


BLOCKED = "Cluster prod: The drain of n1 of group workers is blocked."
IN_LINE = "Nodes in line: 1. They keep their pods until 1970-01-02T22:00:00Z."
UNPAUSE = f"To go on regardless, run `node-drainer unpause workers {WHERE}`. {IN_LINE}"
PAGES = [
    (
        of_drain(pages.blocked, "wait", pods=[HELD.entry()], deadline=47 * HOUR, overdue=HOUR),
        f"{BLOCKED} Pod shop/web-1: Budget shop/web needs 2 ready pods, and has 2. Pod shop/web-2 is not ready: "
        f"{CRASH} The instance is kept while that protects a pod. If nobody acts, its pods are deleted at "
        "1970-01-02T23:00:00Z. To end it sooner, mend the cause, delete the pod, or run "
        f"`node-drainer complete n1 {WHERE}`.",
    ),
    (
        of_drain(pages.blocked, "wait"),
        f"{BLOCKED} Pod shop/db-0: Promote a replica. If nobody acts, its pods are stopped, and the instance goes, by "
        f"1970-01-01T01:00:00Z. For more time, run `node-drainer extend n1 1h {WHERE}`.",
    ),
    (
        of_drain(pages.blocked, "wait", cause="manual"),
        f"{BLOCKED} Pod shop/db-0: Promote a replica. The drain gives up at 1970-01-01T01:00:00Z, and harms no pod. "
        f"To call it off, run `node-drainer uncordon n1 {WHERE}`.",
    ),
    (
        of_drain(pages.blocked, "wait", cause="spot"),
        f"{BLOCKED} Pod shop/db-0: Promote a replica. EC2 takes the instance at 1970-01-01T01:00:00Z, and nothing "
        "can delay that.",
    ),
    (
        of_drain(pages.finished, outcome="timed-out", message="Time ran out. Not drained in time: shop/db-0."),
        "Cluster prod: The drain of n1 of group workers ended as timed-out. Time ran out. Not drained in time: "
        f"shop/db-0. To see what would block the next node, run `node-drainer plan workers {WHERE}`.",
    ),
    (
        of_drain(pages.not_recovered, workloads=[WEB]),
        "Cluster prod: After the drain of n1 of group workers, Deployment shop/web did not come back. Pod web-2: "
        f"{CRASH} It stays so until someone acts. Look at it with `kubectl describe pod --namespace shop web-2`.",
    ),
    (
        of_drain(pages.rejected, message="Not fit: the node is not Ready."),
        "Cluster prod: New node n1 of group workers was rejected. Not fit: the node is not Ready. The group launches "
        "another, and goes on doing so until one is fit. If a rollout brought the image, run "
        f"`node-drainer roll workers --undo {WHERE}`.",
    ),
    (
        of_pause("nodes", trouble=not_back([WEB])),
        f"Cluster prod: Group workers is paused. Deployment shop/web did not come back. Pod web-2: {CRASH} To revert "
        "an update of its stack, run `aws cloudformation cancel-update-stack --stack-name nodes --region eu-west-1`, "
        f"or deploy the last good version. {UNPAUSE}",
    ),
    (
        of_pause(trouble=not_back(SURGING)),
        "Cluster prod: Group workers is paused. The new pods of Deployment shop/web, Deployment shop/api, Deployment "
        f"shop/cart are not ready, and the old ones still serve. Pod web-2: {CRASH} To go back to the last good "
        f"image, run `node-drainer roll workers --undo {WHERE}`. {UNPAUSE}",
    ),
    (
        of_pause(paused_by="ann"),
        f"Cluster prod: Group workers is paused by ann. To go on, run `node-drainer unpause workers {WHERE}`. "
        f"{IN_LINE}",
    ),
]


@pytest.mark.parametrize(("message", "expected"), PAGES, ids=range(len(PAGES)))
def test_it_reads_as_it_should_and_the_command_line_takes_each_command(message, expected):
    assert message == expected
    for command in re.findall(r"`node-drainer ([^`]+)`", message):
        root = get_command(app)
        arguments = _options_first(shlex.split(command))
        assert arguments[:4] == shlex.split(WHERE)
        assert root.commands[arguments[4]].make_context(arguments[4], arguments[5:]).params


def test_a_suggested_command_gets_the_options_once_and_before_a_pipe():
    message = "Run `node-drainer rbac | kubectl apply -f -`, `node-drainer status --stack a` or `kubectl get pods`."
    assert addressed(message, {"stack": "my stack", "region": None}) == (
        "Run `node-drainer rbac --stack 'my stack' | kubectl apply -f -`, `node-drainer status --stack a` or "
        "`kubectl get pods`."
    )
