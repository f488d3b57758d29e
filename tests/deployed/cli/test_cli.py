"""The command line against the deployed bundle: output, exit codes and errors."""

import json
import time
from types import SimpleNamespace

import pytest
import yaml

from node_drainer.settings import Settings
from node_drainer_cli.tasks import follow
from node_drainer_sandbox.sandbox import STACK
from released import load
from world import ROOT, sample


def test_check_passes_and_then_fails_with_the_remedy(world, cli, monkeypatch):
    world.node()
    code, out, _ = cli("check")
    assert (code, "FAIL" in out, "\x1b" in out) == (0, False, False)
    monkeypatch.setattr(world.fleet.groups["batch"], "hooks", {})
    code, out, _ = cli("check")
    assert code == 1
    assert "Deploy with enabled=false" in out


def test_the_documented_rights_are_enough_to_look_for_the_stack(world, complete, cli):
    assert "Choose one drainer" in cli("status", stack=None)[2]


def test_plan_gates_a_pipeline(world, cli):
    fine, blocked = world.node(), world.node()
    world.stuck(blocked)
    assert cli("plan", fine.node)[0] == cli("plan", f"node/{fine.node}")[0] == cli("plan", "batch")[0] == 0
    assert cli("plan", blocked.id)[0] == cli("plan", "--group", world.fleet.groups["workers"].arn)[0] == 1
    code, out, _ = cli("plan")
    assert code == 1
    assert out.splitlines()[-3].startswith(f"blocker PodDisruptionBudget {world.namespace}/stuck")


def test_plan_blocks_a_scale_in_for_which_there_is_no_room(world, cli):
    world.node()
    world.workload("Deployment", "web", 1)
    world.ready(1)
    assert cli("plan")[0] == 0
    assert cli("plan", "--scale-in")[0] == 1
    assert "(single-node)" in cli("plan", "--all")[1]


def test_status_complete_and_history_tell_the_story_of_a_stuck_drain(world, cli):
    world.stuck(instance := world.node())
    world.handle(world.terminate(instance), seconds=61)

    [row] = cli("status")[1].splitlines()[1:]
    assert all(
        each in row
        for each in (
            instance.node,
            "59m",
            f"{world.namespace}/stuck",
            "budget-never-allows",
        )
    )
    code, _, error = cli("complete", instance.node)
    assert (code, "give --yes" in error, instance.state) == (2, True, "Terminating:Wait")
    assert cli("complete", instance.node, "--yes")[0] == 0

    assert cli("status")[1] == "No drain is under way.\n"
    assert f"{world.namespace}/stuck" in cli("history")[1]
    [entry] = json.loads(cli("history", "--output", "json")[1])["results"]
    assert (entry["outcome"], entry["node"]) == ("released", instance.node)


@pytest.mark.parametrize(("typed", "state"), [("y", "Terminated"), ("n", "Terminating:Wait")])
def test_complete_asks_first(world, cli, monkeypatch, typed, state):
    world.terminate(instance := world.node())
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: typed == "y")
    cli("complete", instance.id)
    assert instance.state == state


def test_drain_shows_progress_and_keeps_json_clean(world, cli):
    world.pod("app", instance := world.node(), stop=0.5)
    code, out, progress = cli("drain", instance.node, "-o", "json")
    assert (code, json.loads(out)["outcome"], json.loads(out)["evicted"]) == (0, "drained", 1)
    assert "DEADLINE IN" in progress
    assert cli("uncordon", instance.node)[0] == 0
    assert world.taints(instance) == set()


def test_with_no_schedule_drain_has_its_own_sweeps_resume_the_work(world, cli, monkeypatch):
    world.redeploy(monkeypatch, enabled=False)
    monkeypatch.setattr(follow, "SWEEP_SECONDS", 0)
    deliveries = iter([[], [0]])  # The first invocation is lost.
    monkeypatch.setattr(world.box.functions, "deliveries", lambda _: next(deliveries, []))
    world.pod("app", instance := world.node())
    assert (cli("drain", instance.node)[0], world.pods()) == (0, [])


