"""What must be true once a run is over, whatever the fault."""

from enum import StrEnum

from node_drainer_sandbox.scenarios.observer import ROUNDING_SECONDS

from .process import SWEEP


class Promise(StrEnum):
    BUDGETS = "no budget is broken"
    AVAILABLE = "keep_available holds, or the result says that it did not"
    OTHER_NODES = "no other node is touched"
    NOT_EARLY = "no instance goes unfinished before its deadline"
    ON_TIME = "the instance goes within a minute of its deadline"
    WORK = "it ends as it would with no fault"
    HISTORY = "the history has one entry, with the true outcome"
    TOLD = "an event tells of the end"
    TRUTH = "events agree, and tell the true outcome"
    NO_CRASH = "the function does not crash"
    ENDS = "it ends, and leaves nothing open"


# What cannot be kept while one kind of request always fails. All else must hold, and so must ENDS once it is mended.
IMPOSSIBLE = {
    "autoscaling complete_lifecycle_action": {Promise.ON_TIME},
    "dynamodb put_item": {Promise.HISTORY},
    # Only this call finds an action whose event was lost.
    "autoscaling describe_auto_scaling_groups": {Promise.ON_TIME, Promise.WORK},
    "events put_events": {Promise.TOLD},
    # Without these, the function cannot see or do its work. It must wait for the deadline, and say so.
    "eks describe_cluster": {Promise.WORK},
    "get nodes": {Promise.WORK},
    "list nodes": {Promise.WORK},
    "patch nodes": {Promise.WORK},
    "list pods": {Promise.WORK},
    "post pods/eviction": {Promise.WORK},
    "get daemonsets": {Promise.WORK},
}
# No hook stands behind a Spot notice or a command, so no sweep can find one that was never stored.
UNHEARD = {Promise.WORK, Promise.HISTORY, Promise.TOLD}


def broken(stage, run, observer, events):
    """Each promise that was broken, with the evidence."""
    world = stage.world
    history = world.history()
    found = [(Promise.NO_CRASH, each) for each in stage.crashes]
    found += [(Promise.BUDGETS, each) for each in observer.broken_budgets()]
    found += [(Promise.OTHER_NODES, each) for each in observer.trespasses()]
    if not any("keep_available" in each["detail"]["message"] for each in events):
        found += [(Promise.AVAILABLE, each) for each in observer.outages()]
    if not is_over(stage, run):
        found.append((Promise.ENDS, f"open records: {world.records()}, tidy: {run.is_tidy()}"))
    if not run.is_on_record():
        found.append((Promise.HISTORY, "the rollout's report is missing, or lacks its trouble"))
    for subject in run.subjects:
        entries = [each for each in history if each.instance_id == subject.instance.id]
        details = [each["detail"] for each in events if each["detail"]["instance_id"] == subject.instance.id]
        found += _release(stage, subject)
        found += _reports(stage, subject, entries, details)
    return found


def is_over(stage, run):
    held = any(each.action and each.action.ended is None for each in run.subjects)
    return not held and not stage.world.records() and run.is_tidy()


def _release(stage, subject):
    action = subject.action
    if action is None:
        return
    if action.ended_by != "call":
        yield Promise.ENDS, f"the action ended by {action.ended_by}"
        return
    late = action.ended - subject.deadline
    # The time of a node that has waited in line starts with its turn.
    waited = [
        each.turn_at - each.started
        for each in stage.world.history()
        if each.turn_at and each.instance_id == subject.instance.id
    ]
    late -= sum(waited)
    if subject.instance.killed and late < -ROUNDING_SECONDS:
        yield Promise.NOT_EARLY, f"{-late:.0f} s early, with {subject.instance.killed}"
    # A sweep that is killed adds a minute to whatever it would have done.
    lost_sweeps = sum(each.dead and each.event == SWEEP for each in stage.processes)
    if late > 60 * (1 + lost_sweeps) + ROUNDING_SECONDS:
        yield Promise.ON_TIME, f"{late:.0f} s late"


def _reports(stage, subject, entries, details):
    truths = _true_outcomes(stage, subject)
    recorded = [each.outcome for each in entries]
    told = {each["outcome"] for each in details}
    if subject.outcome not in truths:
        yield Promise.WORK, f"it was {' or '.join(truths)}"
    elif recorded and recorded[0] in truths and recorded[0] != subject.outcome:
        yield Promise.WORK, f"it was {recorded[0]}: {entries[0].message}"
    if len(recorded) != 1 or recorded[0] not in truths:
        yield Promise.HISTORY, f"it has {[(each.outcome, each.message) for each in entries]}, and was {truths}"
    # An admission is not announced.
    if not told and subject.outcome != "admitted":
        yield Promise.TOLD, "there was none"
    if len(told) > 1 or not told <= set(truths):
        yield Promise.TRUTH, f"they say {[(each['outcome'], each['message']) for each in details]}, and it was {truths}"


def _true_outcomes(stage, subject):
    """What may honestly be said, going by what the cluster and the group saw."""
    ended = subject.action.ended if subject.action else None
    ran_out = (ended or stage.now()) >= subject.deadline - ROUNDING_SECONDS
    if subject.outcome == "admitted":
        if subject.action.result != "CONTINUE":
            return ["wrongly rejected"]
        return ["admitted", "unverified"] if ran_out else ["admitted"]
    left = subject.instance.killed if subject.action else stage.world.pods(subject.instance)
    # Where the instance lives on and the node could not be cordoned, pods may land on it after the drain.
    if left and not subject.action and not stage.world.node_of(subject.instance)["spec"].get("unschedulable"):
        return ["drained", "timed-out"]
    if left:
        return ["timed-out"]
    # A function that could not look must not take the node for empty.
    return ["drained", "timed-out"] if ran_out else ["drained"]
