"""Time, behind one object so that tests can run hours in a second."""

import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")


class Clock:
    def now(self) -> float:
        return time.time()

    def wait(self, seconds: float, wake: Event | None = None) -> None:
        """Return after `seconds`, or as soon as `wake` is set."""
        (wake or Event()).wait(max(seconds, 0))


def persist(
    clock: Clock,
    seconds: float,
    errors: tuple[type[Exception], ...],
    attempt: Callable[[], T],
    is_final: Callable[[Exception], bool] = lambda _: False,
) -> T:
    """Try again after these errors for that long. The jitter keeps a burst of invocations from doing so in step."""
    give_up, backoff = clock.now() + seconds, 1.0
    while True:
        try:
            return attempt()
        except errors as error:
            if clock.now() >= give_up or is_final(error):
                raise
        clock.wait(random.uniform(backoff / 2, backoff))
        backoff = min(2 * backoff, 8)


def within(seconds: float, call: Callable[[], T]) -> T:
    """Raise TimeoutError after that much real time. A socket's timeout starts again with each byte that arrives."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    # Not a pool's thread: a call that never ends must neither take up a worker nor keep the process alive.
    Thread(target=run, daemon=True).start()
    return future.result(seconds)


def to_text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def from_text(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def span(seconds: float) -> str:
    """A duration as people write it: 1h30m, 45s."""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
