"""A local copy of some of the cluster's objects, kept current by a watch."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Any, Generic, TypeVar

from urllib3.exceptions import HTTPError

from ..model.clock import Clock
from ..model.wire import Json
from .cluster import Cluster, ClusterError

T = TypeVar("T")

# The slow timer: a watch can die without a word, so each ends after this long and the copy is listed anew.
WATCH_SECONDS = 60
# Where a watch cannot be had, the objects are listed this often, and a watch is tried again this often.
POLL_SECONDS = 2
REWATCH_SECONDS = 30


class Mirror(Generic[T]):
    """`parse` keeps what is needed of an object, or drops it with None.

    The thread only applies changes. Listing, and so every failure, happens in the caller of `read`.
    Without `wake` there is no watch, and the objects are listed once.
    """

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        url: str,
        parse: Callable[[Json], T | None],
        wake: Event | None,
        **query: str,
    ) -> None:
        self._cluster = cluster
        self._clock = clock
        self._url = url
        self._parse = parse
        self._wake = wake
        self._query = query
        self._lock = Lock()
        self._objects: dict[str, T] = {}
        self._response: Any = None
        self._listed_at = self._watch_failed_at = float("-inf")
        # Grows whenever the copy may have changed.
        self.changes = 0

    def read(self, consistent: bool = False) -> list[T]:
        """A watch can lag. A consistent read lists again, and leaves no watch running."""
        if consistent:
            self._list()
        else:
            self.refresh()
        with self._lock:
            return list(self._objects.values())

    def refresh(self) -> None:
        """List the objects, unless a watch is keeping them current."""
        age = self._clock.now() - self._listed_at
        if self._wake is None:
            if not self.changes:
                self._list()
        elif self._clock.now() - self._watch_failed_at < REWATCH_SECONDS:
            if age >= POLL_SECONDS:
                self._list()
        elif self._response is None or age > 2 * WATCH_SECONDS:  # The server should have ended it by now.
            version = self._list()
            try:
                self._start(version, self._wake)
            except ClusterError:
                self._watch_failed_at = self._clock.now()

    def _list(self) -> str:
        """Returns the version of the list."""
        self.close()
        objects = {}
        for page in self._cluster.pages(self._url, **self._query):
            for raw in page.pop("items") or ():
                parsed = self._parse(raw)
                if parsed is not None:
                    objects[raw["metadata"]["uid"]] = parsed
        self._objects = objects
        self._listed_at = self._clock.now()
        self.changes += 1
        return str(page["metadata"]["resourceVersion"])

    def _start(self, version: str, wake: Event) -> None:
        query = self._query | {"watch": "1", "resourceVersion": version, "timeoutSeconds": WATCH_SECONDS}
        self._response = self._cluster.watch(self._url, query, silence=WATCH_SECONDS + 5)
        Thread(target=self._follow, args=(self._response, wake), daemon=True).start()

    def _follow(self, response: Any, wake: Event) -> None:
        began = time.monotonic()
        try:
            with suppress(HTTPError, OSError, ValueError, KeyError, TypeError):
                for event in map(json.loads, response):
                    if event["type"] == "ERROR":  # Such as 410, which arrives inside HTTP 200.
                        break
                    if self._apply(event, response):
                        wake.set()
        finally:
            with self._lock:
                if self._response is response:
                    self._response = None
                    if time.monotonic() - began > 1:  # Watches that fail at once must not set the pace.
                        wake.set()
                response.close()

    def _apply(self, event: Json, response: Any) -> bool:
        """Whether the event changed anything that we keep."""
        uid = event["object"]["metadata"]["uid"]
        parsed = None if event["type"] == "DELETED" else self._parse(event["object"])
        with self._lock:
            if self._response is not response or parsed == self._objects.get(uid):
                return False
            if parsed is None:
                del self._objects[uid]
            else:
                self._objects[uid] = parsed
            self.changes += 1
        return True

    def close(self) -> None:
        """End the watch. The next `read` lists again."""
        with self._lock:
            if self._response is not None:
                # `close` would block until the reading thread's next event.
                with suppress(OSError, ValueError, RuntimeError):
                    self._response.shutdown()
                self._response = None
