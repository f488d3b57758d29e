"""How far a rollout is, and about how long is left."""

import pytest
from rich.console import Console

from node_drainer.commands.stored import Present, Rollout
from node_drainer.model.record import Record
from node_drainer_cli import reports
from node_drainer_cli.views import rollouts


def replaced(count, every):
    ended = {"outcome": "drained", "evicted": 3}
    return [
        Record(f"i-{number}", "workers", "termination", 1, 2, 1, turn_at=1000 + number * every, **ended)
        for number in range(count)
    ]


@pytest.mark.parametrize(
    ("done", "paused", "words"),
    [
        (0, "", "0 of 57 replaced."),
        (3, "", "3 of 60 replaced, about 57 min left."),
        (3, "Group workers is paused.", "3 of 60 replaced."),
    ],
)
def test_the_time_left_comes_from_the_turns_so_far(done, paused, words):
    rollout = Rollout("workers", 1, present=Present(to_replace=57, paused=paused))
    assert reports.how_far(reports._progress(rollout, replaced(done, every=60), 1180)) == words


def test_the_bar_fills_as_nodes_are_replaced():
    def filled(replaced):
        console = Console(width=80, no_color=True)
        with console.capture() as captured:
            console.print(rollouts.bar({"progress": {"replaced": replaced, "total": 4}}))
        return captured.get().count("━") / rollouts.BAR_WIDTH

    assert [filled(each) for each in (0, 1, 4)] == [0, 0.25, 1]


def test_a_pause_does_not_count_as_work():
    rollout = Rollout("workers", 1, present=Present(to_replace=57))
    assert reports._progress(rollout, replaced(3, every=60), 1180 + 8 * 3600)["seconds_left"] == 57 * 60
