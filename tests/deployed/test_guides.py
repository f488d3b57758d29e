"""The guides' commands, run in order against the sandbox. What a guide shows of their output must be in it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from node_drainer_sandbox import tools
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from node_drainer_sandbox.processes import until
from node_drainer_sandbox.sandbox import APP
from world import ROOT

GUIDES = ["install", "mixed-cluster", "slack", "alarms", "roll-out", "move", "delete", "upgrade"]
STEP = re.compile(r"<!-- scene: (\w+) -->|^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
# What differs from run to run: ids, generated names, and numbers.
VARIES = re.compile(r"\b[0-9a-f-]{36}\b|\bi-[0-9a-f]{17}\b|(?<=web)(-\w+){2}|\d[\dhms]*")


class Operator:
    """Follows the guides. Its methods are their scenes: what the rest of the world does between two commands."""

    def __init__(self, box, folder):
        self.box, self.folder = box, folder
        self.variables = box.environment() | {"AWS_PAGER": ""}
        self.variables["PATH"] = f"{tools.fetch_aws()}:{Path(sys.executable).parent}:{self.variables['PATH']}"

    def run(self, command):
        if assignment := re.fullmatch(r"(\w+)=(\S+)", command):
            self.variables[assignment[1]] = assignment[2]
            return 0, ""
        shell = ["bash", "-o", "pipefail", "-c", command]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(shell, cwd=self.folder, env=self.variables, text=True, timeout=400, **streams)
        return done.returncode, done.stdout

    def clear(self):
        for namespace in ("shop", "kube-system"):
            self.box.clear(namespace)

    def _cluster(self, name):
        """Both clusters are the one control plane, so they take turns."""
        self.clear()
        kube, tags = self.box.kube, {f"kubernetes.io/cluster/{name}": "owned"}
        self.group = self.box.add_group(f"{name}-workers", tags=tags, image="ami-first")
        for _ in range(2):
            self.box.fleet.add(self.group.name)
        for agent in ("aws-node", "kube-proxy"):
            kube.create(workloads.workload("DaemonSet", "kube-system", agent, tolerations=[{"operator": "Exists"}]))
        kube.create(workloads.workload("Deployment", "shop", "web", 4, annotations={CRASHES_ON_IMAGE: "ami-broken"}))
        kube.create(workloads.budget("shop", "web", maxUnavailable=1))
        workloads.wait_until_ready(kube, "shop", 4)
        self.first = self.box.fleet.members(self.group.name)[0]
        self.variables["NODE"] = self.first.node

    def staging(self):
        self._cluster("staging")

    def production(self):
        assert self.run("cdk destroy -c settings=staging.yaml --force")[0] == 0
        self._cluster("prod")

    def blocked(self):
        self.first = self.box.fleet.members(self.group.name, "InService")[0]
        self.variables["NODE"] = self.first.node
        self.box.kube.create(workloads.pod("shop", "db-0", self.first.node, app="db"))
        self.box.kube.create(workloads.budget("shop", "db", minAvailable=1))
        workloads.wait_until_ready(self.box.kube, "shop", 5)
        self.box.fleet.terminate(self.first, replace=True)
        self.box.fleet.launch(self.group.name)
        until(
            lambda: len(self.box.kube.items("Pod", fieldSelector=f"spec.nodeName={self.first.node}")) == 3, "web to go"
        )

    def stranded(self):
        self._shorten_recovery()
        [home, *_] = self.box.fleet.members(self.group.name, "InService")
        self.box.kube.patch("Node", None, home.node, {"metadata": {"labels": {"disk": "fast"}}})
        pinned = {"nodeSelector": {"disk": "fast"}}
        self.box.kube.create(workloads.workload("StatefulSet", "shop", "search", 1, **pinned))
        workloads.wait_until_ready(self.box.kube, "shop", 5)
        assert self.run(f"node-drainer drain {home.node} --cluster prod")[0] == 1
        assert self.run(f"node-drainer uncordon {home.node} --cluster prod")[0] == 0
        self.box.kube.patch("StatefulSet", "shop", "search", {"spec": {"replicas": 0}})

    def _set_rules(self, rules):
        self.box.kube.patch("ClusterRole", None, self.role["metadata"]["name"], {"rules": rules})

    def forbidden(self):
        self.role = self.box.kube.get("ClusterRole", None, self.box.deployed("NodeDrainer-prod").settings["name"])
        self._set_rules([each for each in self.role["rules"] if each["resources"] != ["pods/eviction"]])

    def mended(self):
        self._set_rules(self.role["rules"])

    def patching(self):
        self.quiet()
        workloads.wait_until_ready(self.box.kube, "shop", 4)

    def _shorten_recovery(self):
        """Five minutes are too long for a test."""
        function = self.box.deployed("NodeDrainer-prod").function
        shorter = json.loads(function.variables["NODE_DRAINER_SETTINGS"]) | {"recovery_timeout": "8s"}
        function.variables["NODE_DRAINER_SETTINGS"] = json.dumps(shorter)
        until(lambda: not self.box.functions.busy, "the last invocations")
        self.box.functions.cool(function)

    def quiet(self):
        deployed = self.box.deployed("NodeDrainer-prod")

        def is_quiet():
            deployed.invoke({"command": "sweep"})
            items = self.box.client("dynamodb").scan(TableName=deployed.settings["table"])["Items"]
            return not any(each["pk"]["S"] in ("open", "rolling") for each in items)

        until(is_quiet, "the last drains", 120, every=1)


@pytest.fixture
def reader(box, tmp_path, monkeypatch):
    for folder in ("examples", "events"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "cdk.json").write_text(json.dumps({"app": APP, "requireApproval": "never"}))
    monkeypatch.setattr(box.eks, "names", {*box.eks.names, "staging", "prod"})
    monkeypatch.setattr(box.fleet, "groups", {})
    monkeypatch.setattr(box.bus, "rules", {})
    monkeypatch.setattr(box.bus, "delivering", True)
    box.kube.create({"kind": "Namespace", "metadata": {"name": "shop"}})
    yield (made := Operator(box, tmp_path))
    made.clear()


def plain(text):
    return " ".join(VARIES.sub("#", text).split())


def test_the_commands_work_and_print_what_the_guides_show(reader):
    assert sorted(GUIDES) == sorted(each.stem for each in (ROOT / "docs/guides").iterdir())
    drifted = []
    for name in GUIDES:
        for scene, command, shown in STEP.findall((ROOT / f"docs/guides/{name}.md").read_text()):
            if scene:
                getattr(reader, scene)()
                continue
            code, output = reader.run(command)
            print(f"$ {command}\n{output}")
            assert code == command.endswith("# exits with 1"), f"{name}: {command}\n{output}"
            drifted += [
                (name, line) for line in shown.splitlines() if line != "..." and plain(line) not in plain(output)
            ]
    assert drifted == []
