"""The decision step, on generated nodes."""

import io
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from urllib3 import HTTPResponse

from node_drainer.cluster import _refusal
from node_drainer.deployments import Deployment, Kept
from node_drainer.eviction import classify
from node_drainer.labels import Selector
from node_drainer.pods import Budget, Budgets, Owner, Pod
from node_drainer.policy import decide, done
from node_drainer.verdicts import Reason, State, Verdict
from node_drainer.view import Attempt, Terms, View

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
    pods=st.lists(pods, max_size=12).map(
        lambda made: [replace(p, name=f"p{n}", uid=str(n)) for n, p in enumerate(made)]
    ),
    budgets=st.lists(budgets, max_size=3).map(Budgets),
    originals=st.sampled_from([{}, {"ReplicaSet": ["0", "1"]}]),
)
terms = st.builds(replace, st.just(TERMS), force=st.booleans(), hurried=rarely)
uids = st.sampled_from([str(number) for number in range(6)])
deployments = st.builds(Deployment, st.just("one"), st.just("x"), st.just(Selector(())), st.integers(1, 2))


@st.composite
def busy_views(draw):
    """In the middle of a drain, with every option on."""
    view = draw(views)
    answers = [(State.TERMINATING, Reason.EVICTABLE), (State.BLOCKED, Reason.WEBHOOK), (State.WAITING, Reason.RETRYING)]
    tried = [pod for pod in view.pods if draw(rarely)]
    return replace(
        view,
        attempts={pod.uid: Attempt(Verdict(pod, *draw(st.sampled_from(answers)), "x"), draw(rarely)) for pod in tried},
        unreachable=draw(rarely),
        kept=draw(st.dictionaries(uids, st.builds(Kept, deployments, st.sampled_from(["", "it is paused"])))),
        local=draw(st.frozensets(uids)),
        cleared=draw(st.frozensets(uids)),
        hold_ends=draw(st.sampled_from([None, 300.0])),
    )


def should_stay(pod, view):
    kind = pod.owner.kind if pod.owner else None
    successor = pod.sticky and kind in view.originals and pod.uid not in view.originals[kind]
    finished = pod.phase in ("Succeeded", "Failed")
    return pod.mirror or finished or successor or kind == "DaemonSet" or pod.labels["app"] == "skipped"


def chosen(view, terms=TERMS):
    return [each.pod for each in decide(view, terms) if each.state in (State.EVICT, State.DELETE)]


@given(busy_views(), terms)
def test_no_pod_that_should_stay_is_ever_chosen(view, terms):
    for pod in chosen(view, terms):
        assert not should_stay(pod, view)
        assert pod.deleted_at is None


@given(busy_views(), terms)
def test_only_force_deletes_and_never_in_the_first_half(view, terms):
    if any(each.state is State.DELETE for each in decide(view, terms)):
        assert terms.force
        assert view.now >= 500


@given(busy_views(), terms)
def test_a_drain_is_done_exactly_when_no_pod_remains_to_wait_for(view, terms):
    view = replace(view, unreachable=False)

    def given_up(pod):
        return pod.finalizers and pod.deleted_at is not None and view.now >= pod.deleted_at + 60

    remaining = [pod for pod in view.pods if not should_stay(pod, view) and not given_up(pod)]
    assert done(decide(view, terms), unreachable=False) == (not remaining)


@given(views)
def test_no_more_ready_pods_are_chosen_than_their_budget_allows(view):
    spent = Counter()
    for pod in chosen(view):
        guarding = view.budgets.guarding(pod)
        assert len(guarding) <= 1
        spent.update(guarding if pod.ready else [])
    assert all(count <= budget.allowed for budget, count in spent.items())


@given(views)
def test_in_the_first_half_jobs_stay_and_critical_pods_never_go_beside_ordinary_ones(view):
    going = chosen(replace(view, now=view.now % 500))
    assert not any(pod.let_finish for pod in going)
    assert len({pod.critical for pod in going}) <= 1


@given(busy_views(), terms, st.randoms())
def test_every_pod_gets_one_verdict_whatever_the_order(view, terms, random):
    shuffled = replace(view, pods=random.sample(view.pods, len(view.pods)))
    verdicts = decide(view, terms)
    assert [each.pod for each in verdicts] == view.pods
    assert all(each.message for each in verdicts)
    assert sorted(decide(shuffled, terms), key=lambda each: int(each.pod.uid)) == verdicts


def test_a_429_in_plain_text_is_overload_and_not_a_budget():
    error = _refusal(HTTPResponse(io.BytesIO(b"Too many requests\n"), {"Retry-After": "1"}, 429))
    verdict = classify(Pod("one", "app", "0", {}), error, Budgets())
    assert (verdict.state, verdict.reason, error.retry_after) == ("waiting", "retrying", 1)
