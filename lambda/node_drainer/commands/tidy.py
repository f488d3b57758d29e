"""Taking off the marks that nothing will look after, once the stack has been changed or is being deleted."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from ..aws import groups, refreshes
from ..aws.clients import AWS_ERRORS
from ..kube import nodes
from ..kube.cluster import CONCURRENCY
from ..launch.fitness import STARTUP
from ..model.node import Node
from ..model.refresh import PROCESS
from ..model.result import Outcome, Result, result
from ..outside.clients import Clients
from ..rollouts import marks
from ..rollouts.store import Store
from ..sweep import launches
from .events import Tidy


def tidy(clients: Clients, command: Tidy) -> Result:
    cluster, settings = clients.cluster, clients.installation
    stopped = command.uninstalling or not settings.enabled
    if settings.launch_gate and not stopped:
        return result(Outcome.NO_ACTION, "Every mark is still looked after.")
    store = Store(clients.table)
    lines = list(store.lines.all(lambda _: None)) if stopped else []
    # This comes first, since a cluster that cannot be reached must not leave a refresh suspended.
    suspended = [line.group for line in lines if line.suspended_for]
    if stuck := [group for group in suspended if not _resume(clients, group)]:
        commands = " and ".join(f"`{refreshes.resume_by_hand(group)}`" for group in stuck)
        return result(Outcome.STOPPED, f"We suspended a refresh, and cannot resume it. Run {commands}, and try again.")
    ours = {each.id for group in clients.groups.members().values() for each in group}

    def clean(node: Node) -> None:
        with suppress(nodes.NodeGone):
            # While the stack stays, a person can still undo a manual drain.
            if node.mark and node.mark["installation"] == settings.name and command.uninstalling:
                node = nodes.unmark(cluster, node)
            if node.instance_id in ours:
                node = nodes.remove_taint(cluster, node, STARTUP)
                node = nodes.update(cluster, node, partial(launches.change, since=None, taint=False))
                if stopped:
                    nodes.update(cluster, node, partial(marks.patch, marks=marks.Marks()))

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        list(pool.map(clean, nodes.scan(cluster)))
    for rollout in list(store.reports.all(lambda _: None)) if stopped else ():
        store.reports.delete(rollout.group, rollout)
    for line in lines:
        store.lines.delete(line.group, line)
    for group in suspended:  # A pass may have suspended it again while its line was still there.
        _resume(clients, group)
    return result(Outcome.UNCORDONED, "The marks that nothing looks after are off.")


def _resume(clients: Clients, group: str) -> bool:
    """Whether the group's refresh can go on. The right to resume it goes with the group's tag."""
    with suppress(*AWS_ERRORS):
        refreshes.resume(clients.aws, group)
        return True
    with suppress(*AWS_ERRORS):
        return not any(PROCESS in groups.suspended(each) for each in groups.describe(clients.aws, [group]))
    return False
