"""What tests put into the function, so that they can move its time, kill it, and count its passes."""

from threading import Event

from node_drainer.action.draining import Draining
from node_drainer.model.clock import Clock


class Killed(BaseException):
    """Ends an invocation as a dying process would: nothing catches it."""


class JumpingClock(Clock):
    """The sandbox's time. A wait ends early when a test jumps past it."""

    def __init__(self, clock):
        self.source = clock
        self.killed = False
        # Idle waits pass at once, unless something wakes them within a moment.
        self.skips_waits = False

    def now(self):
        return self.source.now()

    def wait(self, seconds, wake=None):
        end, wake = self.now() + seconds, wake or Event()
        while not self.killed and not wake.wait(min(0.01, max(end - self.now(), 0))) and self.now() < end:
            if self.skips_waits:
                self.source.offset += max(end - self.now(), 0)
        if self.killed:
            raise Killed


class CountedDraining(Draining):
    """Lets a test wait for passes, rather than for time."""

    steps = 0
    closed = False

    def step(self):
        step = super().step()
        self.sending = bool(self._drain and self._drain._evictor.busy)
        self.steps += 1
        return step

    def wake(self):
        self._lease.wake.set()

    def is_idle_since(self, steps):
        # The first may have begun before the test's last change, and the second may be ahead of the watch.
        return self.steps >= steps + 3 and not self.sending

    def close(self):
        super().close()
        self.closed = True
