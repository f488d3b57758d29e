"""A pod's status at each stage of its life, in a kubelet's words. Each is a merge patch, and `now` a timestamp."""

from .kube import Json

FIRST_BACK_OFF_SECONDS = 10
LONGEST_BACK_OFF_SECONDS = 300


def creating(pod: Json, now: str) -> Json:
    initializing = "initContainers" in pod["spec"]
    state = {"waiting": {"reason": "PodInitializing" if initializing else "ContainerCreating"}}
    unready = [each["name"] for each in pod["spec"]["containers"]]
    return {
        "startTime": now,
        "conditions": _conditions(pod, now, unready, initialized=not initializing),
        "initContainerStatuses": [_container(each, state) for each in pod["spec"].get("initContainers", ())],
        "containerStatuses": [_container(each, state) for each in pod["spec"]["containers"]],
    }


def running(pod: Json, now: str, ready: bool, restarts: int = 0, last_run: tuple[str, str] | None = None) -> Json:
    state = {"running": {"startedAt": now}}
    containers = [_container(each, state, ready) for each in pod["spec"]["containers"]]
    containers[0]["restartCount"] = restarts
    if restarts:
        began, ended = last_run or (now, now)
        containers[0]["lastState"] = {"terminated": {"exitCode": 1, "startedAt": began, "finishedAt": ended}}
    return _started(pod, now, containers)


def crashed(pod: Json, now: str, restarts: int, started: str = "", ended: str = "") -> Json:
    """Its first container has exited with an error, and the pod has been unready since `now`. Any others run on."""
    first, *others = pod["spec"]["containers"]
    run = {"startedAt": started or ended or now, "finishedAt": ended or now}
    exited = {"terminated": {"exitCode": 1, "reason": "Error"} | run}
    if pod["spec"].get("restartPolicy") == "Never":
        containers = [_container(each, exited) for each in (first, *others)]
        return _started(pod, now, containers) | {"phase": "Failed"}
    metadata = pod["metadata"]
    minutes, seconds = divmod(back_off(restarts), 60)
    pause = f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
    which = f"container={first['name']} pod={metadata['name']}_{metadata['namespace']}({metadata['uid']})"
    waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off {pause} restarting failed {which}"}}
    failing = _container(first, waiting) | {"lastState": exited, "restartCount": restarts}
    healthy = [_container(each, {"running": {"startedAt": now}}, ready=True) for each in others]
    return _started(pod, now, [failing, *healthy])


def back_off(restarts: int) -> int:
    """Seconds until the next restart."""
    return min(FIRST_BACK_OFF_SECONDS << (restarts - 1), LONGEST_BACK_OFF_SECONDS)


def _started(pod: Json, now: str, containers: list[Json]) -> Json:
    unready = [each["name"] for each in containers if not each["ready"]]
    return {
        "phase": "Running",
        "conditions": _conditions(pod, now, unready),
        "initContainerStatuses": [_initialized(each, now) for each in pod["spec"].get("initContainers", ())],
        "containerStatuses": containers,
    }


def _initialized(container: Json, now: str) -> Json:
    is_sidecar = container.get("restartPolicy") == "Always"
    completed = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}
    return _container(container, {"running": {"startedAt": now}} if is_sidecar else completed, ready=True)


def _container(container: Json, state: Json, ready: bool = False) -> Json:
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "ready": ready,
        "started": "running" in state,
        "restartCount": 0,
    }


def _conditions(pod: Json, now: str, unready: list[str], initialized: bool = True) -> list[Json]:
    """Ready comes first, so that a test can read it by position."""
    readiness = {"status": str(not unready), "lastTransitionTime": now}
    if unready:
        readiness["reason"] = "ContainersNotReady"
        readiness["message"] = f"containers with unready status: [{' '.join(unready)}]"
    return [
        {"type": "Ready"} | readiness,
        {"type": "ContainersReady"} | readiness,
        {"type": "Initialized", "status": str(initialized), "lastTransitionTime": now},
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": pod["metadata"]["creationTimestamp"]},
    ]
