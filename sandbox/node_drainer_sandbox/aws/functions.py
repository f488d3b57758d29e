"""Lambda: each deployed bundle runs in processes of its own, under the real runtime interface client."""

import json
import subprocess
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread

from ..clock import SandboxClock
from ..cluster.kube import Json
from ..processes import Processes
from .iam import REGION, AwsError, Role, arn

# Every subnet is taken to be in this one.
VPC = "vpc-0123abcd"
# Runs the function's one source of time at the sandbox's speed. Only the chaos run needs it.
# Kubernetes stamps pods and nodes in real time, so that is translated too.
FAST_CLOCK = """
import runpy, time
from node_drainer.model.clock import Clock, from_text
from node_drainer.model import node, pod
wait = Clock.wait
fast = lambda real: {epoch} + (real - {epoch}) * {speed}
node.from_text = pod.from_text = lambda text: fast(from_text(text))
Clock.now = lambda self: fast(time.time())
Clock.wait = lambda self, seconds, wake=None: wait(self, seconds / {speed}, wake)
runpy.run_module("awslambdaric", run_name="__main__", alter_sys=True)
"""


@dataclass
class Function:
    name: str
    code: Path
    handler: str
    role: Role
    variables: dict[str, str]
    timeout: int
    memory: int = 128
    # Lambda's defaults for asynchronous invocations.
    retries: int = 2
    max_event_age: int = 6 * 3600
    # The ARNs of the rules that may invoke it.
    sources: set[str] = field(default_factory=set)
    idle: list["Worker"] = field(default_factory=list)
    # Its subnets and security groups. They are only reported.
    network: Json | None = None

    @property
    def arn(self) -> str:
        return arn("lambda", f"function:{self.name}")


@dataclass
class Worker:
    """One execution environment."""

    function: Function
    process: subprocess.Popen[bytes]
    inbox: SimpleQueue[bytes] = field(default_factory=SimpleQueue)
    outbox: SimpleQueue[tuple[bytes, bool]] = field(default_factory=SimpleQueue)
    payload: bytes = b""


@dataclass(frozen=True)
class Invocation:
    """One that ran to its end."""

    payload: bytes
    began: float
    ended: float


