"""The reads of one drain or one plan, kept so that no look asks twice for the same thing."""

from collections.abc import Callable, Collection, Hashable
from threading import Event
from typing import Any, TypeVar

from ..clock import Clock
from ..model.catalog import Catalog, Selecting
from ..model.wire import Json
from .cluster import Cluster, path
from .watch import Mirror

T = TypeVar("T")
S = TypeVar("S", bound=Selecting)


class Reader:
    """With `wake`, what it reads is watched, and changes set that event. Without, each thing is read once."""

    def __init__(self, cluster: Cluster, clock: Clock, wake: Event | None = None) -> None:
        self._cluster = cluster
        self._clock = clock
        self._wake = wake
        self._mirrors: dict[Hashable, Mirror[Any]] = {}
        self._catalogs: dict[str, tuple[int, Catalog[Any]]] = {}
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    def mirror(self, url: str, parse: Callable[[Json], T | None], watch: bool = True, **query: str) -> Mirror[T]:
        key = (url, parse, *query.items())
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(self._cluster, url, parse, self._wake if watch else None, **query)
        return self._mirrors[key]

    def catalog(
        self, kind: str, parse: Callable[[Json], S | None], namespaces: Collection[str], watch: bool = True
    ) -> Catalog[S]:
        """The objects of that kind in at least those namespaces."""
        mirror = self.mirror(path(kind), parse, watch)
        mirror.refresh()
        if kind not in self._catalogs or self._catalogs[kind][0] != mirror.changes:
            self._catalogs[kind] = mirror.changes, Catalog(mirror.read())
        return self._catalogs[kind][1]

    def once(self, key: Hashable, read: Callable[[], T], seconds: float = float("inf")) -> T:
        """The answer of `read`, which a drain keeps for that long."""
        now = self._clock.now()
        if key not in self._answers or (self._wake and now - self._answers[key][0] >= seconds):
            self._answers[key] = now, read()
        answer: T = self._answers[key][1]
        return answer

    def get(self, url: str) -> Json | None:
        return self.once(url, lambda: self._cluster.get(url))

    def close(self) -> None:
        for mirror in self._mirrors.values():
            mirror.close()
