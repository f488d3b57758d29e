"""The sample events that the README offers."""

import json
from pathlib import Path

from node_drainer.commands import events

ROOT = Path(__file__).parents[3]


def test_there_is_a_valid_sample_of_every_event():
    parsed = {type(events.parse(json.loads(each.read_text()))) for each in (ROOT / "events").glob("*.json")}
    assert parsed == {
        events.Lifecycle,
        events.Launch,
        events.Spot,
        events.RefreshStarted,
        *events.COMMANDS.values(),
    } - {
        events.Resume,
        events.Roll,
        events.Tidy,
    }
