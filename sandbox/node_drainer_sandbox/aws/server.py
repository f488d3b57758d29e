"""A WSGI server on loopback that keeps its connections open, as AWS does. Werkzeug's own closes each one."""

import io
import logging
from collections.abc import Callable, Iterable
from threading import Thread
from typing import Any

from moto.moto_server.werkzeug_app import MotoRequestHandler
from werkzeug.serving import ThreadedWSGIServer
from werkzeug.test import run_wsgi_app

from ..cluster.kube import Json


class _Exchange(MotoRequestHandler):  # type: ignore[misc]
    disable_nagle_algorithm = True
    # So that an answer goes out in one piece.
    wbufsize = 2**16

    def handle_expect_100(self) -> bool:
        self.connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        return True

    def run_wsgi(self) -> None:
        environ = self.make_environ()
        size = -1 if environ.pop("wsgi.input_terminated", False) else int(environ.get("CONTENT_LENGTH") or 0)
        received = environ["wsgi.input"].read(size)
        if len(received) < size:
            raise ConnectionError("the caller was killed in mid-request")
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        environ |= {"wsgi.input": io.BytesIO(received), "CONTENT_LENGTH": str(len(received))}
        parts, status, headers = run_wsgi_app(self.server.app, environ, buffered=True)
        body = b"".join(parts)
        if self.command != "HEAD":
            headers["Content-Length"] = str(len(body))
        self.send_response_only(int(status[:3]))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class WsgiServer(ThreadedWSGIServer):
    request_queue_size = 512

    def __init__(self, app: Callable[[Json, Any], Iterable[bytes]]) -> None:
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        super().__init__("127.0.0.1", 0, app, _Exchange)
        Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
