"""A workload with no budget loses at most a third of its ready pods at one time, or those of one node."""

import pytest

from node_drainer.health.share import to_spare
from node_drainer.model.pod import Pod

NOW = 100_000
KINDS = {
    "ready": {},
    "stopping": {"deleted_at": NOW + 30},
    "starting": {"ready": False, "created": NOW - 5, "since": NOW - 5},
    "crashing": {"ready": False, "created": NOW - 5, "failing": True, "restarts": 3},
    "crashing for days": {"ready": False, "failing": True, "restarts": 300},
    "standby": {"ready": False, "created": NOW - 700, "since": NOW - 700, "main_runs": True},
    "pending": {"ready": False, "created": NOW - 700, "unschedulable": True},
}


@pytest.mark.parametrize(
    ("pods", "wanted", "here", "usual", "expected"),
    [
        ({"ready": 3}, 3, 1, None, 1),
        ({"ready": 10}, 10, 1, None, 4),
        ({"ready": 10}, 10, 6, None, 6),
        ({"ready": 2, "starting": 1}, 3, 1, None, 0),
        ({"ready": 2, "stopping": 1}, 3, 1, None, 0),
        ({"ready": 3, "stopping": 1}, 3, 1, None, 1),
        ({"ready": 2, "crashing": 1}, 3, 1, None, 0),
        ({"ready": 3, "crashing": 1}, 3, 1, None, 1),
        ({"ready": 2, "crashing for days": 1}, 3, 1, None, 1),
        ({"ready": 2, "standby": 1}, 3, 1, None, 1),
        ({"ready": 2, "pending": 1}, 3, 1, 3, 0),
        ({"ready": 3, "pending": 5}, 8, 1, 3, 1),
    ],
)
def test_how_many_more_may_go(pods, wanted, here, usual, expected):
    made = [Pod("shop", kind, kind, {}, **KINDS[kind]) for kind, count in pods.items() for _ in range(count)]
    assert to_spare(made, wanted, here, usual, NOW - 1000, NOW) == expected
