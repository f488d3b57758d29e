"""The runs that made the fixtures. The tests repeat them on today's code, and compare."""

import json

from node_drainer.model.clock import to_text
from world import ROOT, sample

ANNOTATION = "node-drainer/drain"
# Of an invocation's time, the last minute is reserve. So this is about one second of work.
BRIEFLY = 61


def item(world, partition):
    """The one raw item in this partition."""
    items = world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"]
    [found] = [each for each in items if each["pk"] == {"S": partition}]
    return found


def marks(world, instance):
    node = world.node_of(instance)
    metadata, spec = node["metadata"], node["spec"]
    return {
        "metadata": {"labels": metadata["labels"], "annotations": metadata.get("annotations", {})},
        "spec": {"unschedulable": spec.get("unschedulable"), "taints": spec.get("taints", [])},
    }


def mark(node):
    return json.loads(node["metadata"]["annotations"][ANNOTATION])


def _published(world, instance):
    ours = [each for each in world.box.bus.events if each["source"] == "node-drainer"]
    return {each["detail-type"]: each["detail"] for each in ours if each["detail"]["instance_id"] == instance.id}


def _metrics(capsys):
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith('{"_aws"')]
    return {
        metric["Name"]: {"Namespace": batch["Namespace"], "Dimensions": batch["Dimensions"], "Unit": metric["Unit"]}
        for line in lines
        for batch in line["_aws"]["CloudWatchMetrics"]
        for metric in batch["Metrics"]
    }


def work_until(world, event, *reasons):
    """Run short invocations until the pods have exactly these reasons, and return that invocation's result."""

    def invoke():
        result = world.handle(event, BRIEFLY)
        return sorted(pod["reason"] for pod in result["pods"]) == sorted(reasons) and result

    return world.wait(invoke, f"pods that are {reasons}")


def termination(world, capsys):
    world.configure(on_timeout="continue")  # That was the default of the release.
    instance = world.node()
    world.stuck(instance)
    event = world.terminate(instance)
    waiting = work_until(world, event, "budget-never-allows")
    opened = item(world, "open")
    dispatched, [resume] = world.sweep()
    world.jump(1800)
    world.handle(resume, BRIEFLY)
    world.jump(1800)
    enforced, _ = world.sweep()
    return {
        "items": {"open": opened, "done": item(world, "done")},
        "results": {"in-progress": waiting, "sweep that resumes": dispatched, "sweep at the deadline": enforced},
        "resume": resume,
        "events": _published(world, instance),
        "metrics": _metrics(capsys),
    }


def spot(world, _):
    instance = world.node()
    world.stuck(instance)
    notice = sample("spot") | {"time": to_text(world.clock.now())}
    notice["detail"]["instance-id"] = instance.id
    work_until(world, notice, "budget-never-allows")
    opened = item(world, "open")
    world.unstick()
    drained = world.resume().result(60)
    return {"items": {"open": opened, "done": item(world, "done")}, "results": {"drained": drained}}


def manual(world, _):
    instance = world.node()
    world.stuck(instance)
    work_until(world, {"command": "drain", "node": instance.node}, "budget-never-allows")
    opened = item(world, "open")
    uncordoned = world.handle({"command": "uncordon", "node": instance.node})
    return {"items": {"open": opened, "done": item(world, "done")}, "results": {"uncordoned": uncordoned}}


def launch(world, capsys):
    world.configure(required_daemon_sets=[f"{world.namespace}/cni"])
    world.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}], annotations={"sandbox/ready": "false"})
    serving = world.node()

    def is_unfit():
        world.sweep()
        return "node-drainer/unfit" in world.node_of(serving)["metadata"]["labels"]

    world.wait(is_unfit)
    instance = world.fleet.launch(world.group)
    waiting = world.handle(world.event(instance), BRIEFLY)
    opened = item(world, "open")
    _, [resume] = world.sweep()
    world.jump(600)
    rejected = world.handle(resume)
    return {
        "items": {"open": opened, "done": item(world, "done")},
        "results": {"in-progress": waiting, "rejected": rejected},
        "resume": resume,
        "events": _published(world, instance),
        "metrics": _metrics(capsys),
    }


