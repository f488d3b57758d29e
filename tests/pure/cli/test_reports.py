"""A rollout's report, from its stored parts."""

from node_drainer.commands.stored import Rollout
from node_drainer.model.record import Record
from node_drainer_cli.reports import report


def test_a_rollout_is_a_success_although_its_last_drain_has_yet_to_close_its_record():
    rollout = Rollout("workers", 100, refresh_id="first", status="Successful", finished=200)
    last = Record("i-1", "workers", "termination", 110, 3710, 110, outcome="drained", lifecycle_result="CONTINUE")
    made = report(rollout, [last])
    assert (made["ok"], [each["outcome"] for each in made["results"]], made["under_way"]) == (True, ["drained"], [])
