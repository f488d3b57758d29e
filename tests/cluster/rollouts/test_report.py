"""The history and a rollout's report tell what happened to the workloads, and who stepped in."""

import csv
import json

from rolling import gone, later, line, one_app_on_each, play, stored

from node_drainer_sandbox.cluster import pod_status, workloads
from node_drainer_sandbox.cluster.kubelet import timestamp


def history(cli):
    return json.loads(cli("history", "-o", "json")[1])


def test_a_service_that_was_down_for_two_minutes_and_a_job_that_failed_are_in_the_report(world, cli, monkeypatch):
    [old] = one_app_on_each(world, 1)
    job = {"template": workloads.template("nightly", restartPolicy="Never"), "backoffLimit": 0}
    world.kube.create({"kind": "Job", "metadata": {"namespace": world.namespace, "name": "nightly"}, "spec": job})
    world.ready(2)
    running = pod_status.running
    monkeypatch.setattr(pod_status, "running", lambda pod, at, *_: running(pod, at, False))
    world.box.updates.start(world.group, "v2")
    [pod] = play(world, lambda: [each for each in world.pods() if "ContainersNotReady" in str(each)])
    later(world, 120)
    world.set_status(pod["metadata"]["name"], **running(pod, timestamp(world.clock.now()), True))
    play(world, lambda: gone([old]) and world.history())
    later(world, 301)

    answer = history(cli)
    [report], [drain] = answer["rollouts"], answer["results"]
    for each in (report, drain):
        [outage] = each["outages"]
        assert (outage["workload"], 120 <= outage["seconds"] < 150) == (f"Deployment {world.namespace}/app-0", True)
        assert each["jobs"] == {f"Job {world.namespace}/nightly": True}
    assert (report["ok"], "nightly failed" in report["message"], report["old_instances"]) == (False, True, [old.id])
    shown = " ".join(cli("history")[1].split())
    for fact in (
        "in cluster sandbox, from 2",
        "From image v1 (template version",
        "to image v2 (template version",
        "had no ready pod for 2m",
        report["finished"],
    ):
        assert fact in shown
    assert all("app-0: 1" in row["outages"] for row in csv.DictReader(cli("history", "-o", "csv")[1].splitlines()))
    world.kube.delete("Job", world.namespace, "nightly", propagationPolicy="Background")


def test_a_workload_that_always_had_a_ready_pod_is_no_outage(world, cli):
    old = [world.node(), world.node()]
    world.workload("Deployment", "web", 4, start=0.3)
    world.workload("StatefulSet", "db", 2, start=0.3)
    world.ready(6)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: gone(old))
    later(world, 301)
    [report] = history(cli)["rollouts"]
    assert (report["ok"], report["outages"]) == (True, [])


def test_a_pod_that_a_spot_drain_leaves_pending_is_in_the_history_and_pauses_nothing(world, cli):
    [instance] = one_app_on_each(world, 1)
    assert world.handle(world.notice(instance))["outcome"] == "drained"
    later(world, 400)
    assert line(world).paused == ""
    [outage] = history(cli)["results"][0]["outages"]
    assert (outage["over"], outage["seconds"] >= 400) == (False, True)

    world.node()
    world.ready(1)
    later(world, 60)

    assert (history(cli)["results"][0]["outages"][0]["over"], stored(world)[0]) == (True, [])


def test_whoever_steps_in_is_named_with_what_became_of_the_pods(world, cli, monkeypatch):
    monkeypatch.setattr(world.box.functions, "deliveries", lambda _: [])
    world.stuck(instance := world.node())
    world.handle({"command": "pause", "group": world.group, "caller": "ann"})
    world.box.updates.start(world.group, "v2")
    play(world, lambda: line(world).waiting)
    world.handle({"command": "unpause", "group": world.group, "caller": "bob"})
    world.wait(lambda: "budget" in str([each.pods for each in world.records()]) or world.jump(1))
    assert cli("extend", instance.node, "1h")[0] == 0
    world.jump(1)
    world.handle({"command": "complete", "node": instance.node, "caller": "cy"})

    answer = history(cli)
    assert [each["by"][:3] for each in answer["rollouts"][0]["interventions"]].count("arn") == 1
    assert {each["by"] for each in answer["rollouts"][0]["interventions"]} > {"ann", "bob", "cy"}
    assert (
        answer["results"][0]["message"]
        == f"cy let the instance go. These pods were still on it: {world.namespace}/stuck."
    )


def test_a_pod_that_our_restart_moved_counts_as_restarted(world):
    world.configure(keep_available=True)
    [instance] = one_app_on_each(world, 1, stop=0.3)
    world.node()
    [pod] = world.drain(instance)["pods"]
    [record] = world.history()
    assert (pod["state"], record.restarted, record.evicted, record.pods) == ("restarted", 1, 0, [])


def test_an_instance_that_never_joined_does_not_fail_the_rollout(world, cli):
    old = [*one_app_on_each(world, 1), world.node(joins=False)]
    world.box.updates.start(world.group, "v2")
    play(world, lambda: gone(old) or world.jump(0.5))
    later(world, 301)
    assert (history(cli)["rollouts"][0]["ok"], f"{old[1].id} had no node" in cli("history")[1]) == (True, True)
