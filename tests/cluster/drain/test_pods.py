"""Every kind of pod, against the real API server."""

import pytest

from node_drainer.drain import evictor
from node_drainer.drain.passes import NodeDrain
from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster.kubelet import READY
from node_drainer_sandbox.scenarios.observer import Observer
from world import by_name, states

EVERY_TAINT = [{"operator": "Exists"}]
CRITICAL = {"priorityClassName": "system-cluster-critical"}


def test_a_slow_pod_is_waited_for_with_its_whole_grace_period(world):
    world.pod("slow", instance := world.node(), stop=600, terminationGracePeriodSeconds=600)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("slow"))
    world.jump(200)
    world.passes()

    assert world.get("slow")["metadata"]["deletionGracePeriodSeconds"] == 600
    assert not drain.done()
    world.finish_stopping("slow")
    assert drain.result(60)["outcome"] == "drained"
    assert (instance.killed, world.evictions()) == ([], [("slow", 201)])


def test_an_evicted_pod_that_has_stopped_is_not_waited_for(world):
    world.pod("app", instance := world.node(), stop=30)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("app"))
    world.set_status("app", phase="Succeeded")
    assert states(drain.result(60)) == {"app": ("evicted", "no-owner")}


def test_pods_that_belong_to_the_node_are_left_alone(world):
    world.configure(skip_pods="app in (skipped, other)")
    instance = world.node()
    world.workload("DaemonSet", "agent", stop=30)
    world.ready(1)
    [agent] = [each["metadata"]["name"] for each in world.pods()]
    world.pod("static", instance, annotations={"kubernetes.io/config.mirror": "hash"})
    world.pod("skipped", instance)
    for phase in ("Succeeded", "Failed"):
        world.pod(phase.lower(), instance)
        world.set_status(phase.lower(), phase=phase)

    assert states(world.drain(instance)) == {
        agent: ("left", "daemon-set"),
        "static": ("left", "mirror"),
        "skipped": ("left", "skipped"),
        "succeeded": ("left", "finished"),
        "failed": ("left", "finished"),
    }
    assert world.evictions() == []


def test_the_result_says_what_will_not_come_back(world):
    instance = world.node()
    world.workload("StatefulSet", "cache", 1, volumes=[{"name": "scratch", "emptyDir": {}}])
    world.pod("bare", instance)
    world.ready(2)

    result = world.drain(instance)

    assert states(result) == {"bare": ("evicted", "no-owner"), "cache-0": ("evicted", "local-data")}
    assert all("will not come back" in each["message"] for each in result["pods"])


def test_a_budget_is_kept_and_no_eviction_is_sent_that_it_would_refuse(world):
    instance = world.node()
    world.workload("Deployment", "web", 5, start=0.1, stop=0.1)
    world.budget("web", maxUnavailable=1)
    world.ready(5)
    world.node()
    observer = Observer(world.box, {"web": 4}, drain_timeout=3600)

    result = world.drain(instance)

    observer.close()
    assert (result["outcome"], observer.violations(), observer.fewest["web"]) == ("drained", [], 4)
    assert [code for _, code in world.evictions()] == [201] * 5


@pytest.mark.parametrize(("rule", "fix"), [({"maxUnavailable": 0}, 1), ({"minAvailable": 1}, 0)])
def test_a_budget_that_never_allows_is_named_at_once_and_fixing_it_resumes_the_drain(world, rule, fix):
    instance = world.node()
    world.workload("StatefulSet", "db", 1)
    world.pod("other", instance)
    world.budget("db", **rule)
    world.ready(2)
    drain = world.start(world.terminate(instance))

    message = world.wait_blocked("db-0")
    assert f"{world.namespace}/db" in message
    assert "Add a replica, or relax it" in message
    world.wait(lambda: world.get("other") is None)
    world.kube.patch("PodDisruptionBudget", world.namespace, "db", {"spec": dict.fromkeys(rule, fix)})

    assert drain.result(60)["outcome"] == "drained"
    assert len(world.notices("db-0")) == 1


def test_the_api_server_has_the_last_word_on_a_budget(world):
    world.stuck(instance := world.node())
    world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    world.passes()
    assert world.wait(world.evictions) == [("stuck", 429)]
    world.jump(evictor.PROBE_SECONDS)
    world.wait(lambda: world.evictions() == [("stuck", 429)] * 2)


