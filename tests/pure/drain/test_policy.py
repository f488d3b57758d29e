"""The decision step, on generated nodes."""

import io
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from urllib3 import HTTPResponse

from node_drainer.drain.decide import decide, is_empty
from node_drainer.kube.cluster import _refusal
from node_drainer.kube.pods import classify
from node_drainer.model.budget import Budget
from node_drainer.model.catalog import Catalog
from node_drainer.model.node import Node
from node_drainer.model.pod import Owner, Pod
from node_drainer.model.selector import Selector
from node_drainer.model.verdict import Confirm, Method, Reason, State, Verdict, When, Why
from node_drainer.model.view import Advice, Answer, Attempt, Terms, View

APPS = ("a", "b", "c", "skipped")
TERMS = Terms(started=0, deadline=1000, skip=Selector.from_text("app=skipped"))
rarely = st.sampled_from([False, False, False, True])

pods = st.builds(
    Pod,
    namespace=st.sampled_from(["one", "two"]),
    name=st.just(""),
    uid=st.just(""),
    labels=st.sampled_from([{"app": app} for app in APPS]),
    owner=st.sampled_from([None, *(Owner(kind, "x", kind) for kind in ("ReplicaSet", "Job", "DaemonSet"))]),
    phase=st.sampled_from(["Running"] * 5 + ["Pending", "Succeeded", "Failed"]),
    ready=st.booleans(),
    grace=st.sampled_from([0, 30, 900]),
    deleted_at=st.sampled_from([None, None, None, 100.0, 900.0]),
    finalizers=st.sampled_from([(), (), ("example.com/x",)]),
    mirror=rarely,
    critical=rarely,
    let_finish=st.sampled_from(["", "", "karpenter.sh/do-not-disrupt"]),
    sticky=rarely,
)
budgets = st.builds(
    Budget,
    namespace=st.sampled_from(["one", "two"]),
    name=st.uuids().map(str),
    selector=st.sampled_from([Selector(()), *(Selector.from_text(f"app={app}") for app in APPS)]),
    version=st.just("1"),
    allowed=st.integers(0, 2),
    healthy=st.integers(0, 3),
    needed=st.integers(0, 3),
    expected=st.integers(0, 3),
    always_allow_unhealthy=rarely,
)
views = st.builds(
    View,
    now=st.floats(0, 1100),
    terms=st.just(TERMS),
    node=st.just(Node("n")),
    pods=st.lists(pods, max_size=12).map(
        lambda made: [replace(p, name=f"p{n}", uid=str(n)) for n, p in enumerate(made)]
    ),
    budgets=st.lists(budgets, max_size=3).map(Catalog),
    originals=st.sampled_from([{}, {"ReplicaSet": ["0", "1"]}]),
)
terms = st.builds(replace, st.just(TERMS), force=st.booleans(), is_spot=rarely)
uids = st.sampled_from([str(number) for number in range(6)])
why = st.just(Why(Reason.LOAD_BALANCER, "x"))
advice = st.builds(
    Advice,
    wait=st.none() | why,
    state=st.sampled_from([State.WAITING, State.BLOCKED]),
    dry_run=st.none() | why,
    confirm=st.none() | st.builds(Confirm, st.just(bool), why, st.sampled_from(["", "1"])),
    note=st.none() | why,
)
ANSWERS = [
    (State.TERMINATING, Reason.EVICTABLE, Answer.ACCEPTED),
    (State.TERMINATING, Reason.EVICTABLE, Answer.DRY_RUN_PASSED),
    (State.EVICT, Reason.EVICTABLE, Answer.IN_FLIGHT),
    (State.BLOCKED, Reason.WEBHOOK, Answer.REFUSED),
    (State.WAITING, Reason.RETRYING, Answer.REFUSED),
    (State.BLOCKED, Reason.BUDGET, Answer.NOT_YET),
]


@st.composite
def busy_views(draw):
    """In the middle of a drain, with any advice from safeguards."""
    view = draw(views)
    attempts = {}
    for pod in [pod for pod in view.pods if draw(rarely)]:
        state, reason, answer = draw(st.sampled_from(ANSWERS))
        attempts[pod.uid] = Attempt(Verdict(pod, state, reason, "x"), answer)
    node = Node("n", ready="Unknown", ready_since=-1000) if draw(rarely) else view.node
    return replace(view, terms=draw(terms), node=node, attempts=attempts, advice=draw(st.dictionaries(uids, advice)))


