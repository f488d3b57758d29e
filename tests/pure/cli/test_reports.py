"""A rollout's report, from its stored parts."""

from node_drainer.commands.stored import Rollout
from node_drainer.model.record import Record
from node_drainer.rollouts.report import NO_REFRESH, Present
from node_drainer_cli.reports import report


def test_a_rollout_is_a_success_although_its_last_drain_has_yet_to_close_its_record():
    rollout = Rollout("workers", 100, refresh_id="first", status="Successful", finished=200)
    last = Record("i-1", "workers", "termination", 110, 3710, 110, outcome="drained", lifecycle_result="CONTINUE")
    made = report(rollout, [last])
    assert (made["ok"], [each["outcome"] for each in made["results"]], made["under_way"]) == (True, ["drained"], [])


def test_nodes_are_said_to_take_turns_only_while_one_is_in_line_or_has_its_turn():
    def message(**present):
        return report(Rollout("workers", 100, status=NO_REFRESH, present=Present(**present)), [])["message"]

    assert message(waiting=("i-1",)) == "Nodes of workers are taking turns. Nodes in line: 1."
    assert message(unsettled=("i-1",)) == "Nodes of workers are taking turns. It is the turn of i-1."
    assert message() == "The rollout of workers is still watched. No node is in line."
