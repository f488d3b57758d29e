"""Child processes and background work that cannot outlive the sandbox."""

import heapq
import itertools
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Condition, Thread
from typing import Any, TypeVar

T = TypeVar("T")
_PORT_HOLDERS: list[socket.socket] = []


class SandboxError(Exception):
    """The sandbox itself failed. The message says what to look at."""


class Processes:
    """All children share one process group. Its leader kills the group when our end of a pipe closes,
    which happens however this process ends."""

    def __init__(self) -> None:
        self._leader = subprocess.Popen(["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self._children: list[subprocess.Popen[bytes]] = []

    def start(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env or {},
                cwd=cwd,
                process_group=self._leader.pid,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        os.killpg(self._leader.pid, signal.SIGKILL)
        self._leader.communicate()
        for child in self._children:
            child.wait()


class Timers:
    """Runs calls after a delay, on a few threads. A failure is kept, so that `check` can raise it."""

    def __init__(self) -> None:
        self._due: list[tuple[float, int, Callable[[], Any]]] = []
        self._order = itertools.count()
        self._changed = Condition()
        self._pool = ThreadPoolExecutor(12)
        self._failures: list[Exception] = []
        self.closed = False
        Thread(target=self._run, daemon=True).start()

    def after(self, seconds: float, call: Callable[[], Any]) -> None:
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), call))
            self._changed.notify()

    def every(self, seconds: float, call: Callable[[], Any]) -> None:
        def repeat() -> None:
            try:
                call()
            finally:
                self.after(seconds, repeat)

        self.after(seconds, repeat)

    def _run(self) -> None:
        with self._changed:
            while not self.closed:
                wait = self._due[0][0] - time.monotonic() if self._due else 1
                if wait > 0:
                    self._changed.wait(wait)
                    continue
                try:
                    self._pool.submit(self._call, heapq.heappop(self._due)[2])
                except RuntimeError:  # The interpreter is exiting.
                    return

    def _call(self, call: Callable[[], Any]) -> None:
        try:
            call()
        except Exception as error:  # noqa: BLE001
            self._failures.append(error)

    def check(self) -> None:
        failures, self._failures = self._failures, []
        if failures:
            raise SandboxError(f"the simulation failed: {failures[0]!r}") from failures[0]

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()
        self._pool.shutdown(wait=False, cancel_futures=True)


def reserve_port() -> int:
    """A port that Linux hands to nobody else while this process lives. Until a server takes it, it refuses calls.

    The socket stays bound but never listens, so a server that sets SO_REUSEADDR can take the port, as Go's do.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _PORT_HOLDERS.append(holder)
    return int(holder.getsockname()[1])


def until(condition: Callable[[], T | None], what: str, seconds: float = 60, every: float = 0.05) -> T:
    """The longer it has waited, the less often it asks, since asking takes the cores from what it waits for."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        if waited > seconds:
            raise SandboxError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(max(every, min(waited / 5, 10 * every, 0.5)))
    return value
