"""Rolling a group to a new image, and waiting until its old instances have gone."""

from collections.abc import Callable

from ..aws.groups import Ec2Instance
from ..processes import until
from ..sandbox import Sandbox


def rolling_update(
    box: Sandbox, group: str, image: str, watch: Callable[[], None] = lambda: None, seconds: float = 300
) -> list[Ec2Instance]:
    """Returns the old instances."""
    old = list(box.updates.start(group, image).old)

    def have_gone() -> bool:
        watch()
        box.timers.check()
        return all(each.state == "Terminated" for each in old)

    until(have_gone, "the old instances to go", seconds, every=0.1)
    return old
