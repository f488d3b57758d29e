"""A self-test, laid out for people."""

from rich.console import Group, RenderableType

from node_drainer.model.clock import span
from node_drainer.model.wire import Json

from ..terminal.layout import FittingTable, joined, styled, text

_SETTLED = {True: "confirmed", False: "refuted", None: "not settled"}


def step(each: Json) -> RenderableType:
    result = "ok" if each["ok"] else "FAIL"
    return joined(styled(result), " " * (5 - len(result)), f"{span(each['seconds']):<7}", styled(each["message"]))


def ending(answer: Json) -> RenderableType:
    """The steps that were seen have been printed by now."""
    rows = ((_SETTLED[each["holds"]], each["assumption"]) for each in answer["assumptions"])
    missed = [each["step"] for each in answer["steps"] if each["seconds"] is None]
    not_seen = [text(f"FAIL These steps were not seen: {', '.join(missed)}.", "red")] if missed else []
    passed = text("The self-test has passed.", "green")
    failed = text("The self-test has failed. `node-drainer status` shows a drain that is still under way.", "red")
    return Group(
        *not_seen, "", FittingTable(("ON YOUR ACCOUNT", "ASSUMPTION"), rows), "", passed if answer["ok"] else failed
    )
