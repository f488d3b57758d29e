"""The pages that list things are held to the code."""

import pkgutil
import re

import pytest

from manual import REQUIRED, ROOT, codes, rows
from node_drainer.kube import rbac
from node_drainer.model.result import Outcome
from node_drainer.model.verdict import Reason, State
from node_drainer.settings import Settings
from node_drainer_cli.commands.app import app


@pytest.mark.parametrize(("heading", "names"), [("Outcomes", Outcome), ("Pod states", State), ("Reasons", Reason)])
def test_every_code_is_listed(heading, names):
    assert sorted(code for row in rows("reference.md", heading) for code in codes(row[0])) == sorted(names)


def test_every_command_is_listed():
    documented = {each.split()[0] for row in rows("cli.md", "The command line") for each in codes(row[0])}
    assert documented == {each.callback.__name__ for each in app.registered_commands}


def test_each_promise_names_code_and_tests_that_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for _, kept_by, tested_by in rows("how-it-works.md", "Promises"):
        assert [pkgutil.resolve_name(f"node_drainer.{name}") for name in codes(kept_by)]
        assert [name for name in codes(tested_by) if not re.search(rf"(?m)^(def )?{name}\b", tests)] == []


def test_the_rbac_page_is_exact():
    least = {"load_balancer_hold": "0s", "recovery_timeout": "0s", "launch_gate": True}
    least |= {"on_timeout": "continue", "keep_available": False}

    def granted(condition):
        chosen = dict([condition.split("=")]) if condition else {}
        settings = Settings.model_validate(REQUIRED | least | chosen)
        return {
            (rule.resource, verb)
            for rule in (*rbac.rules(settings), *rbac.fenced_rules(settings))
            for verb in rule.verbs
        }

    documented = {}
    for resource, verbs, condition in rows("permissions.md", "In the cluster"):
        rights = {(codes(resource)[0], verb) for verb in verbs.split(", ")}
        documented.setdefault("".join(codes(condition)[:1]), set()).update(rights)
    assert len(documented) == 6
    for condition, rights in documented.items():
        assert granted(condition) == documented[""] | rights


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            headings = {each.lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", text)}
            assert not anchor or anchor in headings, f"{page.name}: {target}#{anchor}"
