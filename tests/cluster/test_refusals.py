"""Evictions that a webhook refuses, or that the API server is too busy for."""

import json
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster.kube import KubeError, url
from world import states


@pytest.fixture
def webhook(world):
    """A real admission webhook, which refuses evictions with `answer["code"]` while that is set."""
    answer = {"code": 403}

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = {"code": answer["code"], "message": "promote <the> replica first"}
            review["response"] = {"uid": review["request"]["uid"], "allowed": not answer["code"], "status": status}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    plane, context = world.box.control_plane, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.certificates.certificate, plane.certificates.key)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Refuse, bind_and_activate=False)
    server.request_queue_size = 64
    server.server_bind()
    server.server_activate()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    hook = {
        "name": "guard.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": plane.ca_data},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    world.kube.create({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "guard"}, "webhooks": [hook]})

    def refuses():
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "nobody"}}
        with pytest.raises(KubeError) as raised:
            world.kube.call("POST", url("Pod", world.namespace, "nobody/eviction"), body)
        return raised.value.status == 403

    world.wait(refuses)
    yield answer
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("code", [400, 403, 404, 409, 429, 500])
def test_a_webhooks_refusal_is_the_reason_whatever_its_status(world, webhook, code):
    webhook["code"] = code
    world.pod("db", instance := world.node())
    drain = world.start(world.terminate(instance))

    message = world.wait_blocked("db")
    assert "guard.example.com" in message
    assert "promote <the> replica first" in message
    webhook["code"] = 0
    world.jump(1)

    assert states(drain.result(10)) == {"db": ("evicted", "no-owner")}


def test_a_blocked_drain_makes_less_than_one_request_a_second(world, webhook):
    instance = world.node()
    for number in range(40):
        world.pod(f"db-{number}", instance)
    world.start(world.terminate(instance))
    world.wait(lambda: len(world.requests("create", "events")) > 40)
    world.forget()
    began = world.clock.now()

    world.clock.hurry = True
    world.wait(lambda: world.clock.now() - began > 90)
    world.clock.hurry = False

    assert 20 < len(world.requests()) < world.clock.now() - began


@pytest.mark.parametrize("answer", [ClusterError("Too many requests", 429, retry_after=1), ClusterError("no", 409)])
def test_overload_and_conflicts_mean_neither_blocked_nor_gone(world, answer):
    world.pod("app", instance := world.node())
    answers = [answer]

    @world.before_request
    def overloaded(_, target):
        if target.endswith("/eviction") and answers:
            raise answers.pop()

    drain = world.start(world.terminate(instance))
    world.wait(lambda: not answers)
    world.passes()
    assert (instance.state, world.evictions()) == ("Terminating:Wait", [])
    world.jump(1)

    assert states(drain.result(10)) == {"app": ("evicted", "no-owner")}
    assert world.notices("app") == []
