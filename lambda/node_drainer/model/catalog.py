"""Objects that select pods, indexed so that finding a pod's does not take longer in a larger cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from .pod import Pod
from .selector import Selector


class Selecting(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def selector(self) -> Selector: ...


T = TypeVar("T", bound=Selecting)
Label = tuple[str, str]
# Stands for the label of an object whose selector demands none in particular.
_ANY = ("", "")


class Catalog(Generic[T]):
    def __init__(self, objects: Iterable[T] = ()) -> None:
        self._by_name = {(each.namespace, each.name): each for each in objects}
        self._by_label: dict[str, dict[Label, list[T]]] = defaultdict(lambda: defaultdict(list))
        uses = Counter(label for each in self._by_name.values() for label in demanded(each.selector))
        for each in self._by_name.values():
            rarest = min(demanded(each.selector), key=uses.__getitem__, default=_ANY)
            self._by_label[each.namespace][rarest].append(each)

    def named(self, namespace: str, name: str) -> T | None:
        return self._by_name.get((namespace, name))

    def selecting(self, pod: Pod) -> list[T]:
        """In the order of their names."""
        index = self._by_label.get(pod.namespace)
        if not index:
            return []
        candidates = (each for label in (_ANY, *pod.labels.items()) for each in index.get(label, ()))
        return sorted((each for each in candidates if each.selector.matches(pod.labels)), key=lambda each: each.name)


def demanded(selector: Selector) -> list[Label]:
    """The labels that everything which it selects must have."""
    exact = (each for each in selector.requirements if each.operator == "In" and len(each.values) == 1)
    return [(each.key, each.values[0]) for each in exact]
