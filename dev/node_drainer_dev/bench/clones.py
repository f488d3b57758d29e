"""Serves a cluster that is too large to create, as clones of objects that the real API server returned.

It answers only the reads of a plan. Anything else gets a 400, which the benchmark reports.
"""

import json
import re
import ssl
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

from node_drainer_sandbox.cluster.certificates import Certificates
from node_drainer_sandbox.cluster.kube import Json

# What sets one clone apart. A label's value is under the label's key.
Values = dict[str, str]
_PATH = re.compile(r"/(?:api|apis/[^/]+)/v\w+(?:/namespaces/(?P<namespace>[^/]+))?/(?P<kind>\w+)(?:/(?P<name>[^/]+))?")
# A plan lists these too, and the cluster has none.
_ABSENT = ("jobs", "targetgroupbindings")
_ONE_OF = re.compile(r"(?P<key>[-\w]+) in \((?P<values>[^()]*)\)")


class Clones:
    """The objects of one kind. Each is rendered when it is asked for, as all together would take gigabytes."""

    def __init__(self, original: Json, replaced: Values) -> None:
        """`replaced` has the texts in the original that vary. One that contains another must come before it."""
        template = json.dumps(original, separators=(",", ":")).replace("%", "%%")
        for key, text in ({"uid": original["metadata"]["uid"]} | replaced).items():
            template = template.replace(text, f"%({key})s")
        self._template = template
        self.members: list[Values] = []

    def add(self, values: Values) -> None:
        self.members.append(values | {"uid": str(uuid.uuid4())})

    def render(self, values: Values) -> str:
        return self._template % values


class CloneServer(ThreadingHTTPServer):
    def __init__(self, kinds: Mapping[str, Clones]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kinds = kinds
        self.address = f"https://127.0.0.1:{self.server_port}"
        self.unanswered: list[str] = []

    def answer(self, target: str) -> str:
        """Raises LookupError for a request that it does not model."""
        parts = urlsplit(target)
        query = dict(parse_qsl(parts.query))
        path = _PATH.fullmatch(parts.path)
        if path is None or path["name"] or "watch" in query:
            raise LookupError(target)
        if path["kind"] in _ABSENT:
            return '{"kind":"List","metadata":{},"items":[]}'
        clones = self.kinds[path["kind"]]
        members = clones.members
        for key, wanted in _filters(path["namespace"], query):
            members = [each for each in members if each.get(key) in wanted]
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(members)))
        metadata: Json = {"resourceVersion": "1"}
        if end < len(members):
            metadata |= {"continue": str(end), "remainingItemCount": len(members) - end}
        items = ",".join(map(clones.render, members[start:end]))
        return f'{{"kind":"List","metadata":{json.dumps(metadata)},"items":[{items}]}}'


def _filters(namespace: str | None, query: Mapping[str, str]) -> Iterator[tuple[str, set[str]]]:
    if namespace:
        yield "namespace", {namespace}
    if "fieldSelector" in query:
        field, _, value = query["fieldSelector"].partition("=")
        # Every Service here is of type ClusterIP, and no clone has a "type", so these terms select none.
        yield {"spec.nodeName": "node", "spec.type": "type", "spec.type!": "type"}[field], {value}
    if "labelSelector" in query:
        term = _ONE_OF.fullmatch(query["labelSelector"])
        if term is None:
            raise LookupError(query["labelSelector"])
        yield term["key"], set(term["values"].split(","))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: CloneServer

    def do_GET(self) -> None:
        try:
            body = self.server.answer(self.path).encode()
            self.send_response(200)
        except LookupError:
            self.server.unanswered.append(self.path)
            body = b"not modelled"
            self.send_response(400)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(kinds: Mapping[str, Clones], certificates: Certificates) -> Iterator[CloneServer]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.certificate, certificates.key)
    with CloneServer(kinds) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
