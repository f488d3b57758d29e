"""Time, behind one object so that tests can run hours in a second."""

import time
from datetime import UTC, datetime
from threading import Event


class Clock:
    def now(self) -> float:
        return time.time()

    def wait(self, seconds: float, wake: Event | None = None) -> None:
        """Return after `seconds`, or as soon as `wake` is set."""
        (wake or Event()).wait(max(seconds, 0))


def to_text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def from_text(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def span(seconds: float) -> str:
    """A duration as people write it: 1h30m, 45s."""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
