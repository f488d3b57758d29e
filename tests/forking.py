"""Starts the deployed bundle's processes by a fork, from one process that has made its imports already.

The tests start hundreds, and imports are most of each start. The demo and the benchmark start them as Lambda does.
"""

import json
import os
import signal
import socket
from pathlib import Path
from threading import Lock

SERVER = """
import json, os, runpy, socket, sys
import node_drainer.handler, node_drainer.commands.dispatch
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as orders:
    for line in orders.makefile():
        if (pid := os.fork()) == 0:
            break
        orders.sendall(b"%d\\n" % pid)
    else:
        sys.exit()
(option, entry, handler), log, environment = json.loads(line)
for stream in (1, 2):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
os.environ.update(environment)
sys.argv[1:] = [handler]
exec(entry) if option == "-c" else runpy.run_module(entry, run_name="__main__", alter_sys=True)
"""


class ForkedProcess:
    """As much of a Popen as the sandbox uses. Its parent never waits for it, so no other process can get its id."""

    def __init__(self, pid):
        self.pid = pid

    def poll(self):
        return -signal.SIGKILL if "(zombie)" in self._status() else None

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _status(self):
        try:
            return Path(f"/proc/{self.pid}/status").read_text()
        except OSError:
            # The sandbox has ended, and the parent with it.
            return "(zombie)"


class Forker:
    """It stands in for the `Processes` that start the functions."""

    def __init__(self, processes):
        self._processes = processes
        self._lock = Lock()
        # By the path of a bundle.
        self._servers = {}

    def start(self, command, log, environment, bundle):
        if not (bundle / "node_drainer").exists():
            return self._processes.start(command, log, environment, bundle)
        python, options, *entry = command
        with self._lock:
            if bundle not in self._servers:
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    server = [python, options, "-c", SERVER, str(listener.getsockname()[1])]
                    self._processes.start(server, log, {"PYTHONPATH": environment["PYTHONPATH"]}, bundle)
                    listener.settimeout(60)
                    self._servers[bundle] = listener.accept()[0].makefile("rw")
            print(json.dumps([entry, str(log), environment]), file=self._servers[bundle], flush=True)
            return ForkedProcess(int(self._servers[bundle].readline()))
