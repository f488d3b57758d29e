"""The warnings of `check`: what lies outside our set-up, and still decides whether pods die cleanly."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from ...aws import groups, refreshes
from ...aws.clients import AWS_ERRORS
from ...aws.coverage import Described, is_like, why_not_ours
from ...aws.groups import Members
from ...kube.cluster import path
from ...launch.fitness import UNHEALTHY
from ...model.node import Node
from ...outside.clients import Clients

EXAMPLES = 10
COMPUTE_TYPES = {"fargate": "on Fargate", "auto": "of Auto Mode", "hybrid": "hybrid"}
# As its Helm chart and its sample manifests label it.
AUTOSCALER_PODS = ("app.kubernetes.io/name in (aws-cluster-autoscaler,cluster-autoscaler)", "app=cluster-autoscaler")


class Caution(TypedDict):
    name: str
    message: str


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - EXAMPLES} more" if len(names) > EXAMPLES else ""
    return ", ".join(sorted(names)[:EXAMPLES]) + more


def of_alarms(clients: Clients) -> Iterator[Caution]:
    topic = clients.installation.alarm_topic_arn or clients.installation.own_topic_arn
    try:
        pages = clients.aws.pages("sns", "list_subscriptions_by_topic", TopicArn=topic)
        subscriptions = [each["SubscriptionArn"] for page in pages for each in page["Subscriptions"]]
    except AWS_ERRORS as error:
        yield {"name": "alarms", "message": f"Cannot tell whether anyone hears the alarms of {topic}: {error}"}
        return
    if not any(each.startswith("arn:") for each in subscriptions):
        remedy = (
            "Confirm the subscription, with the link that AWS has sent."
            if subscriptions
            else "Set alarm_email, or subscribe to it."
        )
        yield {"name": "alarms", "message": f"Nobody hears the alarms, which go to {topic}. {remedy}"}


def of_set_up(described: Described) -> Iterator[Caution]:
    for name, group in described.items():
        # cluster-autoscaler's own advice is to suspend AZRebalance.
        suspended = {each["ProcessName"] for each in group.get("SuspendedProcesses", ())} - {"AZRebalance"}
        if suspended:
            yield {
                "name": f"suspended {name}",
                "message": f"Group {name} has suspended {_some(suspended)}, so it may not replace its instances. "
                "`aws autoscaling resume-processes` undoes that.",
            }
        if groups.has_load_balancers(group):
            yield {
                "name": f"load balancers {name}",
                "message": f"Group {name} has load balancers attached. AWS takes an instance out of them before our "
                "hook fires, so a node in line gets no traffic from them, and a pause cannot keep it in. "
                "Have a controller in the cluster register the targets instead.",
            }


def of_choices(clients: Clients, described: Described) -> Iterator[Caution]:
    settings = clients.installation
    with suppress(*AWS_ERRORS):  # Another finding says so.
        names = (
            [each["AutoScalingGroupName"] for each in groups.tagged(clients.aws, settings.wanted_tags)]
            if settings.skip_groups
            else []
        )
        for pattern in (each for each in settings.skip_groups if not any(is_like(name, each) for name in names)):
            yield {
                "name": "skip_groups",
                "message": f"{pattern} matches none of the groups that have our tags. Correct it, or remove it.",
            }
        for name in described:
            for other in (
                each
                for each in groups.other_hooks(clients.aws, name, settings.hook)
                if each.startswith("node-drainer-")
            ):
                yield {
                    "name": f"two drainers {name}",
                    "message": f"Another installation drains group {name} too, with hook {other}. "
                    "An instance goes only when both let it. Remove one.",
                }


def of_spot(clients: Clients, described: Described) -> Iterator[Caution]:
    for name, group in described.items():
        distribution = group.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {})
        is_spot = distribution.get("OnDemandPercentageAboveBaseCapacity", 100) < 100
        if group.get("CapacityRebalance"):
            continue
        with suppress(*AWS_ERRORS):  # Another finding says so.
            template = None if distribution else refreshes.template_of(clients.aws, group)
            is_spot |= template is not None and template.spot
        if is_spot:
            command = f"aws autoscaling update-auto-scaling-group --auto-scaling-group-name {shlex.quote(name)}"
            yield {
                "name": f"spot {name}",
                "message": f"Group {name} replaces a Spot instance only once it has gone, so its pods get two "
                f"minutes, and may find no room. Run `{command} --capacity-rebalance`.",
            }


def _other_kind(node: Node) -> str:
    """Nodes that something else drains, and that no group holds."""
    kind = COMPUTE_TYPES.get(node.labels.get("eks.amazonaws.com/compute-type", ""), "")
    return kind or ("of Karpenter" if "karpenter.sh/nodepool" in node.labels else "")


def coverage(clients: Clients, members: Members, nodes: Sequence[Node]) -> tuple[str, list[Caution]]:
    """A sentence that counts the nodes, and a warning for each group of the cluster that is not ours."""
    ours = {each.id for group in members.values() for each in group}
    rest = [node for node in nodes if node.instance_id not in ours]
    unknown = [node.instance_id for node in rest if not _other_kind(node) and node.instance_id.startswith("i-")]
    homes = {each.id: each.group for each in groups.instances(clients.aws, unknown)}
    kinds: Counter[str] = Counter()
    uncovered: dict[str, list[str]] = defaultdict(list)
    for node in rest:
        home = homes.get(node.instance_id)
        kinds[_other_kind(node) or ("in other groups" if home else "in no group")] += 1
        if home:
            uncovered[home].append(node.name)
    others = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    sentence = f"Our groups hold {len(nodes) - len(rest)} of the cluster's {len(nodes)} nodes."
    return sentence + (f" The others: {others}." if others else ""), list(_other_groups(clients, uncovered))


def _other_groups(clients: Clients, nodes: dict[str, list[str]]) -> Iterator[Caution]:
    installation = clients.installation
    found = list(groups.describe(clients.aws, list(nodes)))
    if installation.auto_scaling_groups:  # A group with no node yet shows only by its tag.
        found += groups.tagged(clients.aws, installation.wanted_tags)
    for name, group in sorted({group["AutoScalingGroupName"]: group for group in found}.items()):
        if why := why_not_ours(installation, group):
            which = f"its nodes ({_some(nodes[name])})" if name in nodes else "the nodes that it launches"
            yield {
                "name": f"uncovered {name}",
                "message": f"Group {name} is not ours, so we do not drain {which}. {why}",
            }


def of_autoscaler(clients: Clients) -> Iterator[Caution]:
    if not clients.installation.required_daemon_sets:
        return
    flag = f"--status-taint={UNHEALTHY['key']}"
    pods = [pod for labels in AUTOSCALER_PODS for pod in clients.cluster.each(path("pods"), labelSelector=labels)]
    if any(UNHEALTHY["key"] not in str(pod["spec"]["containers"]) for pod in pods):
        yield {
            "name": "cluster-autoscaler",
            "message": f"cluster-autoscaler may take a node with the taint {UNHEALTHY['key']} as its model of new "
            f"nodes, and then stop scaling up. Start it with {flag}.",
        }