def commands(world, _):
    instance = world.node()
    world.stuck(instance)
    stale = sample("terminate")
    stale["detail"] |= {
        "AutoScalingGroupName": world.group,
        "LifecycleHookName": world.name,
        "EC2InstanceId": instance.id,
    }
    events = {
        "check": {"command": "check"},
        "plan": {"command": "plan"},
        "plan of a node": {"command": "plan", "node": instance.node},
        "node-not-found": {"command": "plan", "node": "nowhere"},
        "ignored": sample("terminate"),
        "no-action": stale,
    }
    results = {name: world.handle(event) for name, event in events.items()}
    world.fail("dynamodb", code="Unavailable")
    results["failed"] = world.handle({"command": "uncordon", "node": instance.node})
    results["sweep with problems"], _ = world.sweep()
    world.heal()
    work_until(world, world.terminate(instance), "budget-never-allows")
    results["released"] = world.handle({"command": "complete", "node": instance.node})
    return {"results": results}


# By name: the scenario, and the fixture that is its world.
HANDLER = {
    "termination": (termination, "world"),
    "spot": (spot, "world"),
    "manual": (manual, "world"),
    "launch": (launch, "full"),
    "commands": (commands, "world"),
}


def busy_node(world):
    """A node that needs all of a mark, and a second that takes traffic but no pods."""
    world.configure(keep_available=True, on_timeout="continue")
    instance = world.node()
    world.workload("Deployment", "solo", 1)
    world.workload("Deployment", "pinned", 1, nodeName=instance.node)
    world.ready(2)
    spec = {"type": "NodePort", "selector": {"app": "solo"}, "ports": [{"port": 80}]}
    world.kube.create({"kind": "Service", "metadata": {"namespace": world.namespace, "name": "solo"}, "spec": spec})
    other = world.node()
    world.kube.patch("Node", None, other.node, {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})
    return instance, other


def names(world, instance):
    """The ids and names in a drain's stored state that differ from run to run."""
    pods = {pod["metadata"]["labels"]["app"]: pod["metadata"] for pod in world.pods(instance)}
    return {
        "instance": instance.id,
        "node": instance.node,
        "installation": world.name,
        "namespace": world.namespace,
        "solo pod": pods["solo"]["name"],
        "solo uid": pods["solo"]["uid"][:13],
        "pinned pod": pods["pinned"]["name"],
        "pinned owner": pods["pinned"]["ownerReferences"][0]["uid"],
    }


def midway(world):
    """The hold has begun, `solo` is being restarted, and `pinned` has been evicted and has come straight back."""
    instance, _ = busy_node(world)
    event = world.terminate(instance, "AutoScalingGroup")
    world.handle(event, BRIEFLY)

    def has_come_back():
        pods = world.handle(event, BRIEFLY)["pods"]
        return sorted(pod["state"] for pod in pods) == ["evicted", "left", "waiting"]

    world.wait(has_come_back)
    restart = world.kube.get("Deployment", world.namespace, "solo")["spec"]["template"]["metadata"]["annotations"]
    return {
        "names": names(world, instance),
        "item": item(world, "open"),
        "node": marks(world, instance),
        "restart": restart,
    }


def command_line(world, cli):
    def answer(*arguments):
        code, out, error = cli(*arguments, "--output", "json")
        assert out, error
        return {"exit code": int(code), "json": json.loads(out)}

    blocked, free = world.node(), world.node()
    world.stuck(blocked)
    world.pod("app", free)
    answers = {
        "check": answer("check"),
        "rbac": answer("rbac"),
        "plan": answer("plan"),
        "plan of a node": answer("plan", blocked.node),
        "invoke": answer("invoke", str(ROOT / "events/terminate.json"), "--instance", blocked.id),
        "drain": answer("drain", free.node),
        "uncordon": answer("uncordon", free.node),
    }
    work_until(world, world.terminate(blocked), "budget-never-allows")
    answers["status"] = answer("status")
    answers["complete"] = answer("complete", blocked.node, "--yes")
    answers["history"] = answer("history")
    world.fleet.add("batch")
    world.box.bus.delivering = True
    answers["roll"] = answer("roll", "batch", "--yes")
    return answers
