"""A local copy of some of the cluster's objects, kept current by a watch."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Any, Generic, TypeVar

from urllib3.exceptions import HTTPError

from .cluster import Cluster, Json

T = TypeVar("T")

# The slow timer: a watch can die without a word, so each ends after this long and the copy is listed anew.
WATCH_SECONDS = 60


class Mirror(Generic[T]):
    """`parse` keeps what is needed of an object, or drops it with None.

    The thread only applies changes. Listing, and so every failure, happens in the caller of `read`.
    """

    def __init__(
        self, cluster: Cluster, url: str, parse: Callable[[Json], T | None], wake: Event, **query: str
    ) -> None:
        self._cluster, self._url, self._parse, self._wake, self._query = cluster, url, parse, wake, query
        self._lock = Lock()
        self._objects: dict[str, T] = {}
        self._response: Any = None
        self.fresh = False

    def read(self, watch: bool = True) -> list[T]:
        """The objects now. It lists them if no watch is running, and `fresh` then says so."""
        self.fresh = self._response is None
        if self.fresh:
            objects = {}
            for page in self._cluster.pages(self._url, **self._query):
                for raw in page.pop("items") or ():
                    if (parsed := self._parse(raw)) is not None:
                        objects[raw["metadata"]["uid"]] = parsed
            self._objects = objects
            if watch:
                self._start(page["metadata"]["resourceVersion"])
        with self._lock:
            return list(self._objects.values())

    def _start(self, version: str) -> None:
        query = self._query | {"watch": "1", "resourceVersion": version, "timeoutSeconds": WATCH_SECONDS}
        self._response = self._cluster.open("GET", self._url, query, timeout=(3, WATCH_SECONDS + 5))
        Thread(target=self._follow, args=(self._response,), daemon=True).start()

    def _follow(self, response: Any) -> None:
        began = time.monotonic()
        try:
            with suppress(HTTPError, OSError, ValueError):
                for line in response:
                    event = json.loads(line)
                    if event["type"] == "ERROR":  # Such as 410, which arrives inside HTTP 200.
                        break
                    uid = event["object"]["metadata"]["uid"]
                    parsed = None if event["type"] == "DELETED" else self._parse(event["object"])
                    with self._lock:
                        if self._response is not response:
                            break
                        if parsed == self._objects.get(uid):
                            continue
                        if parsed is None:
                            del self._objects[uid]
                        else:
                            self._objects[uid] = parsed
                    self._wake.set()
        finally:
            with self._lock:
                if self._response is response:
                    self._response = None
                    if time.monotonic() - began > 1:  # Watches that fail at once must not set the pace.
                        self._wake.set()
                response.close()

    def close(self) -> None:
        """End the watch. The next `read` lists again."""
        with self._lock:
            if self._response is not None:
                # `close` would block until the reading thread's next event.
                with suppress(OSError, ValueError, RuntimeError):
                    self._response.shutdown()
                self._response = None
