"""A pod, cut down to what a drain needs to know."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from zlib import crc32

from .clock import from_text
from .demand import HOSTNAME
from .mark import TAINT
from .node import tolerates
from .wire import Json, plain

# The priority of system-cluster-critical. system-node-critical is above it.
CRITICAL_PRIORITY = 2_000_000_000
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
# On the template of a Deployment that we restarted, and so on its new pods.
RESTARTED = "node-drainer/restarted-for"
# On a pod that we are about to delete. The policy that fences that right asks for it.
OVERDUE = "node-drainer/overdue"
# On a pod, the time that its workload gets to come back.
RECOVERY_TIMEOUT = "node-drainer/recovery-timeout"
# Long enough to pull a large image.
START_SECONDS = 1800
# A pod that has restarted this often has had more than bad luck at its start.
CRASH_LOOP_RESTARTS = 3
# Where being ready proves little, a pod must stay so for this long. Most crashes at start-up come sooner.
STEADY_SECONDS = 15
# After this long without a crash, the kubelet too forgets a container's earlier ones.
HEALTHY_RUN_SECONDS = 600
ROOM_SECONDS = 300
# Other controllers that run one pod on each node say so with this annotation.
_AGENT = "cluster-autoscaler.kubernetes.io/daemonset-pod"
_PROXIES = ("istio-proxy", "linkerd-proxy")
_STARTING = ("ContainerCreating", "PodInitializing")
_LET_FINISH = {
    "karpenter.sh/do-not-disrupt": ("true",),
    "cluster-autoscaler.kubernetes.io/safe-to-evict": ("false", "on-completion"),
}


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str
    # Operators have kinds of their own with the same names, such as StatefulSet.
    built_in: bool = True


# A plan keeps every pod of the cluster, so replicas share what they have in common. A list has them side by side,
# which is why these caches can be small.
@lru_cache(maxsize=256)
def _shared_owner(kind: str, name: str, uid: str, built_in: bool) -> Owner:
    return Owner(plain(kind, 100), plain(name, 253), uid, built_in)


@lru_cache(maxsize=256)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {intern(key): intern(value) for key, value in labels}


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    node: str = ""
    owner: Owner | None = None
    phase: str = "Running"
    ready: bool = True
    grace: int = 30
    # When its grace period ends, once it is being deleted.
    deleted_at: float | None = None
    # The grace period that its deletion gave it.
    stop_seconds: int = 0
    finalizers: tuple[str, ...] = ()
    mirror: bool = False
    critical: bool = False
    # The annotation that asks to let it finish, if it is a pod that can.
    let_finish: str = ""
    # Its replacement can land on a marked node.
    sticky: bool = False
    # Its creator named its node.
    pinned: bool = False
    empty_dir: bool = False
    claims: tuple[str, ...] = ()
    restarted: str = ""
    generate_name: str = ""
    # Since when it has been Pending with no container running.
    idle_since: float | None = None
    # A container cannot start, or keeps crashing.
    failing: bool = False
    # The container that does its work runs.
    main_runs: bool = False
    unschedulable: bool = False
    # Why it is not ready, in the cluster's own words.
    trouble: str = ""
    # When `ready` last changed.
    since: float = 0
    # Of the container that has the most.
    restarts: int = 0
    # A container with no readiness probe is ready as soon as it has started.
    probed: bool = True
    created: float = 0
    # It is a server, and no job that ends.
    runs_forever: bool = True
    calls_itself_an_agent: bool = False
    # It is not meant to run elsewhere: it only keeps room free, or its template names the node.
    dispensable: bool = False
    # How long its probes let it take to start, and the shortest last run of a container that has crashed.
    start_allowance: int = 0
    last_run: float | None = None
    # When the latest run that has ended began.
    last_start: float = 0
    # When the latest of its running containers started.
    started: float = 0
    address: str = ""
    # The text of its annotation node-drainer/recovery-timeout.
    recovery_timeout: str | None = None
    # Its resourceVersion while it is not ready, so that its eviction fails if it has changed since.
    version: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def short_uid(self) -> str:
        """Enough of the UID to tell a node's pods apart, and small enough for an annotation."""
        return self.uid[:13]

    @property
    def families(self) -> list[str]:
        """What it would share with a replacement. Without a controller, that is its name or its labels."""
        if self.owner:
            return [self.owner.uid]
        by_labels = [f"{self.namespace}/{crc32(repr(sorted(self.labels.items())).encode())}"] if self.labels else []
        return [f"{self.namespace}/{self.generate_name or self.name}", *by_labels]

    @property
    def agent(self) -> bool:
        """It belongs to its node, as a DaemonSet's pod does."""
        return self.owner is not None and (self.owner.kind == "DaemonSet" or self.calls_itself_an_agent)

    @property
    def daemon_set(self) -> str:
        """The namespace and name of the DaemonSet that runs it, if one does."""
        return f"{self.namespace}/{self.owner.name}" if self.owner and self.owner.kind == "DaemonSet" else ""

    @property
    def is_replica(self) -> bool:
        return self.owner is not None and self.owner.kind in ("ReplicaSet", "StatefulSet")

    @property
    def can_return(self) -> bool:
        """Its replacement can land on the same node, marked or not."""
        return self.sticky or self.agent

    def may_finish(self, now: float) -> bool:
        return bool(self.let_finish) and self.is_working(now)

    def is_working(self, now: float) -> bool:
        """It runs, or is on its way."""
        never_started = self.idle_since is not None and now - self.idle_since > START_SECONDS
        return self.main_runs or not (self.failing or never_started)

    @property
    def serving(self) -> bool:
        return self.ready and self.deleted_at is None

    def is_steady(self, now: float) -> bool:
        return self.serving and now >= self.steady_at

    @property
    def steady_at(self) -> float:
        """One with no probe may be about to crash, and one that has restarted may be between two crashes."""
        if self.probed and not self.restarts:
            return 0
        outlived = min(2 * (self.last_run or 0), HEALTHY_RUN_SECONDS) if self.has_just_crashed else 0
        return self.since + max(STEADY_SECONDS, outlived)

    @property
    def seconds_to_start(self) -> float:
        """It is 0 if that is not known. A pod that turned ready long after its start had been unready in between."""
        seconds = self.since - self.created
        return seconds if self.ready and not self.restarts and seconds <= START_SECONDS else 0

    def is_stuck(self, now: float) -> bool:
        """It is unready, and not just starting. An autoscaler gets some time to make room for it."""
        waited = now - max(self.since, self.created)
        patience = ROOM_SECONDS if self.unschedulable else max(self.start_allowance, HEALTHY_RUN_SECONDS)
        return not self.ready and (self.failing or self.crashed_often or waited >= patience)

    @property
    def is_pulling(self) -> bool:
        """It has a node, and the kubelet is still fetching its images or volumes, with no error so far."""
        return bool(self.node) and self.idle_since is not None and not self.failing

    @property
    def has_just_crashed(self) -> bool:
        return self.restarts > 0 and (self.last_run or 0) < HEALTHY_RUN_SECONDS

    @property
    def crashed_often(self) -> bool:
        return self.restarts >= CRASH_LOOP_RESTARTS and self.has_just_crashed

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @classmethod
    def parse(cls, raw: Json) -> "Pod":
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        annotations, volumes = metadata.get("annotations", {}), spec.get("volumes", ())
        owner = controller_of(metadata)
        asks = [key for key, values in _LET_FINISH.items() if annotations.get(key) in values]
        ephemeral = [f"{metadata['name']}-{each['name']}" for each in volumes if "ephemeral" in each]
        pinned = _is_pinned(raw)
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        running = [each["name"] for each in containers if "running" in each.get("state", {})]
        idle = status.get("phase", "Pending") == "Pending" and not running
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        ready = conditions.get("Ready", {}).get("status") == "True"
        changed = conditions.get("Ready", {}).get("lastTransitionTime") or metadata["creationTimestamp"]
        built_in = owner is not None and "." not in owner["apiVersion"]
        return cls(
            namespace=intern(metadata["namespace"]),
            name=metadata["name"],
            uid=metadata["uid"],
            labels=_shared_labels(tuple(metadata.get("labels", {}).items())),
            node=intern(spec.get("nodeName", "")),
            owner=_shared_owner(owner["kind"], owner["name"], owner["uid"], built_in) if owner else None,
            phase=intern(status.get("phase", "Pending")),
            ready=ready,
            grace=spec.get("terminationGracePeriodSeconds", 30),
            deleted_at=from_text(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
            stop_seconds=metadata.get("deletionGracePeriodSeconds", 0),
            finalizers=tuple(metadata.get("finalizers", ())),
            mirror="kubernetes.io/config.mirror" in annotations,
            critical=spec.get("priority", 0) >= CRITICAL_PRIORITY,
            let_finish=asks[0] if asks and spec.get("restartPolicy") in ("Never", "OnFailure") else "",
            sticky=pinned or all(tolerates(spec.get("tolerations", ()), taint) for taint in (TAINT, CORDON)),
            pinned=pinned,
            empty_dir=any("emptyDir" in each for each in volumes),
            claims=(*claims_of(spec), *ephemeral),
            restarted=annotations.get(RESTARTED, ""),
            generate_name="" if owner else metadata.get("generateName", ""),
            idle_since=from_text(status.get("startTime") or metadata["creationTimestamp"]) if idle else None,
            failing=any(_is_failing(each, "deletionTimestamp" in metadata) for each in containers),
            main_runs=bool(running) and _main_container(spec) in running,
            unschedulable=conditions.get("PodScheduled", {}).get("status") == "False",
            trouble="" if ready else plain(_trouble(conditions, containers), 400),
            since=from_text(changed),
            restarts=max((each.get("restartCount", 0) for each in containers), default=0),
            probed=all("readinessProbe" in each for each in spec.get("containers", ())),
            created=from_text(metadata["creationTimestamp"]),
            runs_forever=spec.get("restartPolicy", "Always") == "Always",
            calls_itself_an_agent=annotations.get(_AGENT) == "true",
            dispensable=spec.get("priority", 0) < 0 or _names_its_node(spec, pinned, owner),
            address=status.get("podIP", ""),
            recovery_timeout=annotations.get(RECOVERY_TIMEOUT),
            version="" if ready else metadata["resourceVersion"],
            start_allowance=_start_allowance(spec),
            started=0 if ready else max(map(_started, containers), default=0),
            last_start=max((_last_start(each) for each in containers), default=0),
            last_run=min((_lasted(each) for each in containers if each.get("restartCount")), default=None),
        )


def controller_of(metadata: Json) -> Json | None:
    return next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)


