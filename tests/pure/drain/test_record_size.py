"""However many pods land on a node, its record fits into an item of the table."""

import json
from types import SimpleNamespace

from node_drainer.drain.passes import NodeDrain
from node_drainer.drain.pod_outcomes import PodOutcomes
from node_drainer.model.node import Node
from node_drainer.model.pod import Owner, Pod
from node_drainer.model.record import Record
from node_drainer.model.verdict import Reason, State, Verdict
from node_drainer.model.view import Terms, View
from node_drainer.safeguards.volumes import Attached, Volumes


def test_4600_pods_that_tolerate_everything_and_are_refused():
    record, name = Record("i-1", "workers", "termination", 0, 3600, 0), "n" * 60
    pods = [
        Pod(
            name,
            f"{name}-{n}",
            f"{n:013}",
            {},
            owner=Owner("Job", name, f"{n:036}"),
            sticky=True,
            claims=(f"{name}-{n}",),
        )
        for n in range(4600)
    ]
    verdicts = [Verdict(pod, State.BLOCKED, Reason.BUDGET_NEVER_ALLOWS, "x" * 500) for pod in pods]
    context, pod_outcomes = SimpleNamespace(record=record, save=list, marked=False), PodOutcomes(record)
    view = View(0, Terms(0, 3600), Node("n"), pod_outcomes.meet(pods, 0))

    pod_outcomes.note(verdicts, 0)
    for verdict in verdicts:
        pod_outcomes.refused(verdict)
    Volumes(context).act(view, verdicts)
    NodeDrain._note_originals(SimpleNamespace(context=context), view, verdicts)

    # The rest of the 400 KB is for the mark's copy, and for the lists that have bounds of their own.
    assert len(json.dumps(record, default=vars)) < 175_000
    assert all((record.originals, record.notes(Attached).claims, record.refused))
