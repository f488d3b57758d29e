"""The sandbox's own Kubernetes client. It shares no code with the function that it judges."""

import json
import re
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any
from urllib.parse import urlencode

import urllib3

Json = dict[str, Any]

_APIS = {
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apps": "DaemonSet Deployment ReplicaSet StatefulSet",
    "admissionregistration.k8s.io": (
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration"
    ),
    "batch": "Job",
    "discovery.k8s.io": "EndpointSlice",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "storage.k8s.io": "VolumeAttachment",
}


class KubeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def url(kind: str, namespace: str | None = None, name: str = "") -> str:
    root = next((f"/apis/{group}/v1" for group, kinds in _APIS.items() if kind in kinds.split()), "/api/v1")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{re.sub('y$', 'ie', kind.lower())}s/{name}".rstrip("/")


class Kube:
    def __init__(self, server: str, token: str) -> None:
        self._server, self._token = server, token
        self._http = urllib3.PoolManager()

    def trust(self, ca: str) -> None:
        context = ssl.create_default_context(cadata=ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._http = urllib3.PoolManager(maxsize=32, ssl_context=context, retries=False)

    def _open(self, method: str, path: str, body: Json | None, query: Json) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._http.request(
            method,
            f"{self._server}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": kind},
            timeout=urllib3.Timeout(connect=10, read=None if "watch" in query else 60),
            preload_content="watch" not in query,
        )
        if response.status >= 300:
            raise KubeError(response.status, response.data.decode())
        return response

    def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        try:
            data = self._open(method, path, body, query).data
        except urllib3.exceptions.HTTPError as error:
            raise KubeError(0, str(error)) from error
        return dict(json.loads(data)) if data.startswith(b"{") else {}

    def create(self, manifest: Json) -> Json:
        return self.call("POST", url(manifest["kind"], manifest["metadata"].get("namespace")), manifest)

    def get(self, kind: str, namespace: str | None, name: str) -> Json | None:
        try:
            return self.call("GET", url(kind, namespace, name))
        except KubeError as error:
            if error.status != 404:
                raise
            return None

    def items(self, kind: str, namespace: str | None = None, **query: Any) -> list[Json]:
        return list(self.call("GET", url(kind, namespace), **query)["items"] or ())

    def patch(self, kind: str, namespace: str | None, name: str, patch: Json) -> Json:
        return self.call("PATCH", url(kind, namespace, name), patch)

    def delete(self, kind: str, namespace: str | None, name: str = "", **options: Any) -> None:
        try:
            self.call("DELETE", url(kind, namespace, name), options or None)
        except KubeError as error:
            if error.status not in (404, 409):
                raise


class Follower:
    """Calls `changed(object, deleted)` for all objects of a kind, across dropped watches and restarts."""

    def __init__(self, kube: Kube, kind: str, changed: Callable[[Json, bool], None], **query: str) -> None:
        self._kube, self._kind, self._changed, self._query = kube, kind, changed, query
        self.objects: dict[str, Json] = {}
        self._response: Any = None
        self._closed = False
        self._version = self._list()
        Thread(target=self._run, daemon=True).start()

    def _list(self) -> str:
        listed = self._kube.call("GET", url(self._kind), None, **self._query)
        before, self.objects = self.objects, {each["metadata"]["uid"]: each for each in listed["items"] or ()}
        for uid, each in (before | self.objects).items():
            self._changed(each, uid not in self.objects)
        return str(listed["metadata"]["resourceVersion"])

    def _run(self) -> None:
        while not self._closed:
            with suppress(KubeError, urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError):
                self._version = self._version or self._list()
                query = self._query | {"watch": "1", "resourceVersion": self._version}
                self._response = self._kube._open("GET", url(self._kind), None, query)
                for event in map(json.loads, self._response):
                    if event["type"] == "ERROR" or self._closed:
                        self._version = ""
                        break
                    each, deleted = event["object"], event["type"] == "DELETED"
                    self._version = each["metadata"]["resourceVersion"]
                    self.objects[each["metadata"]["uid"]] = each
                    if deleted:
                        del self.objects[each["metadata"]["uid"]]
                    self._changed(each, deleted)
                self._response.close()
            time.sleep(0.05)

    def close(self) -> None:
        self._closed = True
        with suppress(AttributeError, OSError, ValueError, RuntimeError):
            self._response.shutdown()


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
