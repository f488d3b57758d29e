"""Whatever the function has answered, laid out for people."""

from rich.console import Group, RenderableType

from node_drainer.model.wire import Json

from ..terminal.layout import FittingTable, text
from .drains import one
from .plans import plan


def checks(answer: Json) -> RenderableType:
    rows = [("ok" if each["ok"] else "FAIL", each["name"], each["message"]) for each in answer["checks"]]
    rows += [("warning", each["name"], each["message"]) for each in answer["warnings"]]
    return FittingTable(("RESULT", "CHECK", "MESSAGE"), rows)


def anything(answer: Json) -> RenderableType:
    if "checks" in answer:
        return checks(answer)
    if "problems_omitted" in answer:
        return plan(answer)
    if "results" in answer:
        lines = [*map(text, answer.get("problems", ())), *map(one, answer["results"])]
        return Group(*lines) if lines else text("There was nothing to do.")
    return one(answer)