def test_status_watch_prints_a_drain_when_it_changes_and_not_between(world, cli, monkeypatch):
    world.stuck(instance := world.node())
    steps = [lambda: world.handle(world.terminate(instance), seconds=61), list, list]

    def step(_):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr(follow, "time", SimpleNamespace(time=time.time, sleep=step))
    code, out, _ = cli("status", "--watch")
    assert (code, out.count("No drain is under way"), out.count("budget-never-allows")) == (130, 1, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_invoke_reads_files_as_people_save_them(world, cli, tmp_path, encoding):
    world.pod("app", instance := world.node())
    (file := tmp_path / "event.json").write_text((ROOT / "events/terminate.json").read_text(), encoding, newline="\r\n")
    code, out, _ = cli("invoke", str(file), "--instance", instance.id, "--output=json")
    answer = json.loads(out)
    assert (code, answer["outcome"], answer["pods"][0]["state"]) == (0, "no-action", "evict")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b'{"command": "check",\n}', "line"),
        (b'{"command": "ch\xe9ck"}', "Save it as UTF-8"),
        (b" " * 300_000, "larger than 256 KB"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be a JSON object"),
        (b'{"command": "drain", "instance": "i-1"}', "did you mean instance_id"),
        (json.dumps(sample("spot") | {"detail": {}}).encode(), "detail.instance-id is required"),
    ],
    ids=range(8),
)
def test_a_bad_event_file_is_one_line_and_never_reaches_the_function(world, cli, tmp_path, content, message):
    (file := tmp_path / "event.json").write_bytes(content)
    before = world.box.functions.invocations
    code, _, error = cli("invoke", str(file))
    assert (code, error.count("\n"), world.box.functions.invocations) == (2, 1, before)
    assert message in error


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "message"),
    [
        (["status"], {"AWS_ACCESS_KEY_ID": "EXPIRED"}, 3, "credentials have expired"),
        (["status"], {"AWS_ACCESS_KEY_ID": ""}, 3, "No AWS credentials"),
        (["status"], {"AWS_REGION": "", "AWS_DEFAULT_REGION": ""}, 3, "Give --region"),
        (["status", "--profile", "nobody"], {}, 3, "list-profiles"),
        (["status", "--stack", "Missing"], {}, 3, "There is no stack Missing in us-east-1"),
        (["status", "--stack", "CDKToolkit"], {}, 3, "has no node drainer"),
        (["status", "--region", "eu-west-1"], {}, 3, "in eu-west-1"),
        (["status", "--construct", "Other"], {}, 2, f"--stack {STACK} --construct Drainer"),
        (["drain", "nowhere"], {}, 2, "has no node nowhere"),
        (["plan", "[bold]\x1b[2J"], {}, 2, "is not an Auto Scaling group"),
        (["drain", "[bold]\x1b[2J"], {}, 2, "is not a node name"),
        (["invoke", "missing.json"], {}, 2, "Cannot read missing.json"),
    ],
)
def test_a_failure_is_one_clear_line(world, cli, monkeypatch, arguments, variables, code, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    result = cli(*arguments)
    assert (result[0], result[1], result[2].count("\n")) == (code, "", 1)
    assert message in result[2]


def test_rbac_prints_what_the_installer_applies(world, cli):
    out = cli("rbac")[1]
    *fence, role, binding = yaml.safe_load_all(out)
    assert [each["kind"] for each in fence] == ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] * 2
    for policy, suffix in zip(fence[::2], ("writes", "nodes"), strict=True):
        applied = world.kube.get(policy["kind"], None, f"{world.name}-{suffix}")
        assert policy["spec"]["validations"] == applied["spec"]["validations"]
    assert role["rules"] == world.kube.get("ClusterRole", None, world.name)["rules"]
    assert binding["subjects"][0]["name"] == world.name
    assert f"rolearn: {world.deployed.function.role.arn}" in out


def test_the_cluster_picks_the_stack(world, complete, cli, monkeypatch):
    theirs = complete.function.variables
    renamed = json.loads(theirs["NODE_DRAINER_SETTINGS"]) | {"cluster_name": "staging"}
    monkeypatch.setitem(theirs, "NODE_DRAINER_SETTINGS", json.dumps(renamed))
    assert yaml.safe_load(cli("settings", "--cluster", "staging", stack=None)[1])["auto_scaling_groups"] == ["complete"]
    assert "did you mean staging?" in cli("status", "--cluster", "stagign", stack=None)[2]


def test_with_a_stack_of_another_version_only_settings_works(world, cli, monkeypatch):
    stored = load("settings")["features on"]
    older = {"NODE_DRAINER_SETTINGS": stored, "NODE_DRAINER_MORE_SETTINGS": '{"version": "0.2.0", "let_finish": "ci"}'}
    monkeypatch.setattr(world.deployed.function, "variables", older)
    before = world.box.functions.invocations
    for arguments in ("check", "status", "history", "rbac", "roll workers", "extend node 1h", "pause workers", "plan"):
        code, _, error = cli(*arguments.split())
        assert (code, "the stack is 0.2.0" in error, "node-drainer settings" in error) == (1, True, True)

    code, out, error = cli("settings")

    assert (code, "CHANGELOG.md" in error, world.box.functions.invocations) == (0, True, before)
    settings = Settings.model_validate(yaml.safe_load(out))
    assert (settings.on_timeout, settings.let_finish, settings.launch_gate) == ("force", "ci", True)


@pytest.mark.parametrize(
    "arguments", ["plan wrokers", "plan workers.eu", "plan Workers", "plan --group wrokers", "roll wrokers"]
)
def test_a_mistyped_group_is_reported_as_a_group(world, cli, arguments):
    code, _, error = cli(*arguments.split())
    assert (code, "none of our groups" in error, "Did you mean workers?" in error) == (2, True, True)


def test_ctrl_c_exits_with_130_and_says_what_goes_on(world, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(follow, "time", SimpleNamespace(time=time.time, sleep=interrupt))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True, readline=interrupt))
    world.stuck(instance := world.node())
    for arguments, said in {
        ("complete", instance.node): ("cluster sandbox (account 123456789012", "Nothing was changed"),
        ("drain", instance.node): ("The drain goes on", f"uncordon {instance.node}"),
        ("status", "--watch"): ("Drains and rollouts go on",),
    }.items():
        code, _, error = cli(*arguments)
        assert (code, [each for each in said if each not in error]) == (130, [])
