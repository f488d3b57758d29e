"""Real etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import base64
import json
import secrets
import shutil
import subprocess
from pathlib import Path

from ..processes import Processes, SandboxError, reserve_port, until
from . import certificates
from .kube import Json, Kube, KubeError

# There are no kubelets to renew leases, so the node lifecycle controller is not among these.
CONTROLLERS = (
    "daemonset,deployment,disruption,endpointslice,garbagecollector,job,namespace,replicaset,resourcequota,statefulset"
)
# Everyone but the sandbox and the control plane is audited: tests assert on what the cluster saw.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["sandbox", "system:apiserver"]}, {"level": "Metadata"}],
}


class ControlPlane:
    def __init__(self, tools: Path, folder: Path, processes: Processes, webhook: str) -> None:
        self._bin, self._folder, self._processes = tools / "bin", folder, processes
        self._port, self._etcd_port, peer_port = reserve_port(), reserve_port(), reserve_port()
        self.server = f"https://127.0.0.1:{self._port}"
        self._tokens = {"sandbox": secrets.token_hex(), "operator": secrets.token_hex()}
        (folder / "tokens.csv").write_text(
            "".join(f"{token},{user},{user},system:masters\n" for user, token in self._tokens.items())
        )
        (folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        self._write_kubeconfig("webhook", {"server": webhook}, {})
        self.kube = Kube(self.server, self._tokens["sandbox"])
        self.kubeconfig = folder / "operator.kubeconfig"
        self._running: list[subprocess.Popen[bytes]] = []
        self.rotate_ca()
        shutil.copy(self.certificates.key, folder / "accounts.key")
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{peer_port}"
        self._launch(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )

    def _launch(self, program: str, *flags: str) -> subprocess.Popen[bytes]:
        # These programs are small, so memory is cheaper than collecting it.
        return self._processes.start([self._bin / program, *flags], self._folder / f"{program}.log", {"GOGC": "300"})

    def _write_kubeconfig(self, name: str, cluster: Json, user: Json) -> None:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        (self._folder / f"{name}.kubeconfig").write_text(json.dumps(config))

    def rotate_ca(self) -> None:
        """Takes effect at the next `start`."""
        self.certificates = certificates.issue(self._folder)
        self.ca_data = base64.b64encode(self.certificates.ca.encode()).decode()
        self.kube.trust(self.certificates.ca)
        for user, token in self._tokens.items():
            cluster = {"server": self.server, "certificate-authority-data": self.ca_data}
            self._write_kubeconfig(user, cluster, {"token": token})

    def start(self) -> None:
        folder = self._folder
        server = self._launch(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self.certificates.certificate}",
            f"--tls-private-key-file={self.certificates.key}",
            f"--token-auth-file={folder}/tokens.csv",
            f"--authentication-token-webhook-config-file={folder}/webhook.kubeconfig",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=0s",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=sandbox",
            "--service-cluster-ip-range=172.20.0.0/16",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            f"--audit-policy-file={folder}/audit-policy.json",
            f"--audit-log-path={folder}/audit.log",
            "--audit-log-maxsize=0",
        )
        self._running = [server]

        def ready() -> bool:
            if server.poll() is not None:
                raise SandboxError(f"kube-apiserver ended: {(folder / 'kube-apiserver.log').read_text()[-800:]}")
            try:
                self.kube.call("GET", "/readyz")
            except KubeError:
                return False
            return True

        until(ready, "the API server", 120, every=0.1)
        common = [f"--kubeconfig={folder}/sandbox.kubeconfig", "--leader-elect=false", "--secure-port=0"]
        common += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        self._running += [
            self._launch("kube-controller-manager", *common, f"--controllers={CONTROLLERS}"),
            self._launch("kube-scheduler", *common),
        ]

    def stop(self) -> None:
        """Kill all but etcd. Controllers that lived on would back off for half a minute."""
        for process in self._running:
            process.kill()
            process.wait()
        self._running = []

    def audit_position(self) -> int:
        return (self._folder / "audit.log").stat().st_size

    def requests(self, since: int = 0) -> list[Json]:
        """Audit events from a position on, one for each request."""
        with (self._folder / "audit.log").open("rb") as log:
            log.seek(since)
            events = [json.loads(line) for line in log if line.endswith(b"}\n")]
        # A watch is logged when it starts, and again when it ends.
        return [each for each in events if (each["stage"] == "ResponseStarted") == (each["verb"] == "watch")]
