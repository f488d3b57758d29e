"""The reads of one drain or one plan, kept so that no pass asks twice for the same thing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from threading import Event
from typing import Any, TypeVar

from ..aws.telemetry import log
from ..model.catalog import Catalog, Selecting
from ..model.clock import Clock
from ..model.wire import Json
from .cluster import Cluster, ClusterError, path
from .watch import Mirror

T = TypeVar("T")
S = TypeVar("S", bound=Selecting)

# A namespace costs a list and a watch, which is about as much as reading this many objects.
OBJECTS_PER_NAMESPACE = 25
# Up to FEW_NAMESPACES are always read one by one. Above MANY_NAMESPACES, the whole cluster is listed.
FEW_NAMESPACES = 3
MANY_NAMESPACES = 32
RETRY_SECONDS = 30


class Reader:
    """With `wake`, what it reads is watched, and changes set that event. Without, each thing is read once."""

    def __init__(self, cluster: Cluster, clock: Clock, wake: Event | None = None) -> None:
        self._cluster = cluster
        self._clock = clock
        self._wake = wake
        self._mirrors: dict[Hashable, Mirror[Any]] = {}
        # By kind: the namespaces asked for so far, and the catalog with the state of its mirrors.
        self._namespaces: dict[str, set[str]] = defaultdict(set)
        self._catalogs: dict[str, tuple[list[tuple[str | None, int]], Catalog[Any]]] = {}
        self._failed_at: dict[str, float] = {}
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    @property
    def watches(self) -> bool:
        return self._wake is not None

    def mirror(self, url: str, parse: Callable[[Json], T | None], watch: bool = True, **query: str) -> Mirror[T]:
        key = (url, parse, watch, *query.items())
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(self._cluster, self._clock, url, parse, self._wake if watch else None, **query)
        return self._mirrors[key]

    def catalog(
        self,
        kind: str,
        parse: Callable[[Json], S | None],
        namespaces: Collection[str],
        watch: bool = True,
        **query: str,
    ) -> Catalog[S]:
        """The objects of that kind in at least those namespaces."""
        mirrors = {
            scope: self.mirror(path(kind, scope), parse, watch, **query) for scope in self._scopes(kind, namespaces)
        }
        for mirror in mirrors.values():
            mirror.refresh()
        state = [(scope, mirror.changes) for scope, mirror in mirrors.items()]
        if kind not in self._catalogs or self._catalogs[kind][0] != state:
            self._catalogs[kind] = state, Catalog(each for mirror in mirrors.values() for each in mirror.read())
        return self._catalogs[kind][1]

    def catalog_or_none(self, kind: str, parse: Callable[[Json], S | None], namespaces: Collection[str]) -> Catalog[S]:
        """For what a drain can do without: it is empty while it cannot be read. A plan must not guess, and fails."""
        if self._clock.now() - self._failed_at.get(kind, float("-inf")) >= RETRY_SECONDS:
            try:
                return self.catalog(kind, parse, namespaces)
            except ClusterError as error:
                if self._wake is None:
                    raise
                log.warning(f"Going on without {kind}", error=str(error))
                self._failed_at[kind] = self._clock.now()
        return Catalog()

    def _scopes(self, kind: str, namespaces: Collection[str]) -> list[str | None]:
        """Each namespace, so that the cost follows the node, unless the whole cluster is the cheaper read."""
        wanted = self._namespaces[kind]
        wanted.update(namespaces)
        if len(wanted) > MANY_NAMESPACES:
            return [None]
        if len(wanted) > FEW_NAMESPACES and self._count(kind) <= OBJECTS_PER_NAMESPACE * len(wanted):
            return [None]
        return [*sorted(wanted)]

    def _count(self, kind: str) -> float:
        def ask() -> float:
            metadata = next(self._cluster.pages(path(kind), limit=1))["metadata"]
            return float(metadata.get("remainingItemCount", "inf")) + 1 if metadata.get("continue") else 1

        return self.once(("count", kind), ask)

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
