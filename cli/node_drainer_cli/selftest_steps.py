"""The steps of one replacement, as `selftest` tells them from the group and the drain's record. It makes no call."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from node_drainer.aws.groups import has_load_balancers
from node_drainer.model import pages, timing
from node_drainer.model.clock import from_text, span
from node_drainer.model.record import Record
from node_drainer.model.result import Outcome
from node_drainer.model.verdict import PENDING, State
from node_drainer.model.wire import Json
from node_drainer.model.workload import Moved, followed_title, title
from node_drainer.settings import Settings

# How long AWS gets for a step of its own. It first takes an instance out of attached load balancers, for up to an hour.
AWS_SECONDS = 300
DEREGISTRATION_SECONDS = 3600
# A drain that the event has started is on record within this time. Otherwise a sweep has found the instance.
EVENT_SECONDS = 30
_NO_EVENT = "See that the stack's LifecycleRule is enabled, and that nothing keeps it from invoking the function."


class Sighting(NamedTuple):
    now: float
    group: Json
    record: Record | None
    # The message of the group's pause, if it has one.
    paused: str


class Steps:
    def __init__(
        self, settings: Settings, group: Json, instance_id: str, node: str, pods: Sequence[str], began: float
    ) -> None:
        """`group` is as it was before the termination."""
        self._settings = settings
        self._before = group
        self._instance_id = instance_id
        self._node = node
        self._pods = pods
        self.began = began
        self.is_over = False
        # By name, in the order in which they were seen.
        self._seen: dict[str, Json] = {}
        self._held_at: float | None = None

    def news(self, sighting: Sighting) -> list[Json]:
        """The steps that this sighting shows for the first time, whether they happened or failed."""
        before = len(self._seen)
        states = {each["InstanceId"]: each["LifecycleState"] for each in sighting.group["Instances"]}
        self._note_hook(sighting, states.get(self._instance_id, ""))
        self._note_replacement(sighting, states)
        if sighting.record:
            self._note_drain(sighting, sighting.record)
            self._note_end(sighting, sighting.record, self._instance_id in states)
        return list(self._seen.values())[before:]

    def _note(self, name: str, at: float, message: str, ok: bool = True) -> None:
        seconds = round(max(at - self.began, 0), 1)
        self._seen.setdefault(name, {"step": name, "ok": ok, "seconds": seconds, "message": message})

    def _give_up(self, name: str, at: float, message: str) -> None:
        self._note(name, at, message, ok=False)
        self.is_over = True

    def _note_hook(self, sighting: Sighting, state: str) -> None:
        now, record = sighting.now, sighting.record
        if state.endswith(":Wait"):
            self._held_at = self._held_at or now
        if record:
            # An event's time has whole seconds. Without an event, the drain takes the activity's, which has more.
            if record.started % 1 == 0 and record.opened < record.started + EVENT_SECONDS:
                self._note("event", record.opened, "The hook's event reached the function.")
            else:
                self._note("event", now, f"No event came, and a sweep found the instance. {_NO_EVENT}", ok=False)
            self._note("held", record.opened, "Our hook holds the instance, and AWS took the function's heartbeat.")
        elif self._held_at and now > self._held_at + timing.RECENT:
            remedy = "Read the function's log, and see that the stack's SweepRule is enabled too."
            self._give_up("event", now, f"A hook holds the instance, and no drain has begun. {_NO_EVENT} {remedy}")
        elif not state and not self._held_at:
            self._give_up("held", now, "The instance went, and no hook was seen to hold it. Run `node-drainer check`.")
        elif not self._held_at and now > self.began + AWS_SECONDS + self._deregistration():
            remedy = "`aws autoscaling describe-scaling-activities` says what it waits for."
            self._give_up("held", now, f"The instance is {state}, and no hook holds it yet. {remedy}")

    def _deregistration(self) -> int:
        return DEREGISTRATION_SECONDS if has_load_balancers(self._before) else 0

    def _note_replacement(self, sighting: Sighting, states: dict[str, str]) -> None:
        now, record = sighting.now, sighting.record
        known = {each["InstanceId"] for each in self._before["Instances"]}
        new = min(states.keys() - known, default="")
        if new and self._instance_id in states:
            self._note("launched", now, f"The group launched {new} while the old instance was still there.")
        if not (self._settings.guard_rollouts and self._settings.replacement_wait):
            return
        if record and record.mark and "launched" in self._seen and not record.hasty:
            self._note("fit", from_text(record.mark["time"]), "The new node became fit, and the old one got its turn.")
        elif record and record.mark and record.hasty:
            remedy = "Raise the group's maximum size, your quota or the subnet's size, so that both fit."
            self._note("fit", now, f"The group could not launch while we held the instance. {remedy}", ok=False)
        elif sighting.paused and not (record and record.mark):
            self._give_up("fit" if new else "launched", now, sighting.paused)

    def _note_drain(self, sighting: Sighting, record: Record) -> None:
        now = sighting.now
        if record.mark:
            self._note("tainted", from_text(record.mark["time"]), f"Node {self._node} was tainted and cordoned.")
        if record.evicted or record.empty:
            entries = {f"{pod['namespace']}/{pod['name']}": pod for pod in record.pods}
            for name in self._pods:
                entry = entries.get(name)
                if entry and entry["state"] == State.DELETED:
                    self._note(f"evicted {name}", now, f"Pod {name}: {entry['message']}", ok=False)
                elif entry is None or entry["state"] not in PENDING:
                    self._note(f"evicted {name}", now, f"Pod {name} has left the node.")
        for followed in record.notes(Moved).followed or ():
            if followed.get("back"):
                self._note(f"back {followed_title(followed)}", now, f"{followed_title(followed)} is ready again.")
        if record.announced and not record.decided:
            self._give_up("drained", now, pages.blocked(record, self._settings.on_timeout))
        elif sighting.paused and "tainted" in self._seen:
            self._give_up("drained", now, sighting.paused)

    def _note_end(self, sighting: Sighting, record: Record, is_in_group: bool) -> None:
        now = sighting.now
        if not record.finished:
            return
        for each in record.workloads:
            self._note(f"back {title(each)}", now, f"{title(each)} did not come back. {each['message']}", ok=False)
        if record.outcome != Outcome.DRAINED:
            self._note("drained", now, pages.finished(record), ok=False)
        if record.lifecycle_result:
            self._note("completed", record.finished, "The function completed the lifecycle action.")
        else:
            remedy = "Look for another drainer: see docs/guides/move.md."
            self._note("completed", now, f"Something else ended the lifecycle action. {remedy}", ok=False)
        if not is_in_group:
            self._note("gone", now, "The instance has gone.")
            self.is_over = True
        elif now > record.finished + AWS_SECONDS:
            remedy = "Another hook may hold it, which `node-drainer check` would name."
            self._give_up("gone", now, f"The instance is still there after {span(AWS_SECONDS)}. {remedy}")

    def _missed(self) -> Iterator[Json]:
        waits = self._settings.guard_rollouts and self._settings.replacement_wait
        expected = ["event", "held", "launched", *(["fit"] if waits else []), "tainted"]
        expected += [*(f"evicted {name}" for name in self._pods), "completed", "gone"]
        for name in expected:
            if name not in self._seen:
                yield {"step": name, "ok": False, "seconds": None, "message": "It was not seen."}

    def _has_seen(self, *names: str) -> bool:
        return all(name in self._seen and self._seen[name]["ok"] for name in names)

    def _assumptions(self, cause: str | None) -> Iterator[Json]:
        """Those of docs/sandbox.md that one replacement can settle. `holds` is None for one that this run has not."""

        def assumption(text: str, holds: bool | None) -> Json:
            return {"assumption": text, "holds": holds}

        has_drained = self._has_seen("tainted", "completed", *(f"evicted {name}" for name in self._pods))
        launched = self._has_seen("launched") if "held" in self._seen else None
        was_full = self._before["DesiredCapacity"] >= self._before["MaxSize"]
        event = self._has_seen("event") if "event" in self._seen else None
        yield assumption("The template's rule brings the hook's event to the function.", event)
        yield assumption(
            "The IAM policy and the function's access to the cluster allow a whole drain.", has_drained or None
        )
        yield assumption("A scaling activity names its instance.", cause is not None or None)
        yield assumption("A replacement launches while the old instance is held.", launched)
        yield assumption("A held instance does not count toward the maximum size.", (was_full and launched) or None)

    def report(self, cause: str | None) -> Json:
        """`cause` is what the group's activity said of the termination."""
        steps = [*self._seen.values(), *self._missed()]
        return {
            "ok": all(each["ok"] for each in steps),
            "steps": steps,
            "assumptions": list(self._assumptions(cause)),
            "activity_cause": cause,
        }
