"""Wiring only: the one place that knows every feature."""

from functools import partial

from .action.draining import Draining
from .action.run import Wiring
from .aws.clients import Aws
from .chore import Chore
from .clock import Clock
from .commands.check import QuickCheck
from .launch.gate import Gate
from .launch.health import Stragglers, mind_daemon_sets
from .safeguards.keep_available import KeepAvailable
from .safeguards.let_finish import LetFinish
from .safeguards.load_balancer_hold.hold import LoadBalancerHold
from .safeguards.recovery_timeout import Recovery
from .safeguards.replacement_wait import ReplacementWait
from .safeguards.volumes import Volumes
from .settings import Installation
from .stale_marks import remove_stale_marks


class Runtime(Wiring):
    def __init__(self, installation: Installation, aws: Aws, clock: Clock) -> None:
        super().__init__(installation, aws, clock)
        self.works = {"termination": Draining, "spot": Draining, "manual": Draining, "launch": Gate}
        # Each sees the advice of those before it.
        self.safeguards = (LetFinish, ReplacementWait, KeepAvailable, Volumes, Recovery, LoadBalancerHold)
        self.chores: list[Chore] = [partial(remove_stale_marks, self)]
        if installation.launch_gate:
            self.chores += [Stragglers(self).admit, partial(mind_daemon_sets, self)]
        self.chores.append(QuickCheck(self).run)
