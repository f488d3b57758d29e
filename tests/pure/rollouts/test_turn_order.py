"""The rule of turns, over any order of events."""

from random import Random

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition
from hypothesis.stateful import rule as event

from node_drainer.model import timing
from node_drainer.rollouts.decide import order
from node_drainer.rollouts.decide.order import Pace, Spare, Waiter

HOUR = 3600
ZONES = st.sampled_from("ab")


def held_at(name, since, *more, **named):
    return Waiter(name, since + 46 * HOUR, since + 47 * HOUR, *more, **named)


class LineOfNodes(RuleBasedStateMachine):
    """Nodes are held, replaced, blocked and settled in any order. The rule is asked after each event."""

    @initialize(cap=st.integers(1, 3))
    def start(self, cap):
        self.pace, self.now, self.count = Pace(cap), 0, 0
        self.waiting, self.unsettled, self.blocked_nodes, self.spares = {}, {}, {}, []
        self.unlaunched = 0

    def decide(self):
        line = order.in_order(self.waiting.values(), self.now)
        short = self.unlaunched + sum(not each.is_fit for each in self.spares)
        ready = order.replacements(line, self.spares, short)
        for waiter in order.next_turns(line, ready, self.pace, dict.fromkeys(self.unsettled, ()), self.now):
            held = self.now - (waiter.pause_ends - 46 * HOUR)
            if held < 46 * HOUR:
                assert not self.pace.is_frozen
                assert waiter.is_suspect or not self.pace.is_troubled
                assert not waiter.needs_replacement or waiter.id in ready
            if held < 47 * HOUR:
                assert len(self.unsettled) < (self.pace.max_draining if self.pace.is_proven else 1)
            self.spares = [each for each in self.spares if each.id != ready.get(waiter.id)]
            self.unsettled[waiter.id] = self.waiting.pop(waiter.id)

    @event(owed=st.booleans(), suspect=st.booleans(), zone=ZONES, rank=st.integers(0, 2))
    def hold(self, owed, suspect, zone, rank):
        self.count += 1
        self.waiting[f"i-{self.count}"] = held_at(f"i-{self.count}", self.now, rank, False, owed, suspect, zone)
        self.unlaunched += owed
        self.decide()

    @precondition(lambda self: self.unlaunched)
    @event(zone=ZONES, fit=st.booleans())
    def launch(self, zone, fit):
        self.count += 1
        self.unlaunched -= 1
        self.spares.append(Spare(f"i-{self.count}", fit, zone))
        self.decide()

    @precondition(lambda self: self.unsettled)
    @event(choice=st.randoms(), blocked=st.booleans())
    def settle(self, choice, blocked):
        waiter = self.unsettled.pop(choice.choice(sorted(self.unsettled)))
        if blocked:
            self.blocked_nodes[waiter.id] = waiter
        self.decide()

    @precondition(lambda self: self.blocked_nodes)
    @event()
    def unblock(self):
        key, waiter = self.blocked_nodes.popitem()
        self.waiting[key] = waiter._replace(is_cordoned=True, needs_replacement=False)
        self.decide()

    @event(proven=st.booleans(), troubled=st.booleans(), paused=st.sampled_from([False, False, True]))
    def change(self, proven, troubled, paused):
        self.pace = Pace(self.pace.max_draining, proven, troubled, paused)
        self.decide()

    @event(hours=st.sampled_from([0.1, 1, 23, 46]))
    def wait(self, hours):
        self.now += hours * HOUR
        self.decide()

    @invariant()
    def every_node_has_its_turn_an_hour_before_aws_ends_its_hook(self):
        assert all(self.now - (each.pause_ends - 46 * HOUR) < timing.HOLD - HOUR for each in self.waiting.values())

    def teardown(self):
        """No deadlock: once the trouble is over and the replacements are fit, the line empties with no time passing."""
        if not hasattr(self, "pace"):
            return
        self.pace = Pace(self.pace.max_draining)
        self.spares = [each._replace(is_fit=True) for each in self.spares]
        while self.unlaunched:
            self.launch("a", fit=True)
        while self.blocked_nodes:
            self.unblock()
        while self.waiting:
            self.unsettled.clear()
            before = len(self.waiting)
            self.decide()
            assert len(self.waiting) < before


TestLineOfNodes = LineOfNodes.TestCase


@pytest.mark.parametrize(("setting", "nodes", "cap"), [("10%", 0, 1), ("10%", 10, 1), ("10%", 11, 2), ("3", 100, 3)])
def test_a_share_is_rounded_up(setting, nodes, cap):
    assert order.cap_of(setting, nodes) == cap


