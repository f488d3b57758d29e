"""What tests put into the function, so that they can move its time, kill it, and count its passes."""

import time
from contextlib import contextmanager
from threading import Event, get_ident, local

from node_drainer.action.draining import Draining
from node_drainer.action.run import should_hand_over
from node_drainer.model.clock import Clock

# A test may be holding a request back, and then its invocation never comes to a wait.
REST_SECONDS = 2
# An idle machine makes at least this many passes in a second.
BRIEF_PASSES = 3
# Of the invocation that runs in this thread: whether it has only a few seconds, and how many passes it has made.
invocation = local()


class Killed(BaseException):
    """Ends an invocation as a dying process would: nothing catches it."""


class JumpingClock(Clock):
    """The sandbox's time. A wait ends early when a test jumps past it."""

    def __init__(self, clock):
        self.source = clock
        self.killed = False
        # Idle waits pass at once, unless something wakes them within a moment.
        self.skips_waits = False
        self._waiting_threads = set()
        self._holds_waits = False

    def now(self):
        return self.source.now()

    def wait(self, seconds, wake=None):
        end, wake = self.now() + seconds, wake or Event()
        self._waiting_threads.add(get_ident())
        while (
            not self.killed
            and not wake.wait(min(0.01 if self.skips_waits else 0.02, max(end - self.now(), 0)))
            and self.now() < end
        ):
            if self.skips_waits:
                self.source.offset += max(end - self.now(), 0)
        self._waiting_threads.discard(get_ident())
        while self._holds_waits:
            self._waiting_threads.add(get_ident())
            time.sleep(0.002)
            self._waiting_threads.discard(get_ident())
        if self.killed:
            raise Killed

    @contextmanager
    def at_rest(self, threads):
        """Meanwhile, each of these threads is in a wait. Real hours never pass in the middle of a pass."""
        self._holds_waits, give_up = True, time.monotonic() + REST_SECONDS
        try:
            while not threads() <= self._waiting_threads and time.monotonic() < give_up:
                time.sleep(0.002)
            yield
        finally:
            self._holds_waits = False


def hand_over_as_if_idle(now, stop_at, stalled, due):
    """A brief invocation gets as many passes on a busy machine as on an idle one."""
    if getattr(invocation, "is_brief", False):
        invocation.passes += 1
        stop_at = max(stop_at, now + 0.5) if invocation.passes < BRIEF_PASSES else stop_at
    return should_hand_over(now, stop_at, stalled, due)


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