def claims_of(spec: Json) -> tuple[str, ...]:
    volumes = spec.get("volumes", ())
    return tuple(each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each)


def _is_pinned(raw: Json) -> bool:
    """Its creator named the node, and so went past the scheduler and every taint."""
    managers = raw["metadata"].get("managedFields", ())
    return any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in managers)


def _is_failing(container: Json, stopping: bool) -> bool:
    """After each crash, the kubelet reports the exit before it reports the back-off."""
    state = container.get("state", {})
    crashed = bool(state.get("terminated", {}).get("exitCode")) and not stopping
    return crashed or state.get("waiting", {}).get("reason") not in (None, *_STARTING)


def _names_its_node(spec: Json, pinned: bool, owner: Json | None) -> bool:
    """An operator may name another node for the next pod. A Deployment or a StatefulSet names the same."""
    if owner is None or owner["apiVersion"] != "apps/v1":
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    rules = [[*term.get("matchExpressions", ()), *term.get("matchFields", ())] for term in terms]
    by_affinity = len(rules) == 1 and any(
        each["key"] in (HOSTNAME, "metadata.name") and each["operator"] == "In" and len(each["values"]) == 1
        for each in rules[0]
    )
    return pinned or by_affinity or HOSTNAME in spec.get("nodeSelector", ())