def owed(name, zone="a", weight=1):
    return held_at(name, 0, needs_replacement=True, zone=zone, weight=weight)


@pytest.mark.parametrize(
    ("line", "spares", "short", "ready"),
    [
        ([owed("1"), owed("2", "b")], [Spare("x", False, "a"), Spare("y", True, "b")], 1, {"2": "y"}),
        ([owed("1"), owed("2")], [Spare("x", True)], 1, {"1": "x"}),
        ([owed("1")], [Spare("x", True, "b")], 0, {"1": "x"}),
        ([owed("1")], [Spare("x", True, "a")], 5, {"1": "x"}),
        ([owed("1")], [], 0, {"1": ""}),
        ([owed("1", weight=2), owed("2", weight=2)], [Spare("x", True), Spare("y", True)], 2, {"1": "x"}),
        ([owed("1", weight=2)], [Spare("x", True)], 1, {}),
        ([held_at("1", 0)], [], 5, {"1": ""}),
    ],
    ids=[
        "its own zone's",
        "one each",
        "another zone's, if none comes to its own",
        "although the group lacks others",
        "one that came before the line",
        "two small ones",
        "not one small one",
        "a scale-in",
    ],
)
def test_which_replacement_lets_a_node_go(line, spares, short, ready):
    assert order.replacements(line, spares, short) == ready


def test_pods_with_the_fewest_places_go_first_but_not_before_a_node_that_is_out_of_time():
    line = [held_at("early", 10), held_at("tied", 20, rank=1500), held_at("overdue", 0)]
    assert [each.id for each in order.in_order(line, 46 * HOUR)] == ["overdue", "tied", "early"]


def test_a_spare_of_another_zone_that_lets_a_node_go_is_used_up():
    spares = [Spare("starting", False, "a"), Spare("fit", True, "b")]
    assert order.replacements([held_at("old", 0, zone="a", needs_replacement=True)], spares, short=0) == {"old": "fit"}


def test_a_node_that_shares_no_workload_with_those_under_way_goes_first():
    line = [
        held_at(name, since, workloads=dict.fromkeys(its, 10))
        for since, (name, its) in enumerate({"1": "ab", "2": "cd", "3": "de", "4": "f"}.items())
    ]
    granted = order.next_turns(line, "1234", Pace(3, is_proven=True), {"0": "a"}, 10)
    assert [each.id for each in granted] == ["2", "4"]


def test_the_node_that_goes_alone_is_the_one_whose_pods_start_soonest():
    line = [held_at("slow", 0, workloads={"a": 5, "b": 300}), held_at("quick", 1, workloads={"c": 20, "d": 20})]
    assert [each.id for each in order.next_turns(line, {"slow", "quick"}, Pace(3), {}, 10)] == ["quick"]


def test_once_the_image_is_proven_nodes_that_go_one_at_a_time_keep_their_order():
    line = [held_at("slow", 0, workloads={"a": 300}), held_at("quick", 1, workloads={"b": 5})]
    assert [each.id for each in order.next_turns(line, {"slow", "quick"}, Pace(1, is_proven=True), {}, 10)] == ["slow"]


def test_it_is_better_to_share_two_quick_workloads_than_one_slow_one():
    line = [held_at("slow", 0, workloads={"a": 300}), held_at("quick", 1, workloads={"b": 10, "c": 10})]
    granted = order.next_turns(line, {"slow", "quick"}, Pace(2, is_proven=True), {"0": "abc"}, 10)
    assert [each.id for each in granted] == ["quick"]


@pytest.mark.parametrize("seed", range(20))
def test_twenty_nodes_whose_budgets_allow_one_pod_at_a_time_go_in_the_fewest_rounds(seed):
    random, pods = Random(seed), {f"i-{number}": [] for number in range(20)}
    for app in range(20):
        for key in sorted(pods, key=lambda key: (len(pods[key]), random.random()))[:3]:
            pods[key].append(f"app-{app}")
    line, unsettled = [Waiter(key, 1, 2, workloads=dict.fromkeys(theirs, 10)) for key, theirs in pods.items()], {}

    for number in range(6):
        granted = order.next_turns(line, pods, Pace(4, is_proven=number > 0), unsettled, 0)
        line = [each for each in line if each not in granted]
        moving, blocked = set(), {}
        for key, apps in (unsettled | {each.id: set(each.workloads) for each in granted}).items():
            blocked[key] = apps & moving
            moving |= apps
        unsettled = {key: apps for key, apps in blocked.items() if apps}

    assert (line, unsettled) == ([], {})
