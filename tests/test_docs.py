"""The pages that list things are held to the code."""

import re

import pytest
from aws_cdk import App

from node_drainer import rbac
from node_drainer.results import Outcome
from node_drainer.settings import Settings
from node_drainer.verdicts import Reason, State
from node_drainer_cdk.stack import Context, build
from node_drainer_cli.main import app
from node_drainer_sandbox.iam import listed
from world import ROOT

REQUIRED = {"cluster_name": "prod", "auto_scaling_groups": "a"}


def rows(page, heading):
    """The cells of the first table under a heading."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    lines = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def codes(text):
    return re.findall(r"`([^`]+)`", text)


@pytest.mark.parametrize(("heading", "names"), [("Outcomes", Outcome), ("Pod states", State), ("Reasons", Reason)])
def test_every_code_is_listed(heading, names):
    assert sorted(codes(row[0])[0] for row in rows("reference.md", heading)) == sorted(names)


def test_every_setting_is_listed_with_its_default():
    documented = {codes(name)[0]: default for name, default, _ in rows("settings.md", "Settings")}
    assert set(documented) == set(Context.model_fields)
    defaults = {name: "" if text == "none" else text.strip("`") for name, text in documented.items()}
    assert Context.model_validate(defaults | REQUIRED) == Context.model_validate(REQUIRED)


def test_every_command_is_listed():
    documented = {each.split()[0] for row in rows("cli.md", "The command line") for each in codes(row[0])}
    assert documented == {each.callback.__name__ for each in app.registered_commands}


def test_the_iam_page_is_exact():
    def granted(**context):
        stack = build(app := App(), REQUIRED | context)
        resources = app.synth().get_stack_by_name(stack.stack_name).template["Resources"].values()
        policies = [each["Properties"] for each in resources if each["Type"] == "AWS::IAM::Policy"]
        ours = [policy for policy in policies if "FunctionRole" in policy["Roles"][0]["Ref"]]
        statements = [each for policy in ours for each in policy["PolicyDocument"]["Statement"]]
        return {(action, each["Resource"] == "*") for each in statements for action in listed(each["Action"])}

    def documented(heading):
        return {
            (each, on.startswith("Everything"))
            for names, on in rows("permissions.md", heading)
            for each in codes(names)
        }

    network = {"vpc_id": "vpc-0123abcd", "subnet_ids": "subnet-0123abcd", "security_group_ids": "sg-0123abcd"}
    assert granted() == documented("The function in AWS")
    assert granted(launch_gate="true", **network) - granted() == documented("In a VPC")


def test_the_rbac_page_is_exact():
    def granted(condition):
        chosen = dict([condition.split("=")]) if condition else {}
        settings = Settings.model_validate(REQUIRED | {"load_balancer_hold": "0s", "launch_gate": True} | chosen)
        return {(rule.resource, verb) for rule in rbac.rules(settings) for verb in rule.verbs}

    documented = {}
    for resource, verbs, condition in rows("permissions.md", "In the cluster"):
        rights = {(codes(resource)[0], verb) for verb in verbs.split(", ")}
        documented.setdefault("".join(codes(condition)), set()).update(rights)
    assert len(documented) == 5
    for condition, rights in documented.items():
        assert granted(condition) == documented[""] | rights


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            headings = {each.lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", text)}
            assert not anchor or anchor in headings, f"{page.name}: {target}#{anchor}"
