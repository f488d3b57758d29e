"""A cluster that is down, deleted or changed."""

import base64
import ssl
from urllib.parse import urlsplit

import pytest

from node_drainer.kube import cluster as cluster_module
from node_drainer.kube.cluster import ClusterError, path, sign_token
from node_drainer.kube.watch import Mirror
from node_drainer_sandbox.cluster import certificates
from world import metrics

CHECK = {"command": "check"}


@pytest.fixture
def unreachable(world, monkeypatch):
    """EKS names an endpoint on which nothing listens."""
    world.cut_route(monkeypatch)


def test_an_api_server_that_restarts_with_a_new_ca_holds_the_instance_until_it_is_back(world, capsys):
    box = world.box
    assert world.deployed.invoke(CHECK)["ok"]  # A warm process, which knows the old CA.
    world.configure(drain_timeout="6m")
    world.stuck(instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")

    box.control_plane.stop()
    try:
        world.jump(200)
        world.wait(lambda: "cannot be reached" in world.records()[0].message or world.jump(1))
        world.wait(lambda: ("BlockedAtHalfTime", 1) in metrics(capsys), "the alarm's metric")
        assert instance.state == "Terminating:Wait"
        assert not world.sweep()[0]["ok"]
    finally:
        box.control_plane.rotate_ca()
        box.start_cluster()
    world.unstick()
    world.jump(10)

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])
    world.wait(lambda: world.deployed.invoke(CHECK | {"access_only": True})["ok"])


def test_an_outage_holds_the_instance_until_its_deadline_and_no_longer(world, unreachable):
    world.configure(drain_timeout="2m")
    world.clock.skips_waits = True
    result = world.drain(instance := world.node())

    action = world.action(instance)
    assert (result["outcome"], result["lifecycle_result"]) == ("timed-out", "CONTINUE")
    assert "cannot be reached" in result["message"]
    assert 119 <= action.ended - action.started < 130


@pytest.mark.parametrize("service", ["eks", "ec2"])
def test_a_failing_description_never_counts_as_nothing_there(world, service):
    world.pod("app", instance := world.node())
    refused = world.fail(service, times=4, code="Unavailable")
    world.clock.skips_waits = True
    assert (world.drain(instance)["outcome"], instance.killed) == ("drained", [])
    assert refused


@pytest.mark.parametrize("fault", ["dropped", "410"])
def test_a_watch_that_ends_is_started_again(world, monkeypatch, fault):
    world.stuck(instance := world.node())
    start, faults = Mirror._start, []

    def faulty(self, version, wake):
        first = "budgets" in self._url and not faults
        start(self, "1" if first and fault == "410" else version, wake)
        if first:
            faults.append(fault == "dropped" and self._response.shutdown())

    monkeypatch.setattr(Mirror, "_start", faulty)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: len(world.requests("list", "poddisruptionbudgets")) == 2)
    world.unstick()
    assert drain.result(60)["outcome"] == "drained"


@pytest.mark.parametrize("warm", [False, True])
def test_a_deleted_cluster_lets_the_instance_go_at_once(world, unreachable, warm):
    if warm:
        world.handle(CHECK)
        world.jump(60)
    world.box.eks.exists = False
    result = world.drain(world.node())
    assert (result["outcome"], result["lifecycle_result"]) == ("cluster-gone", "CONTINUE")


def test_the_token_is_signed_again_when_it_is_old_or_refused(world, monkeypatch):
    signed = []

    def sign(sts, name):
        signed.append(name)
        return sign_token(sts, "another" if len(signed) == 1 else name)

    monkeypatch.setattr(cluster_module, "sign_token", sign)
    for expected in (2, 2, 3):
        world.runtime.cluster.request("GET", path("nodes"))
        assert len(signed) == expected
        world.jump(400)


def test_the_ca_lacks_key_identifiers_and_python_3_13_would_refuse_it(world):
    """So every test of the bundle shows that old clusters connect."""
    plane = world.box.control_plane
    script = (
        "import socket, ssl, sys\n"
        "with socket.create_connection(('127.0.0.1', int(sys.argv[2]))) as plain:\n"
        "    try: ssl.create_default_context(cadata=sys.argv[1]).wrap_socket(plain, server_hostname='127.0.0.1')\n"
        "    except ssl.SSLError as error: print(error)"
    )
    port = str(urlsplit(plane.server).port)
    assert "Key Identifier" in world.box.run(world.box.tools / "bin/python", "-c", script, plane.certificates.ca, port)
    assert world.deployed.invoke(CHECK)["ok"]


@pytest.mark.parametrize("wrong", ["chain", "hostname"])
def test_chain_and_hostname_are_still_checked(world, monkeypatch, tmp_path, wrong):
    eks = world.box.eks
    if wrong == "chain":
        monkeypatch.setattr(eks, "ca_data", base64.b64encode(certificates.issue(tmp_path).ca.encode()).decode())
    else:
        monkeypatch.setattr(eks, "endpoint", eks.endpoint.replace("127.0.0.1", "localhost"))
    with pytest.raises(ClusterError, match=ssl.SSLCertVerificationError.__name__ + "|CERTIFICATE_VERIFY_FAILED"):
        world.runtime.cluster.request("GET", path("nodes"))
