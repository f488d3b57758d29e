"""One test's view of the shared sandbox: its own namespace and instances, and the handler in this process.

In this process the handler runs on an injected clock, with the deployed role's credentials. So IAM, the
token and RBAC are enforced as they are for the bundle.
"""

import copy
import itertools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from threading import current_thread, get_ident, main_thread
from types import SimpleNamespace
from unittest import mock

import stand_ins
from direct import aws_of
from node_drainer import installer
from node_drainer.action.draining import Draining
from node_drainer.aws.custom_resource import patient_aws
from node_drainer.handler import handle
from node_drainer.model import timing
from node_drainer.rollouts.queue_state import QueueState
from node_drainer.rollouts.store import Store
from node_drainer.runtime import Runtime
from node_drainer.settings import Installation
from node_drainer_sandbox.aws.gateway import no_fault
from node_drainer_sandbox.aws.iam import AwsError, listed
from node_drainer_sandbox.cluster.kubelet import timestamp
from node_drainer_sandbox.processes import reserve_port
from own_namespace import OwnNamespace
from stand_ins import CountedDraining, JumpingClock, Killed

ROOT = Path(__file__).parent.parent
CLUSTER_TAG = {"kubernetes.io/cluster/sandbox": "owned"}
LONG_JUMP_SECONDS = 20
_numbers = itertools.count()


def sample(name):
    return json.loads((ROOT / "events" / f"{name}.json").read_text())


def metrics(capsys):
    """The metrics written since the last look, as (name, value)."""
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith('{"_aws"')]
    names = [(line, each["Name"]) for line in lines for each in line["_aws"]["CloudWatchMetrics"][0]["Metrics"]]
    return [(name, line[name][0]) for line, name in names]


def by_name(result):
    return {pod["name"]: pod for pod in result["pods"]}


def states(result):
    return {pod["name"]: (pod["state"], pod["reason"]) for pod in result["pods"]}


