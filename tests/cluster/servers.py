"""Loopback servers that misbehave on request: admission webhooks, a front for the API server, and a false AWS."""

import json
import ssl
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Lock, Thread
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

from node_drainer_sandbox.cluster.kube import KubeError, url

# Far shorter than any limit on the wait for one byte.
TRICKLE_SECONDS = 0.05


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.respond(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def handle(self):
        with suppress(OSError, HTTPException):  # The caller has given up.
            super().handle()

    def reply(self, status, body, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def trickle(self, start):
        self.close_connection = True
        self.wfile.write(start)
        while not self.server.closed.wait(TRICKLE_SECONDS):
            self.wfile.write(b" ")

    def log_message(self, *_):
        pass


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(respond, certificates=None):
    """Call `respond(exchange)` for each request. Yields the server's URL."""
    with LoopbackServer(("127.0.0.1", 0), Exchange) as server:
        server.respond, server.closed = respond, Event()
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.certificate, certificates.key)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.closed.set()
            server.shutdown()


# Answers

NONSENSE = {
    "HTML": lambda exchange: exchange.reply(200, b"<html><body>Please sign in</body></html>", "text/html"),
    "{}": lambda exchange: exchange.reply(200, b"{}"),
}
ENDLESS = {
    "endless body": lambda exchange: exchange.trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n"),
    "endless header": lambda exchange: exchange.trickle(b"HTTP/1.1 200 OK\r\nServer: slow"),
}
WRONG = NONSENSE | ENDLESS


def refusal(status):
    return lambda exchange: exchange.reply(status, b"Please try again later.", "text/plain", **{"Retry-After": 1})


# The API server


@dataclass(frozen=True)
class Asked:
    method: str
    path: str
    query: dict


class Front:
    """Stands between the function and the API server, and passes on what it is not told to answer itself."""

    def __init__(self, plane):
        self._port = urlsplit(plane.server).port
        self._context = ssl.create_default_context(cadata=plane.certificates.ca)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._lock = Lock()
        self.asked = []
        self.heal()

    def answer(self, answer, when, times=10**9):
        """Give that answer to the requests that `when` picks. Returns those so far."""
        self._fault = answer, when, times, (answered := [])
        return answered

    def heal(self):
        self.answer(None, lambda _: False)

    def respond(self, exchange):
        target = urlsplit(exchange.path)
        asked = Asked(exchange.command, target.path, dict(parse_qsl(target.query)))
        with self._lock:
            self.asked.append(asked)
            answer, when, times, answered = self._fault
            if picked := len(answered) < times and when(asked):
                answered.append(asked)
        (answer if picked else self._pass_on)(exchange)

    def _pass_on(self, exchange):
        with closing(HTTPSConnection("127.0.0.1", self._port, context=self._context)) as connection:
            connection.request(exchange.command, exchange.path, exchange.body, dict(exchange.headers))
            response = connection.getresponse()
            exchange.send_response(response.status)
            exchange.send_header("Content-Type", response.getheader("Content-Type", ""))
            exchange.send_header("Transfer-Encoding", "chunked")
            exchange.end_headers()
            while chunk := response.read1():
                exchange.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            exchange.wfile.write(b"0\r\n\r\n")


# AWS


@contextmanager
def false_aws(world, services, answer, when=lambda _: True):
    """Send the calls that `when(operation)` picks to a server that gives that answer. Yields their operations."""
    answered = []
    # While any fault is set, each call is sent, and so can be diverted.
    with serving(answer) as address, mock.patch.object(world.box.gateway, "fault"):

        def divert(request, event_name, **_):
            if when(operation := event_name.rpartition(".")[2]):
                answered.append(operation)
                request.url = address + urlsplit(request.url).path

        emitters = [world.aws()[service].meta.events for service in services]
        for emitter in emitters:
            emitter.register("before-send", divert)
        try:
            yield answered
        finally:
            for emitter in emitters:
                emitter.unregister("before-send", divert)


# Admission


@contextmanager
def admission(world, address, operation, resource, applies):
    """Register a webhook that fails closed, and wait until `applies()` shows that the API server calls it."""
    hook = {
        "name": "guard.example.com",
        "clientConfig": {"url": address, "caBundle": world.box.control_plane.ca_data},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 30,
    }
    world.kube.create({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "guard"}, "webhooks": [hook]})
    world.wait(applies, "the webhook to apply")
    try:
        yield
    finally:
        world.kube.delete("ValidatingWebhookConfiguration", None, "guard")
        world.wait(lambda: not applies(), "the webhook to go")


class EvictionWebhook:
    """Refuses evictions with `code`, while that is set."""

    PROBE = "nobody"

    def __init__(self, world):
        self._world = world
        self.code = 403
        self.message = "promote <the> replica first"
        self.seconds = 0
        # The pods of the requests that were not dry runs.
        self.asked = []

    def respond(self, exchange):
        review = json.loads(exchange.body)
        request, code = review["request"], self.code
        if request["name"] == self.PROBE:
            code = 403
        elif not request["dryRun"]:
            self.asked.append(request["name"])
            exchange.server.closed.wait(self.seconds)
        status = {"code": code, "message": self.message}
        review["response"] = {"uid": request["uid"], "allowed": not code, "status": status}
        exchange.reply(200, json.dumps(review).encode())

    def applies(self):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.PROBE}}
        try:
            self._world.kube.call("POST", url("Pod", self._world.namespace, f"{self.PROBE}/eviction"), body)
        except KubeError as error:
            return error.status == 403
        return False


@contextmanager
def eviction_webhook(world):
    webhook = EvictionWebhook(world)
    with (
        serving(webhook.respond, world.box.control_plane.certificates) as address,
        admission(world, address, "CREATE", "pods/eviction", webhook.applies),
    ):
        yield webhook
