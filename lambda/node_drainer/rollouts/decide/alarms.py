"""What the user's own alarms mean for a line. They hold it, and say nothing about an image."""

from ...model.wire import some_of
from ..snapshot import Unknown
from ..stored import ALARM
from .view import Draft


def firing(draft: Draft) -> tuple[str, ...]:
    """Those that pause the group. While they cannot be read, they are the ones that last did."""
    line, states = draft.line, draft.snapshot.alarms
    if isinstance(states, Unknown):
        return line.status.alarms
    if not states:
        return ()
    in_alarm = {ALARM + name: name for name, state in states.items() if state == "ALARM"}
    # `unpause` excuses an alarm until it clears.
    line.excused = [each for each in line.excused if each in in_alarm or not each.startswith(ALARM)]
    return tuple(sorted(name for cause, name in in_alarm.items() if cause not in line.excused and draft.is_rolling))


def unreadable(draft: Draft) -> str:
    """What the nodes in line wait for while an alarm's state is not known."""
    states = draft.snapshot.alarms
    if isinstance(states, Unknown):
        return f"the alarms of pause_on_alarms, which cannot be read: {states.why[:300]}"
    missing = [each for each in draft.settings.alarm_names if each not in states]
    return f"alarm {some_of(missing, 3)} of pause_on_alarms, which does not exist" if missing else ""
