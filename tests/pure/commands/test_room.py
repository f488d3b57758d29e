"""The model of the scheduler, on cases that a random cluster seldom has."""

import subprocess
import sys

import pytest

from node_drainer.commands.plan.hosts import Hosts
from node_drainer.commands.plan.neighbours import Neighbours
from node_drainer.commands.plan.room import Fit, Room
from node_drainer.kube import scheduling
from node_drainer.model.host import EvictablePod, Host
from node_drainer.model.node import Node
from node_drainer.model.pod import Pod


def container(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}, **more}


def demand(cpu="1", **spec):
    return scheduling.demand({"metadata": {"namespace": "shop"}, "spec": {"containers": [container(cpu)]} | spec})


def host(name, *residents, cpu=4000, pods=110, **node):
    made = Host.of(Node(name, **node), {"cpu": cpu, "pods": pods})
    for resident in residents:
        made.take(resident)
    return made


def judge(hosts, *demands, leaving="leaving"):
    evictable_pods = [
        EvictablePod(Pod("shop", str(number), str(number), {}), each) for number, each in enumerate(demands)
    ]
    hosts = hosts if isinstance(hosts, Hosts) else Hosts([host(leaving, *demands), *hosts])
    return list(Room(hosts, Neighbours(), leaving, evictable_pods).judge().values())


SIDECAR = container("200m", restartPolicy="Always")
PORT = [container("0", ports=[{"hostPort": 80}])]


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"initContainers": [container("2")]}, 2000),
        ({"initContainers": [SIDECAR]}, 1200),
        ({"initContainers": [SIDECAR, container("2")]}, 2200),
        ({"initContainers": [container("2"), SIDECAR]}, 2000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}, 3250),
    ],
)
def test_requests_add_up_as_the_scheduler_has_it(spec, cpu):
    assert dict(demand(**spec).requests) == {"cpu": cpu, "pods": 1}


@pytest.mark.parametrize(
    ("other", "evictable", "words"),
    [
        (host("other", demand("0"), pods=1), demand(), "short of pods"),
        (host("other"), demand(containers=[{"resources": {"requests": {"nvidia.com/gpu": "1"}}}]), "nvidia.com/gpu"),
        (host("other", cordoned=True), demand(), "cordoned"),
        (host("other"), demand(nodeSelector={"disk": "ssd"}), "node selector"),
        (host("other", demand(containers=PORT)), demand(containers=PORT), "host port 80"),
        (host("other", demand("4")), demand(priority=9, preemptionPolicy="Never"), "short of cpu"),
        (host("other", demand("4")), demand(resourceClaims=[{}]), "short of cpu"),
    ],
)
def test_no_room_names_what_is_short(other, evictable, words):
    [judgement] = judge([other], evictable)
    assert judgement.fit is Fit.NO_ROOM
    assert words in judgement.why


@pytest.mark.parametrize(
    "evictable_pods",
    [
        [demand(priority=9)],
        [demand(schedulerName="volcano")],
        # The first preempts a pod of four cores, which leaves room for the second.
        [demand(priority=9), demand()],
    ],
)
def test_what_is_not_certain_is_not_judged(evictable_pods):
    assert {each.fit for each in judge([host("other", demand("4"))], *evictable_pods)} == {Fit.NOT_JUDGED}


def test_room_that_is_scattered_does_not_add_up():
    judged = judge([host("one", cpu=1900), host("two", cpu=1900)], demand(), demand(), demand())
    assert {each.fit for each in judged} == {Fit.NOT_ALL}
    assert "room for 2" in judged[0].why


@pytest.mark.parametrize("used", ["1", "4"])
def test_the_work_grows_linearly_with_the_nodes(used, monkeypatch):
    asked = []
    free = Host.free
    monkeypatch.setattr(Host, "free", lambda self, priority: asked.append(self) or free(self, priority))

    def work(count):
        asked.clear()
        hosts = Hosts(host(f"node-{number}", demand(used)) for number in range(count))
        for number in range(count):
            judge(hosts, demand(f"{number + 1}m"), leaving=f"node-{number}")
        return len(asked)

    assert work(400) <= 4.2 * work(100)


def test_a_drain_does_not_load_the_model_of_the_scheduler():
    script = "import sys, node_drainer.handler; sys.exit('node_drainer.commands.plan.room' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
