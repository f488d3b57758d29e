"""The programs that the sandbox runs, fetched on first use and cached."""

import asyncio
import fcntl
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from node_drainer_cdk import bundle
from node_drainer_cdk.cache import location

from .processes import SandboxError

# Any version of kubernetes-server that conda-forge has. Each gets a prefix of its own.
KUBERNETES = os.environ.get("NODE_DRAINER_SANDBOX_KUBERNETES") or "1.34.3"
CONDA_FORGE = (
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "etcd=3.4.16",
    "nodejs=24",
    f"python={bundle.PYTHON}",
)
CDK = "aws-cdk@2.1149.0"
RUNTIME = "awslambdaric==4.2.3"


def fetch(say: Callable[[str], None] = lambda _: None) -> Path:
    """The prefix: `bin` has everything, `path` what belongs on a user's PATH, `runtime` Lambda's client."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SandboxError("the sandbox runs the function's real bundle, so it needs Linux on x86-64; use a VM")
    prefix = location("tools", *(each.encode() for each in (*CONDA_FORGE, CDK, RUNTIME)))
    # A conda prefix cannot be moved, so it is built in place, under a lock.
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "ready").exists():
            say(f"Fetching Kubernetes {KUBERNETES}, etcd, Node.js, Python and the cdk CLI (once)")
            try:
                _install(prefix)
            except Exception as error:
                detail = getattr(error, "stderr", None) or error
                remedy = f"check the network, and that conda-forge has Kubernetes {KUBERNETES}"
                raise SandboxError(f"could not fetch the sandbox's programs; {remedy}: {detail}") from error
            (prefix / "ready").touch()
    return prefix


def _install(prefix: Path) -> None:
    import rattler

    async def conda() -> None:
        records = await rattler.solve(["conda-forge"], CONDA_FORGE, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    asyncio.run(conda())
    subprocess.run(
        [prefix / "bin/npm", "install", "--global", "--prefix", prefix, "--no-audit", "--no-fund", CDK],
        env=os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "NO_UPDATE_NOTIFIER": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    bundle.install(prefix / "runtime", RUNTIME)
    subprocess.run([prefix / "bin/python", "-m", "compileall", "-q", prefix / "runtime"], check=True)
    (prefix / "path").mkdir(exist_ok=True)
    for name in ("cdk", "kubectl", "node", f"python{bundle.PYTHON}"):
        (prefix / "path" / name).unlink(missing_ok=True)
        (prefix / "path" / name).symlink_to(prefix / "bin" / name)
