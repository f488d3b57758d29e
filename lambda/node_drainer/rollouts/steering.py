"""What a person's command changes in a line's facts."""

from dataclasses import replace

from .stored import ALARM, Intervention, Line

MOST_NOTED = 20


def note(line: Line, by: str, what: str, now: float) -> None:
    line.interventions = [*line.interventions, Intervention(at=now, by=by, what=what)][-MOST_NOTED:]


def pause(line: Line, by: str, now: float, until: float = 0) -> None:
    note(line, by, "paused it", now)
    line.paused_by, line.paused_until = by, until
    line.status = replace(line.status, is_active=True, paused="")


def end_pause(line: Line, by: str, now: float) -> None:
    """It ends only what a person began."""
    note(line, by, "let it go on", now)
    line.paused_by, line.paused_until = "", 0


def unpause(line: Line, by: str, now: float) -> None:
    """It excuses the trouble and the alarms that the person was shown, and no others."""
    end_pause(line, by, now)
    line.excused = sorted({*line.excused, *line.status.causes, *(ALARM + each for each in line.status.alarms)})
    line.status = replace(line.status, paused="", trouble="", causes=(), paused_by="", alarms=(), pages=False)