def peak_memory(pid: int) -> float:
    """In MB."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Functions:
    def __init__(self, tools: Path, folder: Path, processes: Processes, clock: SandboxClock, port: int) -> None:
        self._tools, self._folder, self._processes, self._clock, self._port = (
            tools,
            folder,
            processes,
            clock,
            port,
        )
        self.functions: dict[str, Function] = {}
        self.concurrency = 1000
        self.busy: list[Worker] = []
        self.invocations = self.throttles = 0
        self.finished: list[Invocation] = []
        self.errors: list[Json] = []
        # Maps an asynchronous invocation to the delays of its deliveries, to lose, repeat or delay it.
        self.deliveries: Callable[[bytes], list[float]] = lambda _: [0]
        self._workers: dict[str, Worker] = {}
        self._lock = Lock()

    def get(self, name: str) -> Function:
        if function := self.functions.get(name.rpartition(":")[2]):
            return function
        raise AwsError("ResourceNotFoundException", f"Function not found: {name}", 404)

    def put(self, function: Function) -> None:
        if len(json.dumps(function.variables)) > 4096:
            raise AwsError("InvalidParameterValueException", "The environment variables exceed 4 KB")
        if old := self.functions.get(function.name):
            function.retries, function.max_event_age, function.sources = (
                old.retries,
                old.max_event_age,
                old.sources,
            )
            self.cool(old)
        self.functions[function.name] = function

    def cool(self, function: Function) -> None:
        """End its idle processes, so that the next invocation is a cold start."""
        with self._lock:
            while function.idle:
                function.idle.pop().process.kill()

    def get_function_configuration(self, FunctionName: str) -> Json:
        function = self.get(FunctionName)
        answer = {"FunctionName": function.name, "Environment": {"Variables": function.variables}}
        return answer | ({"VpcConfig": function.network | {"VpcId": VPC}} if function.network else {})

    def get_account_settings(self) -> Json:
        return {"AccountLimit": {"UnreservedConcurrentExecutions": self.concurrency}}

    def logs(self, function: Function) -> list[Json]:
        log = self._folder / f"{function.name}.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def environment(self, function: Function) -> dict[str, str]:
        return function.variables | {
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": function.role.key,
            "AWS_SECRET_ACCESS_KEY": function.role.secret,
            "AWS_SESSION_TOKEN": "sandbox/session+token==",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "AWS_LAMBDA_FUNCTION_NAME": function.name,
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory),
        }

    def _start(self, function: Function) -> Worker:
        key, clock = uuid.uuid4().hex, self._clock
        environment = self.environment(function) | {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._port}/runtime/{key}",
            "PYTHONPATH": f"{function.code}:{self._tools}/runtime",
        }
        entry = ["-m", "awslambdaric"]
        if clock.speed != 1:
            entry = ["-c", FAST_CLOCK.format(epoch=clock.epoch, speed=clock.speed)]
        # -S hides installed packages and -B keeps the bundle read-only, as both are on Lambda.
        command: list[str | Path] = [self._tools / "bin/python", "-SBu", *entry, function.handler]
        process = self._processes.start(command, self._folder / f"{function.name}.log", environment, function.code)
        self._workers[key] = worker = Worker(function, process)
        return worker

    def invoke(self, name: str, payload: bytes) -> tuple[bytes, bool]:
        """The answer, and whether it is an error."""
        function = self.get(name)
        with self._lock:
            if len(self.busy) >= self.concurrency:
                self.throttles += 1
                raise AwsError("TooManyRequestsException", "Rate Exceeded.", 429)
            function.idle = [each for each in function.idle if each.process.poll() is None]
            worker = function.idle.pop() if function.idle else self._start(function)
            worker.payload = payload
            self.busy.append(worker)
            self.invocations += 1
        answer, began = None, self._clock.now()
        worker.inbox.put(payload)
        give_up = time.monotonic() + function.timeout
        while answer is None and worker.process.poll() is None and time.monotonic() < give_up:
            try:
                answer = worker.outbox.get(timeout=0.1)
            except Empty:
                continue
        with self._lock:
            self.busy.remove(worker)
            if answer is None:
                worker.process.kill()
                return _error("Runtime.ExitError", "The function timed out, or its process ended")
            function.idle.append(worker)
            self.finished.append(Invocation(payload, began, self._clock.now()))
        if len(answer[0]) > 6 * 2**20:
            answer = _error("Function.ResponseSizeTooLarge", "The response is larger than 6 MB")
        if answer[1]:
            self.errors.append(json.loads(answer[0]))
        return answer

    def invoke_later(self, name: str, payload: bytes) -> None:
        function, sent = self.get(name), self._clock.now()

        def deliver(delay: float) -> None:
            failures, backoff = 0, 1.0
            time.sleep(delay / self._clock.speed)
            while self._clock.now() - sent <= function.max_event_age and name in self.functions:
                try:
                    if not self.invoke(name, payload)[1] or (failures := failures + 1) > function.retries:
                        return
                    time.sleep(60 * failures / self._clock.speed)
                except AwsError:  # Throttled: Lambda keeps the event, and backs off.
                    time.sleep((backoff := min(2 * backoff, 300)) / self._clock.speed)

        for delay in self.deliveries(payload):
            Thread(target=deliver, args=(delay,), daemon=True).start()

    def runtime_api(self, key: str, operation: str, body: bytes) -> tuple[bytes, dict[str, str]]:
        with self._lock:  # The process can be quicker than its registration.
            worker = self._workers[key]
        if operation != "next":
            worker.outbox.put((body, operation == "error"))
            return b"{}", {}
        return worker.inbox.get(), {
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + worker.function.timeout) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": worker.function.arn,
        }

    def close(self) -> None:
        self.functions.clear()


def _error(kind: str, message: str) -> tuple[bytes, bool]:
    return json.dumps({"errorType": kind, "errorMessage": message}).encode(), True