def should_stay(pod, view):
    kind = pod.owner.kind if pod.owner else None
    successor = pod.sticky and kind in view.originals and pod.uid not in view.originals[kind]
    finished = pod.phase in ("Succeeded", "Failed")
    return pod.mirror or finished or successor or kind == "DaemonSet" or pod.labels["app"] == "skipped"


def chosen(view):
    return [each.pod for each in decide(view) if each.state in (State.EVICT, State.DELETE)]


@given(busy_views())
def test_no_pod_that_should_stay_is_ever_chosen(view):
    for pod in [each.pod for each in decide(view) if each.request]:
        assert not should_stay(pod, view)
        assert pod.deleted_at is None


@given(busy_views())
def test_only_force_deletes_and_never_in_the_first_half(view):
    if any(each.request and each.request.method is Method.DELETE for each in decide(view)):
        assert view.terms.force
        assert view.now >= 500


@given(busy_views())
def test_waiting_deletes_no_pod_that_a_budget_protects_while_its_instance_can_be_kept(view):
    view = replace(view, terms=replace(view.terms, force=True, longest=100_000), attempts={}, advice={})
    assert [each for each in decide(view) if each.state is State.DELETE] == []
    last_moment = replace(view, now=100_000)
    assert [each for each in decide(last_moment) if each.reason.startswith(Reason.BUDGET)] == []


@given(busy_views())
def test_a_drain_is_done_exactly_when_no_pod_remains_to_wait_for(view):
    view = replace(view, node=Node("n"))

    def given_up(pod):
        return pod.deleted_at is not None and view.now >= pod.deleted_at + 60

    remaining = [pod for pod in view.pods if not should_stay(pod, view) and not given_up(pod)]
    assert is_empty(decide(view)) == (not remaining)


@given(views)
def test_no_more_ready_pods_are_chosen_than_their_budget_allows(view):
    spent = Counter()
    for pod in chosen(view):
        guarding = view.guarding(pod)
        assert len(guarding) <= 1
        spent.update(guarding if pod.ready else [])
    assert all(count <= budget.allowed for budget, count in spent.items())


@given(views)
def test_in_the_first_half_jobs_stay_and_critical_pods_never_go_beside_ordinary_ones(view):
    going = chosen(replace(view, now=view.now % 500))
    assert not any(pod.let_finish for pod in going)
    assert len({pod.critical for pod in going}) <= 1


@given(busy_views(), st.randoms())
def test_every_pod_gets_one_verdict_whatever_the_order(view, random):
    shuffled = replace(view, pods=random.sample(view.pods, len(view.pods)))
    verdicts = decide(view)
    assert [each.pod for each in verdicts] == view.pods
    assert all(each.message for each in verdicts)
    assert sorted(decide(shuffled), key=lambda each: int(each.pod.uid)) == verdicts


@given(busy_views())
def test_advice_can_only_delay_and_lapses_at_the_last_call_under_spot_and_on_a_dead_node(view):
    def requests(view):
        return {each.pod.uid: each.request and each.request.method for each in decide(view)}

    assert is_empty(decide(view)) == is_empty(decide(replace(view, advice={})))
    for late in (
        replace(view, now=996),
        replace(view, terms=replace(view.terms, is_spot=True)),
        replace(view, node=Node("n", ready="Unknown", ready_since=-1000)),
    ):
        assert requests(late) == requests(replace(late, advice={}))


@given(views)
def test_a_blocked_pod_gets_a_first_real_request_and_after_that_only_rationed_ones(view):
    asked = replace(view, asked={pod.short_uid for pod in view.pods})
    assert all(each.request.when is not When.NOW for each in decide(asked) if each.state is State.BLOCKED)
    if not chosen(view):
        blocked = [each.request for each in decide(view) if each.state is State.BLOCKED]
        assert all((request.method, request.when) == (Method.EVICT, When.NOW) for request in blocked)


@given(st.lists(budgets, max_size=8), pods)
def test_the_catalog_finds_what_a_search_of_every_budget_finds(made, pod):
    searched = [each for each in made if each.namespace == pod.namespace and each.selector.matches(pod.labels)]
    assert Catalog(made).selecting(pod) == sorted(searched, key=lambda each: each.name)


def test_a_429_in_plain_text_is_overload_and_not_a_budget():
    error = _refusal(HTTPResponse(io.BytesIO(b"Too many requests\n"), {"Retry-After": "1"}, 429))
    verdict = classify(Pod("one", "app", "0", {}), error, [])
    assert (verdict.state, verdict.reason, error.retry_after) == ("waiting", "retrying", 1)