def test_two_budgets_on_one_pod_are_both_named_and_not_fatal(world):
    world.pod("app", instance := world.node())
    for name in ("first", "second"):
        world.budget(name, app="app", minAvailable=0)
    drain = world.start(world.terminate(instance))

    assert f"{world.namespace}/first and {world.namespace}/second" in world.wait_blocked("app")
    assert world.wait(world.evictions) == [("app", 500)]
    world.kube.delete("PodDisruptionBudget", world.namespace, "second")

    assert drain.result(60)["outcome"] == "drained"


def test_a_crash_looping_pod_is_not_taken_past_its_budget(world):
    world.pod("crashing", instance := world.node(), annotations={READY: "false"})
    world.budget("crashing", minAvailable=1)
    drain = world.start(world.terminate(instance))

    assert "unhealthyPodEvictionPolicy: AlwaysAllow" in world.wait_blocked("crashing")
    assert not world.terminating("crashing")
    policy = {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
    world.kube.patch("PodDisruptionBudget", world.namespace, "crashing", policy)

    assert drain.result(60)["outcome"] == "drained"


def test_a_pod_whose_namespace_is_being_deleted_is_waited_for(world):
    world.pod("app", instance := world.node())
    # The namespace controller waits five seconds before it deletes the pod itself.
    world.kube.delete("Namespace", None, world.namespace)
    drain = world.start(world.terminate(instance), seconds=120)
    world.wait(world.evictions)
    world.passes()
    world.jump(100)

    assert states(drain.result(60)) == {"app": ("waiting", "namespace-terminating")}
    assert instance.state == "Terminating:Wait"


def test_a_pod_that_was_made_again_on_another_node_is_not_evicted(world):
    instance, other = world.node(), world.node()
    world.pod("db-0", instance)

    @world.before_request
    def move_it_first(_, target):
        if target.endswith("/eviction"):
            world.kube.delete("Pod", world.namespace, "db-0", gracePeriodSeconds=0)
            world.pod("db-0", other)

    assert world.drain(instance)["outcome"] == "drained"
    assert world.wait(world.evictions) == [("db-0", 409)]
    assert not world.terminating("db-0")


def test_a_refused_pod_that_is_made_again_on_another_node_is_neither_evicted_nor_waited_for(world):
    instance, other = world.node(), world.node()
    world.stuck(instance, "db-0")
    drain = world.start(world.terminate(instance))
    world.wait_blocked("db-0")
    world.wait(world.evictions)

    world.kube.delete("Pod", world.namespace, "db-0", gracePeriodSeconds=0)
    world.pod("db-0", other)

    assert states(drain.result(60)) == {"db-0": ("gone", "already-leaving")}
    assert (world.evictions(), world.terminating("db-0")) == ([("db-0", 429)], False)


def test_a_pod_that_is_bound_at_the_last_moment_is_evicted_too(world, monkeypatch):
    instance, late = world.node(), []
    real = NodeDrain._pass

    def bind_behind_the_watch(self, *arguments, **options):
        progress = real(self, *arguments, **options)
        if progress.done and not late:
            late.append(world.pod("late", instance))
        return progress

    monkeypatch.setattr(NodeDrain, "_pass", bind_behind_the_watch)

    assert states(world.drain(instance)) == {"late": ("evicted", "no-owner")}
    assert instance.killed == []


@pytest.mark.parametrize("how", ["tolerations", "nodeName"])
def test_a_replacement_that_lands_on_the_same_node_is_left_even_by_a_later_invocation(world, how):
    world.stuck(instance := world.node())
    world.workload("Deployment", "clingy", 1, **{how: EVERY_TAINT if how == "tolerations" else instance.node})
    world.ready(2)
    [original] = {each["metadata"]["name"] for each in world.pods()} - {"stuck"}
    drain = world.start(event := world.terminate(instance))
    world.wait(lambda: world.get(original) is None and len(world.pods(instance)) == 2)
    world.kill(drain)
    world.unstick()
    world.jump(60)

    result = world.handle(event)

    assert result["outcome"] == "drained"
    assert [each["reason"] for each in result["pods"] if each["state"] == "left"] == ["successor"]
    # A server's replacement gets its signal too, but only once all else has gone. A pinned pod is no server.
    evicted = [name for name, code in world.evictions() if code == 201]
    assert (evicted[:2], len(evicted)) == ([original, "stuck"], 3 if how == "tolerations" else 2)


def test_replicas_that_tolerate_every_taint_and_come_back_get_their_signal_and_are_reported(world):
    instance = world.node()
    world.workload("Deployment", "clingy", 2, tolerations=EVERY_TAINT, stop=0.2)
    world.ready(2)
    originals = {each["metadata"]["name"] for each in world.pods()}

    result = world.drain(instance)

    returned = {name for name, code in world.evictions() if code == 201} - originals
    killed = {each.partition("/")[2] for each in instance.killed}
    assert (len(returned), returned & killed) == (2, set())
    assert (result["recovered"], [each["name"] for each in result["workloads"]]) == (False, ["clingy"])


def test_a_finalizer_is_waited_for_a_minute_then_named_and_never_removed(world):
    world.pod("held", instance := world.node(), metadata={"finalizers": ["example.com/backup"]})
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.get("held")["metadata"].get("deletionGracePeriodSeconds") == 0)
    world.jump(50)
    world.passes()
    assert not drain.done()
    world.jump(11)

    result = drain.result(60)

    assert (result["outcome"], states(result)) == ("drained", {"held": ("left", "finalizer")})
    assert "example.com/backup" in by_name(result)["held"]["message"]
    assert world.get("held")["metadata"]["finalizers"] == ["example.com/backup"]