class World(OwnNamespace):
    def __init__(self, box, deployed):
        super().__init__(box.kube, f"test-{next(_numbers)}")
        self.box, self.fleet, self.deployed = box, box.fleet, deployed
        self.group = deployed.settings.get("auto_scaling_groups", ["found"])[0]
        self.name, self._table = deployed.settings["name"], deployed.settings["table"]
        self.clock = JumpingClock(box.clock)
        self.overrides, self._sweeping = {}, False
        self._runtime, self._redeployed, self._closed = None, False, False
        self._clocks = [self.clock]
        self._invocations, self._drains = [], []
        self._threads = set()
        self._pool = ThreadPoolExecutor(128)
        box.gateway.denied.clear()
        self.forget()

    # The function

    def configure(self, **settings):
        """Change settings that need no other rights."""
        self.overrides |= settings
        self._runtime = None

    def redeploy(self, monkeypatch, **settings):
        """The same for the deployed bundle."""
        function = self.deployed.function
        monkeypatch.setitem(function.variables, "NODE_DRAINER_SETTINGS", json.dumps(self.deployed.settings | settings))
        self.box.functions.cool(function)
        self._redeployed = True

    def aws(self, function=None):
        return aws_of(self.box, function or self.deployed.function)

    def run_installer(self):
        """In this process, but with its own role, and its patience for the function's cold start."""
        functions, ours = self.box.functions, self.deployed.function
        installers = (each for each in functions.functions.values() if each.handler.endswith("installer.handler"))
        [its] = [each for each in installers if each.variables == ours.variables]
        event = {"RequestType": "Update", "ResourceProperties": {"FunctionName": ours.name}}
        installation = self.runtime.installation
        with mock.patch.dict(os.environ, functions.environment(its)):
            installer.run(event, installation, patient_aws(), self.clock)

    @property
    def runtime(self):
        """Kept between invocations, like a warm process."""
        if self._runtime is None:
            installation = Installation.model_validate(self.deployed.settings | self.overrides)
            self._runtime = Runtime(installation, self.aws(), self.clock)
            works = self._runtime.works.items()
            self._runtime.works = {cause: self._counted if work is Draining else work for cause, work in works}
            self._runtime.dispatch = partial(self._dispatch, self._runtime.dispatch)
        return self._runtime

    def _dispatch(self, send, instance_id, group, cause):
        """A node whose turn has come is woken in this process, so that it has the test's clock and settings."""
        record = None if self._sweeping else self.runtime.table.get(instance_id)
        line = record and Store(self.runtime.table).line(group)
        is_reopened = line and instance_id in line.turns and line.turns[instance_id].phase == "reopened"
        if record and (record.notes(QueueState).state == "waiting" or is_reopened):
            self.start({"command": "resume", "instance_id": instance_id, "group": group})
        else:
            send(instance_id, group, cause)

    def _counted(self, wiring, lease):
        self._drains.append(drain := CountedDraining(wiring, lease))
        return drain

    def start(self, event, seconds=900):
        context = SimpleNamespace(
            get_remaining_time_in_millis=lambda: seconds * 1000,
            aws_request_id=f"request-{next(_numbers)}",
            function_name=self.deployed.function_name,
        )
        self._invocations.append(invocation := self._pool.submit(self._invoke, event, context, self.runtime))
        return invocation

    def _invoke(self, event, context, runtime):
        seconds_of_work = context.get_remaining_time_in_millis() / 1000 - timing.RESERVE
        stand_ins.invocation.is_brief, stand_ins.invocation.passes = 0 < seconds_of_work < 5, 0
        self._threads.add(get_ident())
        try:
            return handle(event, context, runtime)
        finally:
            self._threads.discard(get_ident())

    def handle(self, event, seconds=900):
        return self.start(event, seconds).result(60)

    @property
    def is_running(self):
        return not all(each.done() for each in self._invocations)

    def raise_crashes(self):
        for invocation in self._invocations:
            if invocation.done() and not isinstance(invocation.exception(), Killed):
                invocation.result()

    def before_request(self, act):
        """Call `act(method, target)` before each request to the cluster. It may raise in the cluster's place."""
        send = self.runtime.cluster.request

        def request(method, target, *rest, **query):
            act(method, target)
            return send(method, target, *rest, **query)

        self.runtime.cluster.request = request

    def kill(self, *invocations):
        self.clock.killed = True
        for invocation in invocations:
            assert isinstance(invocation.exception(60), Killed)
        self.clock, self._runtime = JumpingClock(self.box.clock), None
        self._clocks.append(self.clock)

    def at_rest(self):
        return self.clock.at_rest(self._threads.copy)

    def jump(self, seconds):
        is_long = seconds >= LONG_JUMP_SECONDS and current_thread() is main_thread()
        with self.at_rest() if is_long else nullcontext():
            self.box.clock.offset += seconds

    def passes(self):
        """Give each running drain the chance to do what it should not: whole passes, and their requests answered."""
        assert self._invocations, "no invocation was started"
        taken = {drain: drain.steps for drain in self._drains}

        def had_their_chance():
            live = [drain for drain in self._drains if not drain.closed]
            for drain in live:
                drain.wake()
            running = sum(not each.done() for each in self._invocations)
            return len(live) == running and all(drain.is_idle_since(taken.get(drain, 0)) for drain in live)

        self.wait(had_their_chance, "the drain's passes")

    # AWS

    def node(self, **options):
        return self.fleet.add(self.group, **options)

    def terminate(self, instance, destination="EC2"):
        """Start the action, and return its event."""
        self.fleet.terminate(instance, destination)
        return self.event(instance)

    def replace(self, instance):
        """The same, but the group wants another in its place."""
        self.fleet.terminate(instance, replace=True)
        return self.event(instance)

    def event(self, instance):
        action = self.action(instance)
        return action.event | {"time": timestamp(action.started)}

    def notice(self, instance):
        """A Spot notice that is issued now."""
        event = sample("spot") | {"time": timestamp(self.clock.now())}
        event["detail"]["instance-id"] = instance.id
        return event

    def action(self, instance):
        return [each for each in self.fleet.actions if each.instance is instance and self.name in each.hook.name][-1]

    def drain(self, instance):
        return self.handle(self.terminate(instance))

    def sweep(self):
        """Run a sweep, and return its answer and the events that it sent to the function."""
        sent = []
        with (
            mock.patch.object(self.box.functions, "invoke_later", lambda _, payload: sent.append(json.loads(payload))),
            mock.patch.object(self, "_sweeping", True),
        ):
            return self.handle({"command": "sweep"}), sent

    def resume(self, seconds=900):
        """Run a sweep, and start the one invocation that it asks for."""
        _, [event] = self.sweep()
        return self.start(event, seconds)

    def records(self):
        return self.runtime.table.open()

    def history(self):
        return list(self.runtime.table.history())

    def fail(self, action, times=10**9, code="Throttling", status=400):
        """Refuse the function's calls of this action, or of this whole service. Returns the refused calls so far."""
        refused = []

        def fault(call):
            if call.role and call.action.startswith(action) and len(refused) < times:
                refused.append(call)
                raise AwsError(code, "injected", status)

        self.box.gateway.fault = fault
        return refused

    def terminate_without_the_table(self, instance):
        """Returns its event, once the node has waited for the table for as long as it must."""
        self.fail("dynamodb", code="Unavailable")
        event = self.terminate(instance)
        self.jump(self.runtime.installation.drain_timeout)
        return event

    def revoke(self, action, monkeypatch):
        """Take one action out of the deployed IAM policies."""
        policies = copy.deepcopy(self.deployed.function.role.policies)
        for statement in (each for policy in policies.values() for each in policy["Statement"]):
            statement["Action"] = [each for each in listed(statement["Action"]) if each != action]
        monkeypatch.setattr(self.deployed.function.role, "policies", policies)

    def cut_route(self, monkeypatch):
        """Have EKS name an endpoint at which nothing listens."""
        monkeypatch.setattr(self.box.eks, "endpoint", f"https://127.0.0.1:{reserve_port()}")

    def heal(self):
        self.box.gateway.fault = no_fault

    def calls(self, action=""):
        return [each for each in self.box.gateway.calls[self._calls :] if each.role and each.action.startswith(action)]

    # What the cluster heard

    def requests(self, verb=None, resource=None):
        """What the API server heard from the function."""

        def name(request):
            target = request.get("objectRef", {})
            return "/".join(target[key] for key in ("resource", "subresource") if key in target)

        return [
            each
            for each in self.box.control_plane.requests(self._audit)
            if each["user"].get("username") == self.deployed.function.role.arn
            and verb in (None, each["verb"])
            and resource in (None, name(each))
        ]

    def evictions(self):
        found = self.requests("create", "pods/eviction")
        return [(each["objectRef"]["name"], each["responseStatus"]["code"]) for each in found]

    def writes(self):
        reads = ("get", "list", "watch")
        return [
            each
            for each in self.requests()
            if each["verb"] not in reads and not re.search("review|nodes.*dryRun", each["requestURI"])
        ]

    def forget(self):
        """Count calls and requests from here."""
        self._audit, self._calls = self.box.control_plane.audit_position(), len(self.box.gateway.calls)

    def close(self):
        if self._closed:
            return
        self._closed, box = True, self.box
        box.bus.delivering = False
        for clock in self._clocks:
            clock.killed = True
        self._pool.shutdown()
        for worker in list(box.functions.busy):
            worker.process.kill()
        if self._redeployed:
            box.functions.cool(self.deployed.function)
        self.heal()
        box.eks.exists, box.clock.offset = True, 0
        box.clear(self.namespace)
        for kind in ("VolumeAttachment", "ValidatingWebhookConfiguration"):
            self.kube.delete(kind, None)
        table, name = box.client("dynamodb"), self._table
        for item in table.scan(TableName=name)["Items"] if name in table.list_tables()["TableNames"] else ():
            table.delete_item(TableName=name, Key={"pk": item["pk"], "sk": item["sk"]})
        box.timers.check()
