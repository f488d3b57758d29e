"""What the function writes and answers today has all that the first release had, and it finishes that one's drains."""

import json

import pytest

from node_drainer.model.clock import from_text, to_text
from released import data, differences, key_form, load, scenarios
from released.scenarios import ANNOTATION, BRIEFLY, mark

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
MARK_KEYS = {"version", "installation", "cause", "time", "before", "originals", "excluded_at", "turn", "restarts"}


def assert_same_format(released, today):
    assert differences(released, today) == []
    assert differences(data(released), data(today)) == []
    assert (key_form(today), today["version"]) == (key_form(released), {"N": "1"})


@pytest.mark.parametrize("name", scenarios.HANDLER)
def test_records_results_events_and_metrics_keep_their_released_keys(name, request, capsys):
    scenario, fixture = scenarios.HANDLER[name]
    released = load(name)
    released.get("results", {}).pop("outgoing", None)  # The changelog has this command's upgrade step.

    today = json.loads(json.dumps(scenario(request.getfixturevalue(fixture), capsys)))

    assert differences(released, today) == []
    for partition, item in released.get("items", {}).items():
        assert_same_format(item, today["items"][partition])
    for metric, definition in released.get("metrics", {}).items():
        assert today["metrics"][metric] == definition


def renamed(state, names):
    text = json.dumps(state)
    for role, old in state["names"].items():
        text = text.replace(old, names[role])
    return json.loads(text)


def test_the_marks_on_a_node_keep_their_released_keys(full):
    today = scenarios.midway(full)
    released = renamed(load("midway"), today["names"])

    assert set(mark(released["node"])) == MARK_KEYS
    # Only a drain that counts on another node's replica has a `turn`.
    assert differences(mark(released["node"]), mark(today["node"])) == ["/turn is missing"]
    assert released["node"]["metadata"]["labels"].items() <= today["node"]["metadata"]["labels"].items()
    hard = [each for each in today["node"]["spec"]["taints"] if each["effect"] != "PreferNoSchedule"]
    assert today["node"]["spec"] | {"taints": hard} == released["node"]["spec"]
    assert differences(released["restart"], today["restart"]) == []
    assert_same_format(released["item"], today["item"])


def restore(world, instance):
    """Put the release's state in place for this instance's action. Only ids, names, times and versions change."""
    state = renamed(load("midway"), scenarios.names(world, instance))
    item, node = state["item"], state["node"]
    record, drain = data(item), mark(node)
    shift = int(world.action(instance).started) - int(record["started"])

    for key in ("started", "deadline", "opened", "lease_until", "moved"):
        record[key] += shift
    item["data"] = {"S": json.dumps(record)}
    item["revision"] = {"S": f"{record['holder']} {record['lease_until']}"}
    item["expires"] = {"N": str(int(item["expires"]["N"]) + shift)}
    world.box.client("dynamodb").put_item(TableName=world.deployed.settings["table"], Item=item)

    marked_at = to_text(from_text(drain["time"]) + shift)
    restart = {key: value.replace(drain["time"], marked_at) for key, value in state["restart"].items()}
    cordoned = world.kube.patch("Node", None, instance.node, {"spec": node["spec"]})
    template = {"template": {"metadata": {"annotations": restart}}}
    restarted = world.kube.patch("Deployment", world.namespace, "solo", {"spec": template})

    drain["time"] = marked_at
    drain["excluded_at"] += shift
    drain["turn"] = int(cordoned["metadata"]["resourceVersion"])
    drain["restarts"] = dict.fromkeys(drain["restarts"], int(restarted["metadata"]["resourceVersion"]))
    node["metadata"]["annotations"][ANNOTATION] = json.dumps(drain)
    world.kube.patch("Node", None, instance.node, node)
    return record, drain


def test_a_drain_that_the_release_left_half_done_is_finished(full):
    world = full
    instance, other = scenarios.busy_node(world)
    untouched = scenarios.marks(world, instance)
    names = scenarios.names(world, instance)
    world.terminate(instance, "AutoScalingGroup")
    record, drain = restore(world, instance)
    [evicted] = [pod for pod in record["pods"] if pod["state"] == "evicted"]
    world.jump(20)

    # It waits for the restart that the release began, and knows the pod that came back for a successor.
    first = world.resume(BRIEFLY).result(60)
    reasons = {pod["name"]: pod["reason"] for pod in first["pods"]}
    assert (first["outcome"], first["deadline"]) == ("in-progress", to_text(record["deadline"]))
    assert (reasons[names["solo pod"]], reasons[names["pinned pod"]]) == ("restarting", "successor")
    assert drain.items() <= mark(world.node_of(instance)).items()

    # The hold runs from the release's time: it is neither dropped nor begun again.
    world.kube.patch("Node", None, other.node, {"spec": {"taints": []}})
    world.wait(lambda: world.get(names["solo pod"]) is None, "the restart to finish")
    assert "load balancers" in world.resume(BRIEFLY + 1).result(60)["message"]
    assert EXCLUDE in world.node_of(instance)["metadata"]["labels"]
    world.jump(drain["excluded_at"] + 60 - world.clock.now())
    last = world.resume().result(60)

    assert (last["outcome"], last["lifecycle_result"]) == ("drained", "CONTINUE")
    assert any(evicted.items() <= pod.items() for pod in last["pods"])
    assert (world.evictions(), world.requests("patch", "deployments")) == ([], [])
    done = data(scenarios.item(world, "done"))
    assert (done["started"], done["evicted"], world.records()) == (record["started"], record["evicted"], [])

    # The instance is back in service, and the release's marks say what to restore.
    world.sweep()
    restored = scenarios.marks(world, instance)
    assert (restored["spec"], restored["metadata"]["labels"]) == (untouched["spec"], untouched["metadata"]["labels"])
    assert ANNOTATION not in restored["metadata"]["annotations"]


def test_a_drain_that_waited_in_a_rollout_of_504a8dc_takes_its_turn_and_is_finished(world):
    pod = world.pod("second", instance := world.node())
    world.replace(instance)
    world.fleet.launch(world.group)
    names = {"instance": instance.id, "node": instance.node, "namespace": world.namespace, "refresh": "gone"}
    state = renamed(load("rollouts")["midway"], names)
    record = data(state["waiting"])
    record["originals"] = {family: [pod["metadata"]["uid"][:13]] for family in record["originals"]}
    shift = int(world.action(instance).started) - int(record["started"])
    for key in ("started", "deadline", "opened", "lease_until", "moved"):
        record[key] += shift
    changed = {"data": {"S": json.dumps(record)}, "revision": {"S": f"{record['holder']} {record['lease_until']}"}}
    for item in (state["waiting"] | changed, state["rollout"]):
        world.box.client("dynamodb").put_item(TableName=world.deployed.settings["table"], Item=item)
    world.kube.patch("Node", None, instance.node, state["node"])
    world.handle({"command": "pause", "group": world.group})
    world.jump(5)

    assert (world.resume().result(60)["outcome"], world.evictions()) == ("in-progress", [])
    world.handle({"command": "unpause", "group": world.group})

    world.wait(lambda: instance.state == "Terminated")
    assert (world.evictions(), instance.killed) == ([("second", 201)], [])
