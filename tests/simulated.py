"""Rollouts in the simulation, set up by hand. Its judge watches each of them, whatever the test itself asserts."""

from node_drainer.kube.cluster import ClusterError
from node_drainer_dev.simulation.fleet import HELD
from node_drainer_dev.simulation.scenario import NEW_IMAGE, App, GroupPlan, ReplacementMethod, Scenario
from node_drainer_dev.simulation.timeline import START
from node_drainer_dev.simulation.world import SimWorld

HOUR = 3600
GROUP = "group-0"


def rollout(*apps, nodes=5, method=ReplacementMethod.TERMINATIONS, batch=1, pause=0, groups=None, **scenario):
    """Nobody comes, unless the test says so. By default there is one fragile application, with a pod on each node."""
    groups = groups or [GroupPlan(GROUP, nodes, method, batch=batch, pause_seconds=pause)]
    apps = list(apps) or [App("web", nodes, is_fragile=True)]
    return SimWorld(Scenario(groups, apps, **{"person_comes_after": None} | scenario), is_traced=True)


def at(world, seconds):
    """Run until that long after the start."""
    return _checked(world.run(seconds))


def after(world, seconds):
    return at(world, age(world) + seconds)


def to_the_end(world):
    return _checked(world.run())


def until(world, condition, within=3 * HOUR):
    end = age(world) + within
    while not condition():
        assert age(world) < end, "\n".join(world.timeline.trace[-60:])
        after(world, 1)
    return world


def _checked(world):
    assert world.judge.outcome.violations == [], "\n".join(world.timeline.trace[-60:])
    return world


def age(world):
    return world.timeline.time - START


def told(world, kind="Rollout Stopped"):
    return [each.message for each in world.judge.outcome.events if each.kind == kind]


def paused(world, group=GROUP):
    return world.line(group).status.paused


def drained(world):
    """The instances that have evicted a pod."""
    return world.judge.outcome.drained


def evictions(world):
    return dict(world.judge.outcome.evictions)


def held(world):
    return [each for each in world.fleet.instances.values() if each.state == HELD]


def ready(world, name="web"):
    return world.cluster.workloads[name].ready


def images_under(world, name="web"):
    return {each.machine.image for each in world.cluster.workloads[name].live if each.machine}


def new_nodes(world):
    return [each for each in world.cluster.machines.values() if each.image == NEW_IMAGE]


def group(world):
    return world.fleet.groups[GROUP]


def refresh_status(world):
    return group(world).refreshes[0].status


def reports(world):
    return list(world.outside.memory.memory_history.items.values())


def fail(world, call, times=10**9, when=lambda: True):
    """Have that call of the reconciler fail. Returns the failures so far."""
    real, failures = getattr(world.outside, call), []

    def attempt(*arguments):
        if len(failures) < times and when():
            failures.append(age(world))
            world.outside.network.last_fault = world.timeline.time
            raise ClusterError("injected", 500)
        return real(*arguments)

    setattr(world.outside, call, attempt)
    return failures


def fewest_ready(world, name="web"):
    """A list whose only item is kept at the lowest number of ready pods from now on."""
    workload = world.cluster.workloads[name]
    fewest = [workload.ready]
    workload.listeners["test"] = lambda: fewest.__setitem__(0, min(fewest[0], workload.ready))
    return fewest
