"""One invocation's work on one lifecycle action: prove it open, drain the node, let the instance go."""

from threading import Event

from . import groups
from . import node as nodes
from .aws import AWS_ERRORS
from .cluster import ClusterError, ClusterGone, Json
from .drain import Drain, Unmarked
from .node import NodeGone
from .notices import Notices
from .report import log, metrics
from .results import Outcome, result
from .runtime import Runtime
from .verdicts import State

HEARTBEAT_SECONDS = 30


def work(runtime: Runtime, hook: groups.Hook, started: float, stop_at: float) -> Json:
    clock, cluster, wake = runtime.clock, runtime.cluster, Event()
    terms = runtime.terms(started, started + runtime.installation.drain_timeout)
    notices = Notices(cluster, started)
    machine = groups.machine(runtime.aws, hook.instance_id)
    outcome = Outcome.INSTANCE_GONE if machine.gone else None
    drain, searches, beat = None, 0, clock.now()
    while outcome is None:
        wake.clear()
        now, pause = clock.now(), 1.0
        try:
            if now - beat >= HEARTBEAT_SECONDS:
                beat = now
                if not hook.heartbeat():
                    outcome = Outcome.NO_ACTION
                    break
            if drain is None:
                searches += 1
                if node := nodes.find(cluster, hook.instance_id, [machine.dns_name]):
                    node = nodes.mark(cluster, node, runtime.installation.name, "termination", started, now)
                    drain = Drain(cluster, node, terms, clock.now(), wake)
                    notices.post(node, "DrainStarted", "Draining before termination.", now)
                elif searches > 1:
                    outcome = Outcome.NODE_NOT_FOUND
            if drain:
                progress = drain.step(clock.now())
                for each in drain.verdicts.values():
                    if each.state is State.BLOCKED:
                        notices.post(each.pod, "DrainBlocked", each.message, now, warning=True)
                if progress.done:
                    outcome = Outcome.NODE_UNREACHABLE if progress.unreachable else Outcome.DRAINED
                elif drain.settled_at > now:
                    pause = drain.settled_at - clock.now()
        except (NodeGone, Unmarked):
            if drain:
                drain.close()
            drain, searches = None, 0
        except ClusterGone:
            outcome = Outcome.CLUSTER_GONE
        except (ClusterError, *AWS_ERRORS) as error:
            log.warning("Holding the instance", error=str(error))
        if outcome is None and now >= terms.deadline:
            outcome = Outcome.TIMED_OUT
        elif outcome is None and now >= stop_at:
            outcome = Outcome.IN_PROGRESS
        elif outcome is None:
            clock.wait(pause, wake)
    released = outcome not in (Outcome.IN_PROGRESS, Outcome.NO_ACTION) and hook.complete("CONTINUE")
    if drain:
        drain.close()
        notices.post(drain.node, "DrainFinished", str(outcome), clock.now())
    notices.close()
    metrics(runtime.installation.name, DrainSeconds=clock.now() - started, TimedOut=outcome is Outcome.TIMED_OUT)
    pods = [each.to_json() for each in drain.verdicts.values()] if drain else []
    name = drain.node.name if drain else None
    return result(outcome, "", hook.instance_id, name, terms.deadline, "CONTINUE" if released else None, pods)
