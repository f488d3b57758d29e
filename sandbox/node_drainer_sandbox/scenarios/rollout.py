"""A group's rolling update, as CloudFormation does it: terminate a batch, launch its replacements, go on."""

from collections.abc import Callable

from ..aws.groups import Instance
from ..processes import until
from ..sandbox import Sandbox


def rolling_update(
    box: Sandbox, group: str, batch: int = 1, watch: Callable[[], None] = lambda: None, seconds: float = 300
) -> list[Instance]:
    """Replace every instance, with at most `batch` on their way out at once. Returns the old ones."""
    old = box.fleet.members(group, "InService")

    def at_most(count: int) -> bool:
        watch()
        box.timers.check()
        return sum(each.state == "Terminating:Wait" for each in old) <= count

    for instance in old:
        until(lambda: at_most(batch - 1), "an instance to go", seconds, every=0.1)
        box.fleet.terminate(instance, replace=True)
        box.fleet.launch(group)
    until(lambda: at_most(0), "the last instances to go", seconds, every=0.1)
    return old
