"""Whether the set-up works, seen from inside the function. Every failure names its remedy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import ceil
from typing import TypedDict

from ... import group_settings
from ...action.kinds import new_record
from ...aws import alarms, ec2, groups
from ...aws.clients import AWS_ERRORS, is_denial
from ...aws.coverage import tags_of
from ...aws.groups import Members
from ...groups import hooks
from ...kube import nodes
from ...kube.cluster import ClusterError, ClusterGone, path
from ...launch import fitness
from ...model.node import Node, tolerates
from ...outside.clients import FAILURES, Clients
from ...sweep.launches import required_once
from ...sweep.periodic import SweepState, rotating_sample
from .. import targets
from ..events import Check
from . import audit, probes
from .access import NO_FENCE, Finding, access, finding

# Hooks take a call for each group, so a sweep checks a share, and all are seen in the alarm's period.
SWEEPS_PER_ROUND = 5
_NO_NODE = "If they have had time to join, their group serves another cluster or their kubelets have failed."


class Checked(TypedDict):
    ok: bool
    checks: list[Finding]
    # What is worth a look, and does not fail the check.
    warnings: list[audit.Caution]


def check(clients: Clients, command: Check) -> Checked:
    findings = access(clients, thorough=True)
    warnings = [audit.caution("fence", each["message"]) for each in findings if each["message"].startswith(NO_FENCE)]
    if not command.access_only:
        findings += _the_rest(clients, warnings, reachable=_all_ok(findings))
    return {"ok": _all_ok(findings), "checks": findings, "warnings": warnings}


def _all_ok(findings: Iterable[Finding]) -> bool:
    return all(each["ok"] for each in findings)


def _the_rest(clients: Clients, warnings: list[audit.Caution], reachable: bool) -> list[Finding]:
    installation = clients.installation
    try:
        described = clients.groups.describe()
        members = groups.members_of(clients.aws, described.values())
    except AWS_ERRORS as error:
        fix = probes.DENIED if is_denial(error) else probes.ROUTE
        return [finding("groups", f"Cannot describe the groups: {error}. {fix}")]
    findings = [
        finding(f"aws {service}", problem, "It answers, and allows each call.")
        for service, problem in probes.problems(clients, list(members)).items()
    ]
    findings += [_group(clients, members, name) for name in installation.auto_scaling_groups or members]
    findings += [_settings_of(clients, name, tags_of(group)) for name, group in described.items()]
    findings += [*_any_group(clients, members), *_alarms(clients)]
    if lost := audit.why_alarms_are_lost(clients):
        findings.append(finding("alarm topic", lost))
    warnings += [
        *audit.of_alarms(clients),
        *audit.of_concurrency(clients),
        *audit.of_set_up(clients, described),
        *audit.of_spot(clients, described),
        *audit.of_choices(clients, described),
    ]
    if not reachable:
        return findings
    try:
        every_node = list(nodes.scan(clients.cluster))
    except (ClusterError, ClusterGone) as error:
        return [*findings, finding("nodes", f"Cannot list the nodes: {error}. Run the check again.")]
    findings += _our_nodes(clients, members, every_node)
    findings += _daemon_sets(partial(fitness.required, clients.cluster, installation.required_daemon_sets))
    try:
        covered, uncovered = audit.coverage(clients, members, every_node)
        findings.append(finding("coverage", "", covered))
        warnings += [*uncovered, *audit.of_autoscaler(clients), *audit.of_handler(clients)]
    except FAILURES as error:
        warnings.append(audit.caution("coverage", f"Cannot tell which nodes are covered: {error}"))
    return findings


class QuickCheck:
    """The sweep's check, in a handful of calls however large the cluster."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        # The name of a node that was last seen to belong to one of our instances.
        self._known_node = ""

    def run(self, sweep: SweepState) -> None:
        clients = self._clients
        findings = access(clients)
        if _all_ok(findings):
            findings.append(finding("nodes", self._why_no_node(sweep.members)))
            findings += _daemon_sets(partial(required_once, clients, sweep))
        findings += [_group(clients, sweep.members, name) for name in self._groups_due(sweep.members)]
        findings += [*_any_group(clients, sweep.members), *_alarms(clients)]
        sweep.problems += [each["message"] for each in findings if not each["ok"]]

    def _groups_due(self, members: Members) -> list[str]:
        """Found groups have a periodic task of their own."""
        names = self._clients.installation.auto_scaling_groups
        due = rotating_sample(names, self._clients.clock.now(), max(3, ceil(len(names) / SWEEPS_PER_ROUND)))
        return [name for name in names if name in due or name not in members]

    def _why_no_node(self, members: Members) -> str:
        """If no instance matches a node, every drain would end as node-not-found."""
        instances = groups.in_service(members)
        if not instances:
            return ""
        cluster, ours = self._clients.cluster, set(instances)
        try:
            node = nodes.get(cluster, self._known_node) if self._known_node else None
            if node is None or node.instance_id not in ours:
                node = nodes.by_name(cluster, ec2.machine(self._clients.aws, instances[0]))
            node = node or next((each for each in nodes.scan(cluster) if each.instance_id in ours), None)
        except (ClusterError, ClusterGone) as error:
            return f"Cannot list the nodes: {error}"
        self._known_node = node.name if node else ""
        return "" if node else f"No instance in service matches a node of {cluster.name}. {_NO_NODE}"


