"""The sandbox is the evidence, so it must be able to say no."""

import base64
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from node_drainer.kube.cluster import sign_token
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Kube, KubeError
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE, READY
from node_drainer_sandbox.cluster.machine import XLARGE, ZONE_LABEL, ZONES
from node_drainer_sandbox.processes import reserve_port, until


def list_nodes(world, token):
    client = Kube(world.box.control_plane.server, token)
    client.trust(world.box.control_plane.certificates.ca)
    return client.items("Node")


def test_a_token_for_another_cluster_is_refused(world):
    assert list_nodes(world, sign_token(world.aws()["sts"], "sandbox")) == []
    with pytest.raises(KubeError, match="401"):
        list_nodes(world, sign_token(world.aws()["sts"], "another"))


def test_a_token_without_the_cluster_header_is_refused(world):
    url = world.aws()["sts"].generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    with pytest.raises(KubeError, match="401"):
        list_nodes(world, "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("="))


def test_a_missing_iam_action_is_refused(world, monkeypatch):
    world.revoke("autoscaling:RecordLifecycleActionHeartbeat", monkeypatch)
    world.clock.skips_waits = True

    with pytest.raises(ClientError, match="not authorized to perform: autoscaling:RecordLifecycleActionHeartbeat"):
        world.drain(world.node())

    assert world.writes() == []


def test_the_role_cannot_complete_another_groups_action(world):
    with pytest.raises(ClientError, match="AccessDenied"):
        world.aws()["autoscaling"].complete_lifecycle_action(
            AutoScalingGroupName="workers-2",
            LifecycleHookName="x",
            InstanceId="i-1",
            LifecycleActionResult="CONTINUE",
        )


def test_a_missing_rbac_rule_is_refused_and_named(world):
    world.pod("app", instance := world.node())
    rules = world.kube.get("ClusterRole", None, world.name)["rules"]
    fewer = [rule for rule in rules if rule["resources"] != ["pods/eviction"]]
    world.kube.patch("ClusterRole", None, world.name, {"rules": fewer})
    try:
        world.wait(lambda: "may not create pods/eviction" in json.dumps(world.handle({"command": "check"})))
        drain = world.start(world.terminate(instance))
        assert 'cannot create resource "pods/eviction"' in world.wait_blocked("app")
        assert instance.state == "Terminating:Wait"
    finally:
        world.kube.patch("ClusterRole", None, world.name, {"rules": rules})
    assert drain.result(60)["outcome"] == "drained"


def test_an_unknown_resource_type_fails_the_deployment(box):
    template = json.dumps({"Resources": {"Queue": {"Type": "AWS::SQS::QueuePolicy"}}})
    with pytest.raises(ClientError, match="nothing in the sandbox handles AWS::SQS::QueuePolicy"):
        box.client("cloudformation").create_stack(StackName="unknown", TemplateBody=template)


def test_a_hook_that_nobody_answers_expires_and_kills_the_pods(world):
    world.pod("app", instance := world.node())
    world.terminate(instance)
    world.jump(7201)
    world.wait(lambda: instance.state == "Terminated")
    assert (world.action(instance).ended_by, instance.killed) == ("expiry", [f"{world.namespace}/app"])


def programs_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_text()
        except OSError:
            continue
        if str(folder) in command:
            found.append(Path(command.split("\0")[0]).name)
    return found


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left_behind(how, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [Path(sys.executable).with_name("node-drainer"), "demo"]
    # A shell that runs tests in the background has them ignore SIGINT, and children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as demo:
        signal.signal(signal.SIGINT, previous)
        until(lambda: "kube-apiserver" in programs_in(tmp_path), "the API server")
        demo.send_signal(how)
    assert demo.returncode != 0
    until(lambda: not programs_in(tmp_path), "the programs to end", 10)


def test_the_demo_fails_without_the_drainer():
    program = (
        "from node_drainer_cli.main import main; from node_drainer_sandbox.sandbox import Sandbox;"
        "Sandbox.deploy = lambda *_, **__: None; main()"
    )
    demo = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True, timeout=120)
    assert demo.returncode == 1, demo.stderr
    assert "killed default/db-0" in demo.stdout
    assert "No budget was broken" not in demo.stdout


def desired_capacity(world):
    described = world.box.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[world.group])
    return described["AutoScalingGroups"][0]["DesiredCapacity"]


def test_only_a_scale_in_lowers_the_desired_capacity(world):
    scaled_in = world.node()
    replaced = world.node()
    world.fleet.terminate(scaled_in)
    assert desired_capacity(world) == 1
    world.fleet.terminate(replaced, replace=True)
    assert desired_capacity(world) == 1
    world.fleet.launch(world.group)
    assert desired_capacity(world) == 1
    world.fleet.launch(world.group)
    assert desired_capacity(world) == 2


def test_a_replacement_joins_late_in_the_zone_that_lost_a_node(world, monkeypatch):
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "zones", ZONES)
    monkeypatch.setattr(group, "size", XLARGE)
    monkeypatch.setattr(group, "joins_after", 1)
    instances = [world.node() for _ in ZONES]

    world.fleet.terminate(instances[1], replace=True)
    new = world.fleet.launch(world.group)

    assert (new.state, world.node_of(new)) == ("InService", None)
    node = world.wait(lambda: world.node_of(new))
    assert node["metadata"]["labels"][ZONE_LABEL] == ZONES[1]
    assert node["status"]["allocatable"]["cpu"] == "4"
    assert node["status"]["addresses"] == [{"type": "InternalIP", "address": new.address}]


def test_kubectl_tells_the_truth_about_pods(world):
    good = world.node()
    bad = world.node(image="v3")
    world.kube.create(workloads.pod(world.namespace, "slow", good.node, start=600))
    world.pod("fine", good, annotations={CRASHES_ON_IMAGE: "v3"})
    world.pod("crashing", bad, annotations={CRASHES_ON_IMAGE: "v3"})
    world.pod("unready", bad, annotations={READY: "false"})
    world.wait(lambda: "containerStatuses" in world.get("slow")["status"])

    table = world.box.run(world.box.tools / "bin/kubectl", "get", "pods", "--no-headers", "-n", world.namespace)

    assert [line.split()[:4] for line in table.splitlines()] == [
        ["crashing", "0/1", "CrashLoopBackOff", "1"],
        ["fine", "1/1", "Running", "0"],
        ["slow", "0/1", "ContainerCreating", "0"],
        ["unready", "0/1", "Running", "0"],
    ]


def test_a_reserved_port_is_ours_while_no_server_listens_on_it():
    address = ("127.0.0.1", reserve_port())
    for _ in ("before the server starts", "after it has stopped"):
        with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
            stranger.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        socket.create_server(address).close()
