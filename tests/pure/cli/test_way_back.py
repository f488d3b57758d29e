"""Which version `roll --undo` goes back to."""

import pytest

from node_drainer.model.build import Build
from node_drainer.rollouts.report import Rollout
from node_drainer_cli.tasks.undo import way_back


def rolled(old, new, trouble=""):
    old, new = ([Build("lt", each, each) for each in names] for names in (old, new))
    return Rollout("workers", 0, old_builds=old, new_builds=new, trouble=trouble, finished=1)


@pytest.mark.parametrize(
    ("latest_first", "good", "bad"),
    [
        ([rolled("1", "2")], "1", "2"),
        ([rolled("2", "2"), rolled("1", "2")], "1", "2"),
        ([rolled("1", "12"), rolled("0", "1")], "1", "2"),
        ([rolled("1", "21"), rolled("0", "1")], "1", "2"),
        ([rolled("21", "3"), rolled("1", "2", trouble="It never joined.")], "1", "23"),
        ([rolled("2", "3"), rolled("1", "2")], "2", "3"),
    ],
    ids=["one", "a refresh that changed nothing", "a scale-out first", "reverted", "bad twice", "good, then bad"],
)
def test_it_is_the_one_before_the_last_change_unless_that_failed_too(latest_first, good, bad):
    found, to_replace = way_back(latest_first)
    assert (found.version, sorted(each.version for each in to_replace)) == (good, list(bad))
