"""What a person's command changes in a line's facts."""

from dataclasses import replace

from .stored import Intervention, Line

MOST_NOTED = 20


def note(line: Line, by: str, what: str, now: float) -> None:
    line.interventions = [*line.interventions, Intervention(at=now, by=by, what=what)][-MOST_NOTED:]


def pause(line: Line, by: str, now: float) -> None:
    note(line, by, "paused it", now)
    line.paused_by = by
    line.status = replace(line.status, is_active=True, paused="")


def unpause(line: Line, by: str, now: float) -> None:
    """It excuses the trouble that the person was shown, and no other."""
    note(line, by, "let it go on", now)
    line.paused_by = ""
    line.excused = sorted({*line.excused, *line.status.causes})
    line.status = replace(line.status, paused="", trouble="", causes=())
