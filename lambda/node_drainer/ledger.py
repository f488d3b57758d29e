"""What became of each pod, over all the invocations of one drain."""

from collections.abc import Mapping

from .cluster import Json
from .record import MAX_PODS, Record
from .verdicts import PENDING, Reason, State, Verdict

_URGENT = (State.BLOCKED, State.DELETE, State.DELETED)
_ROUTINE = (Reason.EVICTABLE, Reason.ALREADY_LEAVING, Reason.DAEMON_SET, Reason.MIRROR, Reason.FINISHED)
# Reasons that say that we removed the pod. A later invocation only sees that it is being deleted.
_OURS = (Reason.EVICTABLE, Reason.NO_OWNER, Reason.LOCAL_DATA, Reason.NO_SPARE, Reason.FORCED)


class Ledger:
    def __init__(self, record: Record) -> None:
        # By namespace and name.
        self.pods: dict[tuple[str, str], Json] = {(pod["namespace"], pod["name"]): pod for pod in record.pods}

    def update(self, record: Record, verdicts: Mapping[str, Verdict], now: float) -> list[Verdict]:
        """Bring the record up to date, and return the pods that are newly blocked, or for a new reason."""
        seen = {(each.pod.namespace, each.pod.name): each for each in verdicts.values()}
        blocked, evicted, stopping = [], 0, False
        for key in {**self.pods, **seen}:
            earlier, verdict = self.pods.get(key, {}), seen.get(key)
            self.pods[key] = pod = _next(earlier, verdict)
            evicted += pod["state"] == State.EVICTED and earlier.get("state") != State.EVICTED
            stopping |= pod["state"] == State.TERMINATING and earlier.get("state") not in (None, State.TERMINATING)
            if verdict and verdict.state is State.BLOCKED and pod != earlier:
                blocked.append(verdict)
        remaining = sum(each.state in PENDING for each in verdicts.values())
        if evicted or stopping or remaining != record.remaining:
            record.moved = now
        notable = (pod for pod in self.pods.values() if pod["state"] in PENDING or pod["reason"] not in _ROUTINE)
        record.pods = sorted(notable, key=lambda pod: pod["state"] not in _URGENT)[:MAX_PODS]
        record.remaining = remaining
        record.evicted += evicted
        return blocked


def _next(earlier: Json, verdict: Verdict | None) -> Json:
    if verdict and not (earlier.get("reason") in _OURS and verdict.reason in (Reason.ALREADY_LEAVING, Reason.FINISHED)):
        return verdict.to_json()
    if verdict and verdict.state is State.TERMINATING:
        return earlier | {"state": State.TERMINATING.value}
    if earlier["state"] not in PENDING:
        return earlier
    if earlier["reason"] in _OURS:
        return earlier | {"state": (State.DELETED if earlier["reason"] == Reason.FORCED else State.EVICTED).value}
    return earlier | {"state": State.GONE.value, "reason": Reason.ALREADY_LEAVING.value, "message": "It has left."}
