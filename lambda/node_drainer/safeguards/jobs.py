"""Noting each Job that loses a pod to a drain, and whether that makes it fail."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ..drain.safeguard import Safeguard
from ..kube.cluster import ClusterError, path
from ..model.job import LostJobs, fails_on_eviction
from ..model.pod import Pod
from ..model.verdict import State, Verdict
from ..model.view import View
from ..model.workload import subject

MOST_JOBS = 50


class Jobs(Safeguard):
    name = "the record of its jobs"

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        record = self.context.record
        jobs = dict(record.notes(LostJobs).fails)
        for verdict in (each for each in verdicts if each.pod.owner and each.pod.owner.kind == "Job"):
            pod = verdict.pod
            if verdict.removes:
                jobs[subject(pod)] = self.context.reader.once(subject(pod), partial(self._fails, pod))
            elif verdict.state is State.BLOCKED or (pod.phase == "Succeeded" and pod.uid in view.attempts):
                jobs.pop(subject(pod), None)  # Its eviction was refused, or it finished all the same.
        record.note(LostJobs(dict(sorted(jobs.items(), key=lambda each: not each[1])[:MOST_JOBS])))

    def _fails(self, pod: Pod) -> bool:
        assert pod.owner
        its_job = f"metadata.name={pod.owner.name}"
        with suppress(ClusterError):  # No drain should wait for this.
            listed = self.context.clients.cluster.each(path("batch/jobs", pod.namespace), fieldSelector=its_job)
            return any(map(fails_on_eviction, listed))
        return False
