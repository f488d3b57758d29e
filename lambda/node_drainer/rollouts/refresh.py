"""The instance refresh behind a rollout, if it has one. Cancelling it cannot be undone, so that takes hard evidence."""

from collections.abc import Iterator

from ..aws import ec2
from ..health.back import crash_loops
from ..health.fit import why_unfit
from ..model.build import Build
from ..model.clock import span
from ..model.wire import Json
from ..model.workload import not_back
from ..outside.clients import Clients
from .pacing import Pacing
from .rollout import NO_REFRESH, QUEUED, Rollout
from .survey import Survey

# A group that scales all day never comes to rest, and its item must not grow for ever.
MOST_INSTANCES = 2000


def follow(rollout: Rollout, refresh: Json) -> None:
    rollout.refresh_id = refresh["InstanceRefreshId"]
    rollout.skip_matching |= refresh.get("Preferences", {}).get("SkipMatching", False)
    if "StartTime" in refresh:  # One that is still pending may have none.
        rollout.started = refresh["StartTime"].timestamp()
    rollout.status = refresh["Status"]
    rollout.status_reason = refresh.get("StatusReason", "")
    rollout.percent = refresh.get("PercentageComplete", 0)


def sort_instances(clients: Clients, rollout: Rollout, survey: Survey, refresh: Json) -> None:
    for key, member in survey.members.items():
        if member.state.startswith("ReplacingRootVolume"):
            rollout.reborn[key] = clients.clock.now()
        elif key in rollout.reborn and key in rollout.old and member.stays:
            rollout.old.remove(key)  # It is a new node now.
    known = {*rollout.old, *rollout.skipped, *rollout.new}
    known |= {key for key in rollout.reborn if not survey[key].stays}
    unsorted = [each for key, each in survey.members.items() if key not in known and each.machine.image]
    leaving = {each.build for each in survey.members.values() if not each.stays}
    target = None
    if unsorted and rollout.skip_matching:
        target = ec2.template_of(clients.aws, refresh.get("DesiredConfiguration") or survey.group)
    for member in sorted(unsorted, key=lambda each: -each.machine.launched):
        machine = member.machine
        # A rolling update may launch before it terminates, and only a termination tells us of it.
        came_first = rollout.status == NO_REFRESH and member.build not in leaving
        lead = clients.installation.replacement_wait if came_first else 0
        # EC2 gives whole seconds.
        if rollout.status != QUEUED and machine.launched >= int(rollout.started) - lead:
            rollout.new = [*rollout.new, machine.instance_id][-MOST_INSTANCES:]
            rollout.new_images = sorted({*rollout.new_images, machine.image})
            if _follows_a_finished_change(rollout, survey, member.launched_from):
                rollout.good_build = rollout.new_builds[-1]
            _add(member.launched_from, rollout.new_builds)
        elif machine.launched > rollout.started:
            continue  # A refresh that we have yet to see may have launched it.
        elif target and target.is_run_by(member.described):
            rollout.skipped.append(machine.instance_id)
        else:
            rollout.old.append(machine.instance_id)
            rollout.old_images = sorted({*rollout.old_images, machine.image})
            _add(member.launched_from, rollout.old_builds)


def _follows_a_finished_change(rollout: Rollout, survey: Survey, build: Build) -> bool:
    """Without a refresh, nothing else tells one rollout from another that comes right after it."""
    if not rollout.new_builds or build in (*rollout.old_builds, *rollout.new_builds):
        return False
    went_badly = rollout.trouble or rollout.image_at_fault or rollout.line.trouble or rollout.line.suspect
    present = (each.launched_from for each in survey.members.values())
    return not went_badly and all(each in (rollout.new_builds[-1], build) for each in present)


def _add(build: Build, builds: list[Build]) -> None:
    builds += [] if build in builds else [build]


def awaited(rollout: Rollout, survey: Survey) -> list[str]:
    """The instances of a refresh that have yet to be seen fit."""
    return [key for key in rollout.new if rollout.refresh_id and survey[key].stays and key not in rollout.joined]


def evidence(clients: Clients, rollout: Rollout, survey: Survey, pacing: Pacing) -> Iterator[tuple[str, str]]:
    """Each instance of the refresh that shows it to be bad, and how."""
    now, settings = clients.clock.now(), clients.installation
    for key, node in survey.nodes_of([key for key in rollout.new if survey[key].stays]).items():
        # A taint that comes later may have any cause.
        why = why_unfit(node, None if key in rollout.joined else pacing.needs)
        if not why and key not in rollout.joined:
            rollout.joined.append(key)
        since = node.ready_since if node and key in rollout.joined else survey[key].machine.launched
        if why and now >= max(since, rollout.line.blind_at) + settings.launch_timeout and not survey[key].machine.gone:
            yield key, f"New instance {key} has not been fit for {span(settings.launch_timeout)}: {why}."
    if (retreat := rollout.line.retreating) and retreat.image_is_at_fault:
        yield from ((key, retreat.diagnosis) for key in rollout.new if survey[key].build in retreat.builds)
    unexcused = (each for each in pacing.down if each.title not in rollout.line.excused)
    for verdict in (each for each in unexcused if not pacing.retreats.acquits(each)):
        lasting = now >= verdict.judged.followed["doubt"]["since"] + settings.recovery_timeout
        for pod, key in pacing.moves.failing_on_other_builds([verdict]):
            if lasting and crash_loops(pod) and key in rollout.new and verdict.judged.workload:
                yield key, not_back([verdict.judged.workload])
