"""What happens in one run: the cluster, the images, who replaces the nodes and how, and what else goes wrong."""

from dataclasses import dataclass, field
from enum import StrEnum
from random import Random

HOUR = 3600
OLD_IMAGE, NEW_IMAGE = "v1", "v2"


class Flaw(StrEnum):
    """The truth about the new image."""

    NONE = "good"
    NEVER_JOINS = "its nodes never join"
    LACKS_LABEL = "its nodes lack a label"
    CRASHES = "fragile applications crash on it"
    CRASHES_LATE = "fragile applications crash on it after a while"
    HANGS = "fragile applications never turn ready on it"


class ReplacementMethod(StrEnum):
    ROLLING_UPDATE = "a rolling update that terminates first"
    SURGING_UPDATE = "a rolling update with MinInstancesInService"
    REFRESH = "a refresh that terminates first"
    SURGING_REFRESH = "a refresh that launches first"
    TERMINATIONS = "a loop of terminations"
    SCALE_IN = "a scale-in"
    NOTHING = "nothing"


class Trouble(StrEnum):
    """Something that happens whatever the image."""

    OUTAGE = "an outside database is away"
    JINX = "one pod crashes until it is made again"
    RELEASE = "a workload gets a good release"
    BROKEN_RELEASE = "a workload gets a broken release, which is rolled back"
    AUTOSCALER = "an autoscaler wants more replicas"
    BLIP = "a new Node is deleted, and registers again"
    PARTITION = "every held node turns Unknown"
    PAUSE = "a person pauses the group"
    MAINTENANCE = "AWS schedules maintenance for an old instance"
    DUD = "one new instance never joins"


class Limit(StrEnum):
    QUOTA = "You have requested more vCPU capacity than your current vCPU limit allows."
    MAX_SIZE = "held instances count toward MaxSize"


@dataclass
class App:
    name: str
    replicas: int = 3
    # A StatefulSet has a volume for each member, in that member's zone.
    is_stateful: bool = False
    has_budget: bool = False
    # Its budget allows this share of its pods to be unavailable, and at least one.
    budget_share: float = 0
    has_probe: bool = True
    cpu: int = 1
    pull_seconds: float = 0
    start_seconds: float = 10
    # What its pods' annotation says.
    recovery_timeout: int = 0
    is_fragile: bool = False
    needs_label: bool = False
    needs_agent: bool = False
    needs_database: bool = False


@dataclass
class GroupPlan:
    name: str
    nodes: int
    method: ReplacementMethod = ReplacementMethod.ROLLING_UPDATE
    begins: float = 0
    batch: int = 1
    # Between two batches of a rolling update, and from a launch to the next batch of a refresh.
    pause_seconds: float = 0
    has_new_image: bool = True
    tags: dict[str, str] = field(default_factory=dict)


@dataclass
class AwsBehaviour:
    """What AWS does where its documents do not say."""

    refresh_waits_for_hooks: bool = False
    launches_while_suspended: bool = True
    # How long EC2 takes to hear of an instance, and a group's description to show a suspension.
    lag_seconds: float = 0
    join_seconds: float = 60
    # A revert cancels the refresh as Terraform does, which waits for held instances. AWS may refuse another attempt.
    cancellation_waits: bool = False
    takes_a_second_cancellation: bool = True
    # What keeps a group from having more instances than it wants, the held ones included.
    limit: Limit | None = None


@dataclass
class Faults:
    # From the start until then, each call fails, is killed, is delayed or loses its answer with this chance.
    until: float = 0
    chance: float = 0
    # Each is a service, when it goes away, and for how long.
    outages: list[tuple[str, float, float]] = field(default_factory=list)


@dataclass
class Scenario:
    groups: list[GroupPlan]
    apps: list[App]
    seed: int = 0
    flaw: Flaw = Flaw.NONE
    crashes_after: float = 480
    zones: int = 1
    # The CPUs of a node.
    room: int = 8
    agent_seconds: float = 5
    # The old pods took as long to start as the new ones will. Otherwise they had nothing to recover, and were quick.
    has_slow_history: bool = False
    aws: AwsBehaviour = field(default_factory=AwsBehaviour)
    faults: Faults = field(default_factory=Faults)
    # Each with when it begins, and how long it lasts if it passes.
    troubles: list[tuple[Trouble, float, float]] = field(default_factory=list)
    # How long after a pause a person reverts a bad image, or lets a good one go on. With None, nobody comes.
    person_comes_after: float | None = HOUR
    settings: dict[str, object] = field(default_factory=dict)
    # Another drainer empties each held node and completes our hook, as aws-node-termination-handler does.
    has_a_second_drainer: bool = False


