"""Simulated time, and the trace of what happened in it."""

import heapq
from collections.abc import Callable
from itertools import count
from threading import Event

from node_drainer.model.clock import Clock, span

START = 1_800_000_000.0


class Timeline(Clock):
    def __init__(self, is_traced: bool = False) -> None:
        self.time = START
        self.trace: list[str] | None = [] if is_traced else None
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def now(self) -> float:
        return self.time

    @property
    def next_at(self) -> float:
        return self._events[0][0] if self._events else float("inf")

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._events, (self.time + seconds, next(self._order), event))

    def run_until(self, end: float) -> None:
        events = self._events
        while events and events[0][0] <= end:
            moment, _, event = heapq.heappop(events)
            self.time = max(self.time, moment)
            event()

    def wait(self, seconds: float, wake: Event | None = None) -> None:
        """Everything else goes on while the caller waits, other invocations too."""
        end = self.time + seconds
        self.run_until(end)
        self.time = max(self.time, end)

    def say(self, text: str) -> None:
        if self.trace is not None:
            self.trace.append(f"{span(self.time - START):>9}  {text}")
