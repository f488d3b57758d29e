"""One Lambda process, whose every external call passes the fault."""

import copy
import traceback
from functools import partial
from threading import Event, Thread, current_thread
from types import SimpleNamespace

from node_drainer.handler import handle
from node_drainer.model.clock import Clock
from node_drainer.runtime import Runtime
from stand_ins import Killed

from .faults import Mode, aws_outage, cluster_kind, cluster_outage

SWEEP = {"command": "sweep"}
# A wait of a second or more lasts at least this long, which spares nine idle passes in ten.
STRIDE = 10


def _every_page(each, *arguments, **named):
    return iter(list(each(*arguments, **named)))


class Process(Clock):
    """It is its own clock too, so that the stage can tell when it only waits for time."""

    def __init__(self, stage):
        self._stage = stage
        self.event = None
        self.dead = False
        self._thread = None
        # The thread of the call that it dies after. A request to the cluster may have to ask EKS first.
        self._last_caller = None
        self._calls = []
        self._waits = []
        world = stage.world
        aws = copy.copy(world.aws())
        aws.call = partial(self._call_aws, aws.call)
        aws.each = partial(self._call_aws, partial(_every_page, aws.each))
        self._runtime = Runtime(world.runtime.installation, aws, self)
        cluster = self._runtime.cluster
        cluster.open = partial(self._call_cluster, cluster.open)

    def invoke(self, event, seconds):
        self.event = event
        context = SimpleNamespace(
            get_remaining_time_in_millis=lambda: seconds * 1000,
            aws_request_id="request",
            function_name=self._stage.world.deployed.function_name,
        )
        self._thread = Thread(target=self._handle, args=(event, context), daemon=True)
        self._thread.start()

    def _handle(self, event, context):
        try:
            handle(event, context, self._runtime)
        except Killed:
            pass
        except Exception:  # noqa: BLE001
            self._stage.crashes.append(traceback.format_exc(limit=-3))

    @property
    def running(self):
        return self._thread.is_alive() or bool(self._calls)

    def alarm(self):
        """When it wants to go on, if it does nothing but wait. Otherwise None."""
        waits = list(self._waits)
        if self.dead or self._calls or any(wake.is_set() or end <= self.now() for end, wake in waits):
            return None
        return min((end for end, _ in waits), default=None)

    def now(self):
        return self._stage.now()

    def wait(self, seconds, wake=None):
        end = self.now() + (max(seconds, STRIDE) if seconds >= 1 else seconds)
        # The pauses that only pace a drain must not wait for the cluster to settle. A wait for something that falls
        # due must, however short: the clock stands still until then, so the drain would spin.
        only_paces = wake is None and seconds <= 0.05
        wake = wake or Event()
        self._waits.append((end, wake))
        while not only_paces and not self.dead and self.now() < end and not wake.is_set():
            wake.wait(0.008)
        self._waits.remove((end, wake))
        if self.dead:
            raise Killed

    def _call_aws(self, send, service, operation, *rest, **arguments):
        call = partial(send, service, operation, *rest, **arguments)
        return self._call(f"{service} {operation}", call, aws_outage(operation))

    def _call_cluster(self, send, method, url, query, *rest, **options):
        call = partial(send, method, url, query, *rest, **options)
        return self._call(cluster_kind(method, url, query), call, cluster_outage())

    def _call(self, kind, call, outage):
        if self.dead and current_thread() is not self._last_caller:
            raise Killed
        mode = self._stage.fault.meet(kind, self.event == SWEEP)
        if mode is Mode.FAILING:
            raise outage
        # It dies at once, so that no other thread gets a call through while this last one is on its way.
        if mode is not None:
            self.dead = True
        if mode is Mode.KILLED_BEFORE:
            raise Killed
        if mode is Mode.KILLED_AFTER:
            self._last_caller = current_thread()
        self._calls.append(call)
        try:
            return call()
        finally:
            self._calls.remove(call)
            if mode is Mode.KILLED_AFTER:
                self._last_caller = None
            if self.dead and current_thread() is not self._last_caller:
                raise Killed
