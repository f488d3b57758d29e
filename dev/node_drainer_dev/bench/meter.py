"""What the function costs, seen from outside its process: bytes from the cluster, CPU time and memory."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock, Thread
from urllib.parse import urlsplit

from node_drainer_sandbox.sandbox import Sandbox


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads, also those that have ended."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user = int(after_name[11])
    system = int(after_name[12])
    return (user + system) / os.sysconf("SC_CLK_TCK")


class Relay:
    """Passes connections on to a server on loopback. It counts what comes back as it is on the wire, with TLS."""

    def __init__(self, server: str) -> None:
        self._target = ("127.0.0.1", urlsplit(server).port or 443)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = Lock()
        self.address = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.received = 0
        Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):  # The listener was closed.
            while True:
                client, _ = self._listener.accept()
                Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = Thread(target=self._copy, args=(client, server, False), daemon=True)
            requests.start()
            self._copy(server, client, counted=True)
            requests.join()

    def _copy(self, source: socket.socket, sink: socket.socket, counted: bool) -> None:
        with suppress(OSError):
            for chunk in iter(lambda: source.recv(2**18), b""):
                if counted:
                    with self._lock:
                        self.received += len(chunk)
                sink.sendall(chunk)
        # This also ends the copy in the other direction.
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@contextmanager
def relayed(box: Sandbox, server: str) -> Iterator[Relay]:
    """Meanwhile, EKS tells new processes of the function that the cluster is at a relay to that server."""
    relay = Relay(server)
    endpoint = box.eks.endpoint
    box.eks.endpoint = relay.address
    try:
        yield relay
    finally:
        box.eks.endpoint = endpoint
        relay.close()