def _group(clients: Clients, members: Members, name: str) -> Finding:
    return finding(f"group {name}", _group_problem(clients, members, name), f"Group {name} has our hook.")


def _settings_of(clients: Clients, name: str, tags: Mapping[str, str]) -> Finding:
    problems = group_settings.of_tags(clients.installation, tags).problems
    effective = group_settings.in_words(group_settings.effective(clients.installation, tags))
    return finding(f"settings {name}", f"{' '.join(problems)} {effective}" if problems else "", effective)


def _alarms(clients: Clients) -> list[Finding]:
    names = clients.installation.alarm_names
    try:
        states = alarms.states(clients.aws, names, clients.installation.has_composite_alarm) if names else {}
    except AWS_ERRORS as error:
        fix = probes.DENIED if is_denial(error) else probes.ROUTE
        return [finding("pause_on_alarms", f"Cannot read the alarms, so no node gets its turn: {error}. {fix}")]
    missing = (
        "There is no alarm {}, so no node gets its turn. "
        "Correct pause_on_alarms, or write composite:{} for a composite alarm."
    )
    return [
        finding(
            f"alarm {name}",
            "" if name in states else missing.format(name, name),
            f"It is in the state {states.get(name)}.",
        )
        for name in names
    ]


def _any_group(clients: Clients, members: Members) -> list[Finding]:
    has_some = members or clients.installation.auto_scaling_groups
    return [] if has_some else [finding("groups", targets.none_found(clients))]


def _group_problem(clients: Clients, members: Members, name: str) -> str:
    installation = clients.installation
    if name not in members:
        return targets.no_such_group(name)
    try:
        present = groups.hooks_on(clients.aws, name)
    except AWS_ERRORS as error:
        return f"Cannot list the hooks of group {name}: {error}"
    wanted = [each["LifecycleHookName"] for each in hooks.wanted(installation, installation.name)]
    missing = [each for each in wanted if each not in present]
    if not missing:
        return ""
    fix = "Deploy with enabled=false, then with enabled=true." if installation.enabled else "Deploy with enabled=true."
    if installation.hook_keeper:
        fix = "A new group gets it within a minute. If this stays, read the log of the hook keeper."
    return f"Group {name} lacks hook {missing[0]}, so we hear nothing of its instances. {fix}"


def _daemon_sets(read: Callable[[], list[fitness.DaemonSet]]) -> list[Finding]:
    try:
        required = read()
    except (ClusterError, ClusterGone) as error:
        return [finding("daemon sets", f"Cannot read the DaemonSets: {error}. Run the check again.")]
    return [
        finding(f"daemon set {each.name}", _daemon_set_problem(each), "It tolerates our taints.") for each in required
    ]


def _daemon_set_problem(daemon_set: fitness.DaemonSet) -> str:
    name = daemon_set.name
    if daemon_set.template is None:
        return f"There is no DaemonSet {name}, so every new node is rejected. Correct required_daemon_sets."
    tolerations = daemon_set.template["spec"].get("tolerations", ())
    keys = [taint["key"] for taint in (fitness.STARTUP, fitness.UNHEALTHY) if not tolerates(tolerations, taint)]
    return f"DaemonSet {name} cannot start on a node that needs it. Let it tolerate {', '.join(keys)}." if keys else ""


def _our_nodes(clients: Clients, members: Members, every_node: Sequence[Node]) -> list[Finding]:
    joined = nodes.by_instance(every_node)
    instances = groups.in_service(members)
    missing = [each for each in instances if each not in joined]
    serving = {name: groups.in_service({name: group}) for name, group in members.items()}
    strangers = [
        f"Group {name} has no node at all. " for name, ids in serving.items() if ids and joined.keys().isdisjoint(ids)
    ]
    problem = f"{len(missing)} of {len(instances)} instances match no node: {', '.join(missing[:10])}. "
    problem += "".join(strangers[:10]) + _NO_NODE
    matched = finding("nodes", problem if missing else "", f"All {len(instances)} instances in service match a node.")
    sample = [joined[each] for each in instances if each in joined][:1]
    return [matched, *(_marking(clients, node) for node in sample)]


def _marking(clients: Clients, node: Node) -> Finding:
    """A dry run goes through admission like the real write, and changes nothing."""
    now = clients.clock.now()
    record = new_record(clients.installation, "termination", "", node.instance_id, now, now)
    patch = nodes.marking(node, nodes.mark_for(node, record, clients.installation.name, now))
    try:
        clients.cluster.request("PATCH", path("nodes", name=node.name), patch, dryRun="All")
    except (ClusterError, ClusterGone) as error:
        remedy = "Mend what refuses it, or exempt the function's role. Until then, drains start only at half time."
        return finding("marking", f"Node {node.name} could not be tainted and cordoned: {error}. {remedy}")
    return finding("marking", "", "Nodes can be tainted and cordoned.")
