"""One look at one rollout. Every step is safe to repeat, and what it does is stored before it is done."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from .. import announce
from ..aws import groups, refreshes
from ..aws.clients import AWS_ERRORS
from ..aws.table import KEEP_SECONDS, TableError
from ..clients import FAILURES, Clients
from ..clock import span
from ..kube import nodes
from ..kube.cluster import ClusterGone
from ..model.mark import OUTGOING
from ..model.record import Record
from ..model.result import Outcome, result
from ..model.wire import Json, fitting
from ..model.workload import not_back
from ..telemetry import log, metrics
from . import down
from .rollout import Rollout, Rollouts, trouble_of

# An invocation stops putting taints on after half of this, which leaves its last write the time to end.
TAINTING_SECONDS = 100
WORKLOAD_BYTES = 40_000
# While a refresh runs, the workloads of drains that have ended are read this often, in so many namespaces.
LOOK_BACK_SECONDS = 30
LOOK_BACK_NAMESPACES = 10
LEAVING = ("Terminating", "Terminating:Wait")


class Changed(Exception):
    """Another invocation has written the rollout since it was read."""


class Tending:
    def __init__(self, clients: Clients, rollouts: Rollouts, rollout: Rollout, stores: bool = True) -> None:
        """Raises if the refresh cannot be read. Without its status, a cancellation could hit a rollback."""
        self._clients = clients
        self._rollouts = rollouts
        self._rollout = rollout
        self._stores = stores
        self._stored = deepcopy(rollout)
        self._errors: list[Exception] = []
        self._drains: list[Record] = []
        self._ended_drains: list[Record] = []
        self._instances: dict[str, Json] = {}
        recent = refreshes.recent(clients.aws, rollout.group)
        self._refresh = self._follow(recent)
        self._superseded = rollout.ended and bool(recent) and recent[0] is not self._refresh

    def _follow(self, recent: Sequence[Json]) -> Json:
        rollout = self._rollout
        if not rollout.refresh_id and recent and recent[0]["InstanceRefreshId"] != rollout.previous_id:
            rollout.refresh_id = recent[0]["InstanceRefreshId"]
            rollout.skip_matching |= recent[0].get("Preferences", {}).get("SkipMatching", False)
            rollout.started = self._clients.clock.now()
        if not rollout.refresh_id:
            return {}
        gone = {"Status": "Failed", "StatusReason": "It no longer exists."}
        refresh: Json = next((each for each in recent if each["InstanceRefreshId"] == rollout.refresh_id), gone)
        if "StartTime" in refresh:  # One that is still pending may have none.
            rollout.started = refresh["StartTime"].timestamp()
        rollout.status = refresh["Status"]
        rollout.status_reason = refresh.get("StatusReason", "")
        rollout.percent = refresh.get("PercentageComplete", 0)
        return refresh

    def hear(self, record: Record) -> None:
        """For an action whose instance is still held, so this asks no more than it must."""
        self._try(self._sort_instances)
        if self._rollout.owns(record):
            self._stop_for(trouble_of(record))
        self._save()  # Once the instance has gone, nothing says whether it was a new one.

    def run(self, successor: Rollout | None = None) -> None:
        """No step's failure keeps the others from being tried. The first is raised at the end.

        With a `successor` the rollout ends now. That takes its place in one write, so that no drain sees a gap.
        """
        for step in (self._sort_instances, self._judge_records, self._judge_new_nodes, self._judge_workloads):
            self._try(step)
        self._try(self._enforce)
        over = successor is not None or self._is_over()
        self._try(lambda: self._set_taints(self._rollout.goes_on and not over))
        self._save()
        if self._errors:
            raise self._errors[0]
        if over and (successor or self._clients.clock.now() >= self._rollout.tainting_until):
            self._close(successor)

    def _try(self, step: Callable[[], None]) -> None:
        try:
            with suppress(ClusterGone):  # Then there are no nodes to judge, and none with a taint.
                step()
        except FAILURES as error:
            self._errors.append(error)

    def _save(self) -> None:
        if self._stores and self._rollout != self._stored:
            if not self._rollouts.open.put(self._rollout.group, self._rollout):
                raise Changed
            self._stored = deepcopy(self._rollout)

    def _sort_instances(self) -> None:
        aws, rollout = self._clients.aws, self._rollout
        group: Json = next(groups.describe(aws, [rollout.group]), {})
        self._instances = {each["InstanceId"]: each for each in group.get("Instances", ())}
        unsorted = sorted(self._instances.keys() - {*rollout.old, *rollout.skipped, *rollout.new})
        target = None
        if unsorted and rollout.skip_matching:
            target = refreshes.template_of(aws, self._refresh.get("DesiredConfiguration") or group)
        for machine in refreshes.machines(aws, unsorted):
            # EC2 gives whole seconds.
            if rollout.refresh_id and machine.launched >= int(rollout.started):
                rollout.new.append(machine.instance_id)
                rollout.new_images = sorted({*rollout.new_images, machine.image})
            elif machine.launched > rollout.started:
                continue  # A refresh that we have yet to see may have launched it.
            elif target and target.is_run_by(self._instances[machine.instance_id]):
                rollout.skipped.append(machine.instance_id)
            else:
                rollout.old.append(machine.instance_id)
                rollout.old_images = sorted({*rollout.old_images, machine.image})

    def _judge_records(self) -> None:
        records = self._rollouts.records_of(self._rollout)
        self._drains = [each for each in records if each.cause == "termination" and not each.finished]
        self._ended_drains = [each for each in records if each.finished]
        self._stop_for(next(filter(None, map(trouble_of, records)), ""))

    def _awaited(self) -> list[str]:
        """The new instances that have yet to be seen with a Ready node."""
        states = {each: self._instances.get(each, {}).get("LifecycleState", "") for each in self._rollout.new}
        arriving = (each for each, state in states.items() if state.startswith(("Pending", "InService")))
        return [each for each in arriving if each not in self._rollout.joined]

    def _is_judged(self) -> bool:
        return not (self._rollout.trouble or self._rollout.rolling_back or self._superseded)

    def _judge_new_nodes(self) -> None:
        clients, timeout = self._clients, self._clients.installation.launch_timeout
        for machine in refreshes.machines(
            clients.aws, self._awaited() if self._is_judged() or self._superseded else []
        ):
            overdue = clients.clock.now() >= machine.launched + timeout
            # A scan of all nodes is too heavy for every look.
            node = (nodes.find if overdue or self._rollout.ended else nodes.by_name)(clients.cluster, machine)
            if node and node.ready == "True":
                self._rollout.joined.append(machine.instance_id)
            elif overdue and not machine.gone:
                state = f"its node {node.name} is not Ready" if node else "it has not joined the cluster"
                self._stop_for(f"New instance {machine.instance_id} is {span(timeout)} old, and {state}.")
                return

    def _judge_workloads(self) -> None:
        """An application can crash well after it was ready, and a drain's deadline can cut its wait short."""
        clients, rollout = self._clients, self._rollout
        if rollout.trouble or rollout.rolling_back:
            return
        now, timeout = clients.clock.now(), clients.installation.recovery_timeout
        is_last = rollout.ended and not self._drains
        moves = down.moved_by(self._ended_drains)
        if is_last:
            moves = [move for move in moves if move.title in rollout.doubted or not rollout.doubted]
        else:
            # A budget or keep_available holds such a drain until its deadline, and a refresh must not run that long.
            moves = self._sample(moves) + down.moved_by(each for each in self._drains if each.started <= now - timeout)
        found, doubted = down.judge(clients.cluster, moves, now, timeout)
        rollout.workloads = fitting(found, WORKLOAD_BYTES)
        rollout.doubted = fitting(doubted, WORKLOAD_BYTES) if is_last else []
        self._stop_for(not_back(found) if found else "")

    def _sample(self, moves: Sequence[down.Move]) -> list[down.Move]:
        rollout, now = self._rollout, self._clients.clock.now()
        if not moves or now < rollout.looked_back + LOOK_BACK_SECONDS:
            return []
        rollout.looked_back = now
        namespaces = sorted({move.namespace for move in moves})
        chosen = random.sample(namespaces, min(len(namespaces), LOOK_BACK_NAMESPACES))
        return [move for move in moves if move.namespace in chosen]

    def _stop_for(self, trouble: str) -> None:
        if trouble and self._is_judged():
            self._rollout.trouble = trouble
            self._enforce()

    def _enforce(self) -> None:
        rollout = self._rollout
        if not rollout.stopped:
            return
        with suppress(TableError):  # The cancellation matters more than its note.
            self._save()
        action = f"The instance refresh of {rollout.group} is {rollout.status}, so there was nothing to cancel."
        if rollout.status in refreshes.ROLLING:
            try:
                refreshes.cancel(self._clients.aws, rollout.group)
                rollout.status = "Cancelling"
            except AWS_ERRORS as error:
                self._errors.append(error)
                action = f"Cancel the instance refresh of {rollout.group} yourself, since we could not: {error}."
        if rollout.status in ("Cancelling", "Cancelled"):
            action = f"The instance refresh of {rollout.group} was cancelled."
        if rollout.trouble and not rollout.told:
            rollout.told = self._tell(f"{action} {rollout.trouble}")
        with suppress(TableError):
            self._save()

    def _tell(self, message: str) -> bool:
        rollout = self._rollout
        log.warning(message, group=rollout.group, refresh_id=rollout.refresh_id)
        metrics(self._clients.installation.name, RolloutStopped=1)
        detail = {**result(Outcome.STOPPED, message), "workloads": rollout.workloads, "refresh_id": rollout.refresh_id}
        return announce.publish(self._clients, "Rollout Stopped", detail | {"group": rollout.group, "cause": "rollout"})

    def _set_taints(self, wanted: bool) -> None:
        """They steer evicted pods away from nodes that are about to go too, so that each pod moves once."""
        clock, cluster, rollout = self._clients.clock, self._clients.cluster, self._rollout
        if rollout.tainted == (rollout.old if wanted else []) and not rollout.tainting_until:
            return
        began = clock.now()
        if wanted:
            rollout.tainting_until = began + TAINTING_SECONDS
            self._save()
        old = set(rollout.old)
        for node in [node for node in nodes.scan(cluster) if node.instance_id in old]:
            if wanted and clock.now() > began + TAINTING_SECONDS / 2:
                return
            with suppress(nodes.NodeGone):
                nodes.set_taint(cluster, node, OUTGOING, wanted)
        rollout.tainted = list(rollout.old) if wanted else []
        if wanted or began >= rollout.tainting_until:
            rollout.tainting_until = 0

    def _is_over(self) -> bool:
        rollout = self._rollout
        if not rollout.refresh_id:
            return rollout.stopped or self._clients.clock.now() >= rollout.queued_until
        leaving = any(self._instances.get(each, {}).get("LifecycleState") in LEAVING for each in rollout.old)
        unproven = rollout.status == "Successful" and self._is_judged() and self._is_unproven()
        return rollout.ended and (self._superseded or not (leaving or self._drains or unproven))

    def _is_unproven(self) -> bool:
        return bool(self._rollout.doubted or self._awaited())

    def _close(self, successor: Rollout | None) -> None:
        rollouts, rollout = self._rollouts, self._rollout
        rollout.unproven = self._is_unproven()
        rollout.finished = self._clients.clock.now()
        if rollout.refresh_id:
            rollouts.done.put(
                rollouts.history_key(rollout), replace(rollout, revision=""), rollout.started + KEEP_SECONDS
            )
        if successor:
            closed = rollouts.open.put(rollout.group, replace(successor, revision=rollout.revision))
        else:
            closed = rollouts.open.delete(rollout.group, rollout)
        if not closed:
            raise Changed
