"""What one rollout came to, as the judge saw it."""

from collections import Counter
from dataclasses import dataclass, field

from node_drainer.rollouts.decide.decision import Publish

from .timeline import START


@dataclass
class RunSummary:
    violations: list[str] = field(default_factory=list)
    events: list[Publish] = field(default_factory=list)
    was_paused: bool = False
    was_suspected: bool = False
    was_blamed: bool = False
    needed_a_person: bool = False
    # A good image was blamed, since the only instance that it had launched in launch_timeout was a dud.
    was_unlucky: bool = False
    # The flaw of the image reached a pod, or kept a node that was held from its replacement.
    was_exposed: bool = False
    # The instances that evicted a pod, and by workload how many pods were evicted.
    drained: list[str] = field(default_factory=list)
    evictions: Counter[str] = field(default_factory=Counter)
    last_instance_at: float = START
    # What the run cost. The size is measured only on request.
    calls: Counter[str] = field(default_factory=Counter)
    passes: int = 0
    largest_item: int = 0