def drawn(seed: int) -> Scenario:
    """A rollout of ten nodes."""
    random = Random(seed)
    sizes = random.choice([[10], [10], [10], [6, 4], [5, 5]])
    groups = [_group(random, f"group-{number}", size) for number, size in enumerate(sizes)]
    if len(groups) > 1 and random.random() < 0.3:
        groups[1].method = ReplacementMethod.NOTHING
    flaw = random.choice([Flaw.NONE] * 7 + list(Flaw))
    apps = [_app(random, f"app-{number}") for number in range(random.randint(3, 5))]
    aws = AwsBehaviour(
        random.random() < 0.5, random.random() < 0.5, random.choice([0, 0, 5, 20]), random.uniform(40, 120)
    )
    scenario = Scenario(groups, apps, seed, flaw, random.choice([30, 120, 480]), random.choice([1, 1, 2]), aws=aws)
    scenario.agent_seconds = random.choice([5, 5, 120])
    scenario.settings = {"max_draining": random.choice(["10%", "10%", "25%", "100%"])}
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        lasts = random.choice([30, 60, 200, 900])
        scenario.troubles.append((random.choice(list(Trouble)), random.uniform(0, 900), lasts))
    if random.random() < 0.5:
        services = [random.choice(["table", "cluster", "aws"]) for _ in range(random.choice([0, 1, 2]))]
        outages = [(each, random.uniform(0, 600), random.choice([3.0, 30.0, 300.0])) for each in services]
        scenario.faults = Faults(random.uniform(300, 1800), random.choice([0.005, 0.02, 0.05]), outages)
    scenario.person_comes_after = None if random.random() < 0.04 else random.uniform(0.5 * HOUR, 2 * HOUR)
    aws.cancellation_waits, aws.takes_a_second_cancellation = random.random() < 0.5, random.random() < 0.5
    launches_first = any(
        each.method in (ReplacementMethod.SURGING_UPDATE, ReplacementMethod.SURGING_REFRESH) for each in groups
    )
    if random.random() < 0.1 and not launches_first:
        aws.limit = random.choice(list(Limit))
    scenario.has_a_second_drainer = random.random() < 0.02
    if scenario.person_comes_after is None and random.random() < 0.5:
        groups[0].tags["node-drainer/max-hold"] = random.choice(["4h", "12h"])
    return scenario


def _group(random: Random, name: str, nodes: int) -> GroupPlan:
    method = random.choice([each for each in ReplacementMethod if each is not ReplacementMethod.NOTHING])
    plan = GroupPlan(name, nodes, method, random.choice([0, 0, 100]), random.choice([1, 2, 4, nodes]))
    is_refresh = method in (ReplacementMethod.REFRESH, ReplacementMethod.SURGING_REFRESH)
    plan.pause_seconds = random.choice([0, 120, 300] if is_refresh else [0, 0, 0, 900])
    plan.has_new_image = random.random() < 0.9
    return plan


def _app(random: Random, name: str) -> App:
    app = App(name, random.choice([1, 2, 3, 3, 5]), is_stateful=random.random() < 0.25)
    app.has_budget = app.replicas > 1 and random.random() < 0.5
    app.has_probe = random.random() < 0.8
    app.pull_seconds = random.choice([0] * 8 + [60, 720])
    app.start_seconds = random.choice([10, 60, 400, 480] if app.is_stateful else [2, 10, 10, 60])
    app.is_fragile = random.random() < 0.5
    app.needs_label = random.random() < 0.3
    app.needs_agent = random.random() < 0.2
    app.needs_database = random.random() < 0.4
    return app


def large(
    nodes: int,
    pods_per_node: int = 30,
    seed: int = 0,
    has_wide_budgets: bool = False,
    method: ReplacementMethod = ReplacementMethod.TERMINATIONS,
    **settings: object,
) -> Scenario:
    """A good image, and starts of 10 s to 5 minutes. Half of the workloads have a budget, of one pod or of 25%.

    One slow workload of 30 with a budget of one pod sets the time of any drainer. `has_wide_budgets` leaves those out.
    """
    random, pods = Random(seed), 0
    apps: list[App] = []
    while pods < pods_per_node * nodes:
        app = App(f"app-{len(apps)}", random.choice([1, 2, 3, 3, 5, 10, 30]))
        app.has_budget = app.replicas > 1 and random.random() < 0.5
        app.budget_share = random.choice([0, 0.25])
        app.start_seconds = random.choice([10, 10, 10, 20, 20, 30, 30, 60, 120, 300])
        apps.append(app)
        pods += app.replicas
    for app in apps:
        app.budget_share = 0.25 if has_wide_budgets and app.replicas >= 10 else app.budget_share
    return Scenario(
        [GroupPlan("group-0", nodes, method, batch=nodes // 3 + 1)],
        apps,
        seed,
        room=40,
        has_slow_history=True,
        settings=settings,
    )
