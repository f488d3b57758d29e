"""Naming the function's external calls, and making one of them go wrong."""

import inspect
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from threading import Lock

from botocore.exceptions import ClientError

from node_drainer.kube.cluster import ClusterError

# A loop makes the same call from the same place over and over. Its later repeats are like its second.
REPEATS = 2


class Mode(StrEnum):
    KILLED_BEFORE = "killed before"
    KILLED_AFTER = "killed after"
    FAILING = "failing from"


@dataclass(frozen=True, order=True)
class CallSite:
    """Threads make the order of calls vary, so a call is known by where in the code it comes from."""

    # Such as "dynamodb put_item" or "watch pods".
    kind: str
    # The functions that led to it, outermost first.
    place: str
    in_sweep: bool
    repeat: int = 0

    def __str__(self):
        return f"{self.kind} #{self.repeat} in {self.place}"


def cluster_kind(method, url, query):
    parts = url.partition("/v1/")[2].split("/")
    if parts[0] == "namespaces" and len(parts) > 2:
        parts = parts[2:]
    resource = "/".join(parts[::2])
    if method != "GET":
        return f"{method.lower()} {resource}"
    if "watch" in query:
        return f"watch {resource}"
    return f"get {resource}" if len(parts) > 1 else f"list {resource}"


def place():
    names = []
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals["__name__"].startswith("node_drainer.") and not frame.f_code.co_name.startswith("<"):
            names.append(frame.f_code.co_name)
        frame = frame.f_back
    return ">".join(reversed(names))


def aws_outage(operation):
    answer = {"Error": {"Code": "ServiceUnavailable", "Message": "injected"}}
    return ClientError(answer | {"ResponseMetadata": {"HTTPStatusCode": 503}}, operation)


def cluster_outage():
    return ClusterError("injected", 503)


class Fault:
    """Sees every call. Without a target it only records them."""

    def __init__(self, mode=None, target=None):
        self.mode = mode
        self.target = target
        self.calls = []
        self.struck = False
        # The kind of request that fails at present.
        self.failing = None
        self._repeats = Counter()
        self._lock = Lock()

    def __str__(self):
        return f"{self.mode} {self.target}" if self.target else "no fault"

    def meet(self, kind, in_sweep):
        """What happens to this call: a Mode, or None."""
        origin = (kind, place(), in_sweep)
        with self._lock:
            self._repeats[origin] += 1
            call = CallSite(*origin, self._repeats[origin])
            if call.repeat <= REPEATS:
                self.calls.append(call)
            if call == self.target:
                self.struck = True
                self.failing = kind if self.mode is Mode.FAILING else None
                return self.mode
            return Mode.FAILING if kind == self.failing else None

    def lift(self):
        self.target = None
        self.failing = None