def test_critical_pods_go_once_the_others_are_gone_or_blocked(world):
    world.stuck(instance := world.node())
    world.pod("dns", instance, **CRITICAL)
    world.pod("app", instance, stop=30)
    world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("app"))
    world.passes()
    assert not world.terminating("dns")

    world.finish_stopping("app")

    world.wait(lambda: world.get("dns") is None)
    assert not world.terminating("stuck")


LET_FINISH = [
    {"karpenter.sh/do-not-disrupt": "true"},
    {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    {"cluster-autoscaler.kubernetes.io/safe-to-evict": "on-completion"},
]


@pytest.mark.parametrize("annotations", LET_FINISH)
def test_a_job_is_left_to_finish_and_a_server_is_not(world, annotations):
    world.pod("job", instance := world.node(), annotations=annotations, restartPolicy="OnFailure")
    world.pod("server", instance, annotations=annotations)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.get("server") is None)
    world.passes()
    assert not world.terminating("job")

    world.set_status("job", phase="Succeeded")

    assert states(drain.result(60)) == {"job": ("left", "finished"), "server": ("evicted", "no-owner")}


@pytest.mark.parametrize(("grace", "evicted_at"), [(60, 175), (600, 120)])
def test_a_job_is_evicted_in_time_for_its_grace_period_but_not_before_half_time(world, grace, evicted_at):
    world.configure(drain_timeout="4m")
    options = {"annotations": LET_FINISH[0], "restartPolicy": "Never", "terminationGracePeriodSeconds": grace}
    world.pod("job", instance := world.node(), **options)
    drain = world.start(world.terminate(instance))
    world.wait_marked(instance)
    world.jump(evicted_at - 5)
    world.passes()
    assert not world.terminating("job")
    world.jump(5)

    assert states(drain.result(60)) == {"job": ("evicted", "no-owner")}


def test_the_node_gets_events_and_a_failure_to_write_one_fails_nothing(world):
    world.drain(first := world.node())
    assert {each["reason"] for each in world.notices(first.node, "default")} == {"DrainStarted", "DrainFinished"}

    @world.before_request
    def no_events(_, target):
        if target.endswith("/events"):
            raise ClusterError("etcd is full", 500)

    assert world.drain(world.node())["outcome"] == "drained"


def test_requests_grow_with_the_nodes_pods_and_never_list_all_pods(world):
    instance = world.node()
    world.workload("Deployment", "web", 60)
    world.ready(60)

    assert world.drain(instance)["outcome"] == "drained"

    assert len(world.evictions()) == 60
    assert len(world.requests()) < 60 + 30
    assert all("Selector=" in each["requestURI"] for each in world.requests(resource="pods"))
