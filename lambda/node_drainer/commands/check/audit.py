"""The warnings of `check`: what lies outside our set-up, and still decides whether pods die cleanly."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypedDict

from ...aws import ec2, groups
from ...aws.clients import AWS_ERRORS
from ...aws.coverage import Described, is_like, managed_node_group, tags_of, why_not_ours
from ...aws.groups import Members
from ...aws.partition import TableError
from ...kube.cluster import path
from ...launch.fitness import UNHEALTHY
from ...model.node import Node
from ...model.refresh import PROCESS
from ...model.wire import Json, some_of
from ...outside.clients import Clients
from ...rollouts.store import Store

EXAMPLES = 10
LEAST_CONCURRENCY = 100
COMPUTE_TYPES = {"fargate": "on Fargate", "auto": "of Auto Mode", "hybrid": "hybrid"}
# As its Helm chart and its sample manifests label it.
AUTOSCALER_PODS = ("app.kubernetes.io/name in (aws-cluster-autoscaler,cluster-autoscaler)", "app=cluster-autoscaler")

HANDLER = "aws-node-termination-handler"
_TAKES_OVER = "It drains nodes that are in line or paused, and may complete our hook. See docs/guides/move.md."


class Caution(TypedDict):
    name: str
    message: str


def caution(name: str, message: str) -> Caution:
    return {"name": name, "message": message}


def of_alarms(clients: Clients) -> Iterator[Caution]:
    topic = clients.installation.alarm_topic_arn or clients.installation.own_topic_arn
    try:
        subscriptions = list(clients.aws.each("sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic))
    except AWS_ERRORS as error:
        yield caution("alarms", f"Cannot tell whether anyone hears the alarms of {topic}: {error}")
        return
    if not any(each["SubscriptionArn"].startswith("arn:") for each in subscriptions):
        confirm = "Confirm the subscription, with the link that AWS has sent."
        remedy = confirm if subscriptions else "Set alarm_email, or subscribe to it."
        yield caution("alarms", f"Nobody hears the alarms, which go to {topic}. {remedy}")


def why_alarms_are_lost(clients: Clients) -> str:
    topic = clients.installation.alarm_topic_arn
    with suppress(*AWS_ERRORS):  # A topic of another account may not tell us.
        attributes = clients.aws.call("sns", "get_topic_attributes", TopicArn=topic)["Attributes"] if topic else {}
        if attributes.get("KmsMasterKeyId", "").endswith("alias/aws/sns"):
            return (
                f"No alarm can reach {topic}, since CloudWatch may not use its key alias/aws/sns. Give the topic a key "
                "of your own that CloudWatch may use, or no key."
            )
    return ""


def of_concurrency(clients: Clients) -> Iterator[Caution]:
    with suppress(*AWS_ERRORS):  # It is only advice.
        limit = clients.aws.call("lambda", "get_account_settings")["AccountLimit"]["UnreservedConcurrentExecutions"]
        if limit < LEAST_CONCURRENCY:
            yield caution(
                "concurrency",
                f"Lambda runs only {limit} invocations at once in this account, and each drain takes one. Others "
                f"would queue while their time runs. Ask Service Quotas for {LEAST_CONCURRENCY} or more.",
            )


def of_set_up(clients: Clients, described: Described) -> Iterator[Caution]:
    by_us = set()
    with suppress(TableError):  # Another finding says so.
        by_us = {line.group for line in Store(clients.table).lines.all(lambda _: None) if line.suspended_for}
    for name, group in described.items():
        # cluster-autoscaler's own advice is to suspend AZRebalance.
        if suspended := sorted(groups.suspended(group) - {"AZRebalance", PROCESS if name in by_us else ""}):
            message = f"Group {name} has suspended {', '.join(suspended)}, so it may not replace its instances."
            yield caution(f"suspended {name}", f"{message} `aws autoscaling resume-processes` undoes that.")
        if groups.has_load_balancers(group):
            yield caution(
                f"load balancers {name}",
                f"Group {name} has load balancers attached. AWS takes an instance out of them before our "
                "hook fires, so a node in line gets no traffic from them, and a pause cannot keep it in. "
                "Have a controller in the cluster register the targets instead.",
            )


def of_choices(clients: Clients, described: Described) -> Iterator[Caution]:
    aws, settings = clients.aws, clients.installation
    with suppress(*AWS_ERRORS):  # Another finding says so.
        tagged = list(groups.tagged(aws, settings.wanted_tags)) if settings.skip_groups else []
        for pattern in settings.skip_groups:
            if not any(is_like(each["AutoScalingGroupName"], pattern) for each in tagged):
                message = f"{pattern} matches none of the groups that have our tags. Correct it, or remove it."
                yield caution("skip_groups", message)
        for name, group in described.items():
            for hook in groups.other_hooks(aws, name, settings.hook):
                if hook.startswith("node-drainer-"):
                    message = f"Another installation drains group {name} too, with hook {hook}. An instance goes only"
                    yield caution(f"two drainers {name}", f"{message} when both let it. Remove one.")
                elif not managed_node_group(group):
                    message = f"Group {name} has the termination hook {hook} too. If something drains the node for it,"
                    yield caution(f"other hook {name}", f"{message} a line or a pause keeps no pod there.")
    for name, group in described.items():
        if f"{HANDLER}/managed" in tags_of(group):
            yield caution(f"handler {name}", f"Group {name} has the tag of {HANDLER}. {_TAKES_OVER}")


def of_handler(clients: Clients) -> Iterator[Caution]:
    pods = clients.cluster.each(path("pods"), labelSelector=f"app.kubernetes.io/name={HANDLER}", limit=1)
    for pod in islice(pods, 1):
        yield caution("handler", f"{HANDLER} runs in namespace {pod['metadata']['namespace']}. {_TAKES_OVER}")


def of_spot(clients: Clients, described: Described) -> Iterator[Caution]:
    for name, group in described.items():
        if not group.get("CapacityRebalance") and _is_spot(clients, group):
            command = f"aws autoscaling update-auto-scaling-group --auto-scaling-group-name {shlex.quote(name)}"
            yield caution(
                f"spot {name}",
                f"Group {name} replaces a Spot instance only once it has gone, so its pods get two "
                f"minutes, and may find no room. Run `{command} --capacity-rebalance`.",
            )


def _is_spot(clients: Clients, group: Json) -> bool:
    if distribution := group.get("MixedInstancesPolicy", {}).get("InstancesDistribution"):
        return bool(distribution.get("OnDemandPercentageAboveBaseCapacity", 100) < 100)
    with suppress(*AWS_ERRORS):  # Another finding says so.
        template = ec2.template_of(clients.aws, group)
        return template is not None and template.spot
    return False


def _other_kind(node: Node) -> str:
    """Nodes that something else drains, and that no group holds."""
    kind = COMPUTE_TYPES.get(node.labels.get("eks.amazonaws.com/compute-type", ""), "")
    return kind or ("of Karpenter" if "karpenter.sh/nodepool" in node.labels else "")


def coverage(clients: Clients, members: Members, nodes: Sequence[Node]) -> tuple[str, list[Caution]]:
    """A sentence that counts the nodes, and a warning for each group of the cluster that is not ours."""
    ours = {each.id for group in members.values() for each in group}
    rest = [node for node in nodes if node.instance_id not in ours]
    unknown = [node.instance_id for node in rest if not _other_kind(node) and node.instance_id.startswith("i-")]
    group_of = {each.id: each.group for each in groups.instances(clients.aws, unknown)}
    kinds: Counter[str] = Counter()
    uncovered: dict[str, list[str]] = defaultdict(list)
    for node in rest:
        its_group = group_of.get(node.instance_id)
        kinds[_other_kind(node) or ("in other groups" if its_group else "in no group")] += 1
        if its_group:
            uncovered[its_group].append(node.name)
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
            its = some_of(sorted(nodes.get(name, ())), EXAMPLES)
            which = f"its nodes ({its})" if its else "the nodes that it launches"
            yield caution(f"uncovered {name}", f"Group {name} is not ours, so we do not drain {which}. {why}")


def of_autoscaler(clients: Clients) -> Iterator[Caution]:
    if not clients.installation.required_daemon_sets:
        return
    flag = f"--status-taint={UNHEALTHY['key']}"
    pods = [pod for labels in AUTOSCALER_PODS for pod in clients.cluster.each(path("pods"), labelSelector=labels)]
    if any(UNHEALTHY["key"] not in str(pod["spec"]["containers"]) for pod in pods):
        message = f"cluster-autoscaler may take a node with the taint {UNHEALTHY['key']} as its model of new nodes"
        yield caution("cluster-autoscaler", f"{message}, and then stop scaling up. Start it with {flag}.")
