"""Wiring only: the one place that knows every feature."""

from functools import cached_property, partial

from .action.draining import Draining
from .action.run import Wiring
from .aws.clients import Aws
from .groups.overrides import follow_tags
from .launch.gate import Gate
from .model.clock import Clock
from .rollouts.during_turn import DuringTurn
from .rollouts.gate import TurnGate
from .rollouts.reconcile import reconciler_of
from .safeguards.jobs import Jobs
from .safeguards.keep_available.keeper import KeepAvailable
from .safeguards.let_finish import LetFinish
from .safeguards.load_balancer_hold.hold import LoadBalancerHold
from .safeguards.load_balancer_hold.targets import TargetGroups
from .safeguards.recovery_timeout import Recovery
from .safeguards.volumes import Volumes
from .settings import Installation
from .sweep.periodic import PeriodicTask


class Runtime(Wiring):
    def __init__(self, installation: Installation, aws: Aws, clock: Clock) -> None:
        super().__init__(installation, aws, clock)
        self.works = {"termination": Draining, "spot": Draining, "manual": Draining, "launch": Gate}
        # Each sees the advice of those before it.
        self.safeguards = (
            LetFinish,
            KeepAvailable,
            Volumes,
            Jobs,
            Recovery,
            LoadBalancerHold,
            TargetGroups,
            DuringTurn,
        )
        self.gate = TurnGate
        self.refresh_settings = follow_tags
        self.listeners = [reconciler_of(self).hear]

    @cached_property
    def periodic_tasks(self) -> list[PeriodicTask]:
        # A drain's cold start need not load these.
        from .commands.check.checks import QuickCheck
        from .sweep.bad_tags import announce_bad_tags
        from .sweep.hook_watch import HookWatch
        from .sweep.launches import Stragglers, mind_daemon_sets
        from .sweep.maintenance import replace_ahead
        from .sweep.rollouts import guard_rollouts
        from .sweep.stale_marks import remove_stale_marks

        periodic_tasks: list[PeriodicTask] = [partial(guard_rollouts, self)]
        if self.installation.hook_keeper:
            periodic_tasks.append(HookWatch(self).run)
        periodic_tasks += [partial(remove_stale_marks, self), partial(announce_bad_tags, self)]
        if self.installation.maintenance_lead and self.installation.enabled:
            periodic_tasks.append(partial(replace_ahead, self))
        if self.installation.launch_gate:
            periodic_tasks += [Stragglers(self).admit, partial(mind_daemon_sets, self)]
        return [*periodic_tasks, QuickCheck(self).run]
