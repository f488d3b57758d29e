"""The custom resource that keeps the function's RBAC objects in the cluster.

It runs as cluster-admin, so what it applies comes from its own code and settings, never from its event.
"""

import json
import os
from functools import partial
from typing import Any

from .aws import custom_resource
from .aws.clients import AWS_ERRORS, Aws
from .aws.telemetry import log
from .commands.check.access import remedy
from .kube import fence, rbac
from .kube.cluster import Cluster, ClusterError, ClusterGone, path
from .model.clock import Clock, persist
from .model.wire import Json
from .outside.clients import Clients
from .settings import Installation

# Access entries and IAM policies take some seconds to apply.
PATIENCE_SECONDS = 120


class NotReady(Exception):
    """The function cannot work in the cluster yet."""


class NoFence(Exception):
    """The cluster takes no admission policy of ours."""


def handler(event: Json, context: Any) -> None:
    def work() -> None:
        run(event, Installation.from_environment(os.environ), custom_resource.patient_aws(), Clock())

    custom_resource.answer(event, f"rbac/{event['ResourceProperties'].get('ClusterName')}", work)


def run(event: Json, installation: Installation, aws: Aws, clock: Clock) -> None:
    properties = event["ResourceProperties"]
    if event["RequestType"] == "Delete":
        cluster = Cluster(properties["ClusterName"], aws, clock)
        try:
            persist(clock, 20, (ClusterError,), lambda: reconcile(cluster, installation.name, []))
        except (ClusterGone, ClusterError) as error:
            # With the access entry gone they grant nothing, so they must not hold the stack.
            log.warning("Left the RBAC objects, if the cluster still exists", error=str(error))
        return
    clients = Clients(installation, aws, clock)
    manifests = partial(rbac.manifests, installation, installation.name, by_installer=True)

    def install() -> None:
        try:
            reconcile(clients.cluster, installation.name, manifests())
        except NoFence as error:
            log.warning("Granting no right that needs the fence", error=str(error))
            reconcile(clients.cluster, installation.name, manifests(fenced=False))
        _verify(aws, properties["FunctionName"])

    try:
        persist(clock, PATIENCE_SECONDS, (ClusterError, NotReady, *AWS_ERRORS), install)
    except ClusterError as error:
        raise NotReady(str(error) if error.status else remedy(clients, error)) from error


def reconcile(cluster: Cluster, name: str, wanted: list[Json]) -> None:
    """Make the objects with our label equal to `wanted`, and leave all others alone."""
    unwanted = []
    for kind, resource in rbac.RESOURCES.items():
        manifests = [each for each in wanted if each["kind"] == kind]
        try:
            unwanted += _apply(cluster, name, resource, manifests)
        except ClusterError as error:
            if kind not in (fence.POLICY, fence.BINDING) or not (error.is_refusal or error.status == 404):
                raise
            if manifests:
                raise NoFence(str(error)) from error
    for url in reversed(unwanted):  # A right goes before its fence.
        cluster.request("DELETE", url)


def _apply(cluster: Cluster, name: str, resource: str, manifests: list[Json]) -> list[str]:
    """Returns the paths of our other objects of that kind."""
    listed = cluster.each(path(resource), labelSelector=f"{rbac.INSTALLATION_LABEL}={name}")
    ours = {each["metadata"]["name"]: each for each in listed}
    for manifest in manifests:
        url = path(resource, name=manifest["metadata"]["name"])
        existing = ours.pop(manifest["metadata"]["name"], None)
        if existing and existing.get("roleRef") == manifest.get("roleRef"):
            cluster.request("PATCH", url, manifest)
            continue
        if existing:  # A binding's role cannot be changed.
            cluster.request("DELETE", url)
        elif cluster.get(url):
            log.warning("Left an object that has our name but not our label", url=url)
            continue
        cluster.request("POST", path(resource), manifest)
    return [path(resource, name=each) for each in ours]


def _verify(aws: Aws, function_name: str) -> None:
    payload = json.dumps({"command": "check", "access_only": True})
    answer = json.load(aws.call("lambda", "invoke", FunctionName=function_name, Payload=payload)["Payload"])
    if not answer.get("ok"):
        failures = [each["message"] for each in answer.get("checks", ()) if not each["ok"]]
        raise NotReady(" ".join(failures) or answer.get("errorMessage", "the function's check failed"))
