"""How each workload stands before a drain: where its replicas are, and which are not ready."""

from dataclasses import dataclass, field

from ...model.pod import Pod


@dataclass(slots=True)
class Replicas:
    pods: int = 0
    ready: int = 0
    # The first node that it was seen on, and whether it runs on another too.
    home: str = ""
    spread: bool = False
    # The names of its pods that are not ready, and the trouble of the first.
    unready: list[str] = field(default_factory=list)
    trouble: str = ""

    def add(self, pod: Pod) -> None:
        self.pods += 1
        self.ready += pod.ready
        self.home = self.home or pod.node
        self.spread = self.spread or pod.node not in ("", self.home)
        if not pod.ready:
            self.unready.append(str(pod))
            self.trouble = self.trouble or pod.trouble
