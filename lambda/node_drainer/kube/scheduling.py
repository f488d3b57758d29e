"""What the scheduler reads of pods, nodes and volumes. Most reads do not need it, so it is not part of Pod or Node."""

from collections import Counter
from decimal import Decimal
from functools import lru_cache
from math import ceil

from kubernetes.utils.quantity import parse_quantity

from ..model.demand import NODE_NAME, Choice, Demand, Port, Requests, Rules, Term
from ..model.selector import Requirement, Selector
from ..model.wire import Json
from .cluster import Cluster, path

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@lru_cache(4096)
def _quantity(resource: str, text: str) -> int:
    """Rounded up, as the scheduler does."""
    value: Decimal = parse_quantity(text)
    return ceil(value * 1000 if resource == "cpu" else value)


def _amounts(raw: Json) -> dict[str, int]:
    return {resource: _quantity(resource, text) for resource, text in raw.items()}


def allocatable(node: Json) -> dict[str, int]:
    return _amounts(node.get("status", {}).get("allocatable", {}))


def demand(pod: Json) -> Demand:
    spec = pod["spec"]
    affinity = spec.get("affinity", {})
    seeks = affinity.get("podAffinity", {}).get(REQUIRED, ())
    avoids = affinity.get("podAntiAffinity", {}).get(REQUIRED, ())
    namespace = pod["metadata"]["namespace"]
    scheduler = spec.get("schedulerName", "default-scheduler")
    return Demand(
        requests=_requests(spec),
        rules=Rules(node_selectors(spec), tuple(tuple(each.items()) for each in spec.get("tolerations", ()))),
        ports=_ports(spec),
        seeks=tuple(_term(each, namespace) for each in seeks if _is_plain(each)),
        avoids=tuple(_term(each, namespace) for each in avoids if _is_plain(each)),
        priority=spec.get("priority", 0),
        preempts=spec.get("preemptionPolicy") != "Never",
        ephemeral=tuple(each["name"] for each in spec.get("volumes", ()) if "ephemeral" in each),
        unmodelled=_unmodelled(spec, [*seeks, *avoids]),
        unscheduled="" if scheduler == "default-scheduler" else f"scheduler {scheduler} places it",
    )


def lacking_in_quota(quota: Json, spec: Json) -> str:
    """A resource of which the quota has too little left for one more pod. Limits are not counted."""
    status, requests = quota.get("status", {}), dict(_requests(spec))
    for name, hard in status.get("hard", {}).items():
        resource = name.removeprefix("requests.").removeprefix("count/")
        used = status.get("used", {}).get(name, "0")
        if resource in requests and _quantity(resource, used) + requests[resource] > _quantity(resource, hard):
            return str(name)
    return ""


def volume_places(cluster: Cluster) -> dict[tuple[str, str], Choice | None]:
    """By namespace and name of each bound claim, the nodes that can reach its volume. None stands for all."""
    places: dict[tuple[str, str], Choice | None] = {}
    shared: dict[Choice | None, Choice | None] = {}
    for volume in cluster.each(path("persistentvolumes")):
        claim = volume["spec"].get("claimRef")
        phase = volume.get("status", {}).get("phase")
        # A released volume still names its old claim, and a new claim may have that name.
        if not claim or phase in ("Released", "Failed"):
            continue
        key = claim.get("namespace", ""), claim.get("name", "")
        if phase == "Bound" or key not in places:
            required = volume["spec"].get("nodeAffinity", {}).get("required")
            choice = _choice(required) if required else None
            places[key] = shared.setdefault(choice, choice)
    return places


def _requested(holder: Json) -> dict[str, int]:
    return _amounts(holder.get("resources", {}).get("requests", {}))


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _requests(spec: Json) -> Requests:
    """Sidecars keep running. Each other init container runs alone, beside the sidecars that started before it."""
    running = Counter[str]()
    starting = Counter[str]()
    for container in spec.get("initContainers", ()):
        if _is_sidecar(container):
            running.update(_requested(container))
        else:
            starting |= running + Counter(_requested(container))
    for container in spec["containers"]:
        running.update(_requested(container))
    # What is asked for the pod as a whole replaces its containers' sum.
    total = Counter({**(running | starting), **_requested(spec), "pods": 1})
    total.update(_amounts(spec.get("overhead", {})))
    return tuple(sorted((resource, value) for resource, value in total.items() if value))


def _ports(spec: Json) -> tuple[Port, ...]:
    containers = [*filter(_is_sidecar, spec.get("initContainers", ())), *spec["containers"]]
    ports = (port for container in containers for port in container.get("ports", ()) if port.get("hostPort"))
    return tuple(map(_port, ports))


def _port(raw: Json) -> Port:
    address = raw.get("hostIP", "")
    return Port(raw["hostPort"], raw.get("protocol", "TCP"), "" if address == "0.0.0.0" else address)


def _node_affinity(spec: Json) -> Json:
    return dict(spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}))


def node_selectors(spec: Json) -> tuple[Choice, ...]:
    choices: list[Choice] = []
    if spec.get("nodeSelector"):
        choices.append((Selector.from_api({"matchLabels": spec["nodeSelector"]}),))
    if _node_affinity(spec):
        choices.append(_choice(_node_affinity(spec)))
    return tuple(choices)


def _choice(raw: Json) -> Choice:
    selectors = []
    for term in raw.get("nodeSelectorTerms") or ():
        requirements = [_requirement(each["key"], each) for each in term.get("matchExpressions", ())]
        requirements += [_requirement(NODE_NAME, each) for each in term.get("matchFields", ())]
        if requirements:  # An empty term matches no node.
            selectors.append(Selector(tuple(requirements)))
    return tuple(selectors)


def _requirement(key: str, raw: Json) -> Requirement:
    return Requirement(key, raw["operator"], tuple(raw.get("values", ())))


def _is_plain(term: Json) -> bool:
    return term.get("labelSelector") is not None and term.get("namespaceSelector") is None


def _term(raw: Json, namespace: str) -> Term:
    return Term(
        tuple(raw.get("namespaces") or [namespace]), Selector.from_api(raw["labelSelector"]), raw["topologyKey"]
    )


def _unmodelled(spec: Json, terms: list[Json]) -> str:
    if any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spec.get("topologySpreadConstraints", ())):
        return "it has a required topology spread"
    if spec.get("resourceClaims"):
        return "it has resource claims"
    if not all(map(_is_plain, terms)):
        return "its affinity to pods has a namespace selector, or no label selector"
    return ""