def _start_allowance(spec: Json) -> int:
    """Sidecars start one after another, and then the other containers start together."""
    return sum(map(_declared_start, spec.get("initContainers", ()))) + max(map(_declared_start, spec["containers"]))


def _declared_start(container: Json) -> int:
    """A liveness probe that must not kill a container while it starts says how long that may take, too."""

    def patience(name: str) -> int:
        probe = container.get(name, {})
        return int(
            probe.get("initialDelaySeconds", 0) + probe.get("failureThreshold", 0) * probe.get("periodSeconds", 0)
        )

    return patience("startupProbe") + max(patience("readinessProbe"), patience("livenessProbe"))


def _started(container: Json) -> float:
    started = container.get("state", {}).get("running", {}).get("startedAt")
    return from_text(started) if started else 0


def _last_start(container: Json) -> float:
    run = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
    return from_text(run["startedAt"]) if run.get("startedAt") else 0


def _lasted(container: Json) -> float:
    run = container.get("lastState", {}).get("terminated", {})
    if not (run.get("startedAt") and run.get("finishedAt")):
        return 0
    return from_text(run["finishedAt"]) - from_text(run["startedAt"])


def _main_container(spec: Json) -> str:
    """By custom it is the first, but a service mesh may put its proxy in front."""
    return next((each["name"] for each in spec["containers"] if each["name"] not in _PROXIES), "")


def _trouble(conditions: Json, containers: Sequence[Json]) -> str:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        # What follows the reasons is about preemption, and is longer than they are.
        return re.split(" no new claims| preemption:", str(scheduled.get("message") or scheduled.get("reason")))[0]
    for container in containers:
        state = container.get("state", {})
        stopped = state.get("terminated", {})
        problem = state.get("waiting") or (stopped if stopped.get("exitCode") else None)
        if problem:
            return f"Container {container['name']}: {problem.get('reason', 'waiting')}. {problem.get('message', '')}"
    return str(conditions.get("Ready", {}).get("message") or "It is not ready yet.")
