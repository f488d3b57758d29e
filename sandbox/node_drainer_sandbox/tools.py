"""The programs that the sandbox runs, fetched on first use and cached."""

import asyncio
import fcntl
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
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
AWS_CLI = "awscli=2.36.47"
# conda-forge ships none. Without it, half of a cold start goes into compiling the standard library.
BYTECODE = "-m compileall -q -j0 -x /(tests?|idlelib)/"
TERRAFORM = ("opentofu=1.11.5", "terraform-provider-aws=6.46.0")


def fetch(say: Callable[[str], None] = lambda _: None) -> Path:
    """The prefix: `bin` has everything, `path` what belongs on a user's PATH, `runtime` Lambda's client."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SandboxError("the sandbox runs the function's real bundle, so it needs Linux on x86-64; use a VM")
    prefix = location("tools", *(each.encode() for each in (*CONDA_FORGE, CDK, RUNTIME, BYTECODE)))
    news = f"Fetching Kubernetes {KUBERNETES}, etcd, Node.js, Python and the cdk CLI (once)"
    return _once(prefix, _install, lambda: say(news), f"Kubernetes {KUBERNETES}")


def fetch_terraform(say: Callable[[str], None] = lambda _: None) -> Path:
    """A prefix with `bin/tofu`, and the AWS provider under `plugins`. It takes over 1 GB, so it is apart."""
    prefix = location("terraform", *(each.encode() for each in TERRAFORM))
    news = "Fetching OpenTofu and the AWS provider (once)"
    return _once(prefix, lambda target: _conda(TERRAFORM, target), lambda: say(news), " and ".join(TERRAFORM))


def fetch_aws(say: Callable[[str], None] = lambda _: None) -> Path:
    """A folder that holds only `aws`. The demo has no use for it, so it is apart."""

    def install(prefix: Path) -> None:
        _conda([AWS_CLI], prefix)
        _compile(prefix)
        (prefix / "path").mkdir(exist_ok=True)
        (prefix / "path/aws").unlink(missing_ok=True)
        (prefix / "path/aws").symlink_to(prefix / "bin/aws")

    prefix = location("aws", AWS_CLI.encode(), BYTECODE.encode())
    return _once(prefix, install, lambda: say("Fetching the AWS CLI (once)"), AWS_CLI) / "path"


def _once(prefix: Path, install: Callable[[Path], None], announce: Callable[[], None], needed: str) -> Path:
    # A conda prefix cannot be moved, so it is built in place, under a lock.
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "ready").exists():
            announce()
            try:
                install(prefix)
            except Exception as error:
                detail = getattr(error, "stderr", None) or error
                remedy = f"check the network, and that conda-forge has {needed}"
                raise SandboxError(f"could not fetch the sandbox's programs; {remedy}: {detail}") from error
            (prefix / "ready").touch()
    return prefix


def _conda(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    async def install() -> None:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    asyncio.run(install())


def _compile(prefix: Path, *more: Path) -> None:
    libraries = {each.resolve() for each in prefix.glob("lib/python3.*")}
    subprocess.run([prefix / "bin/python", *BYTECODE.split(), *libraries, *more], capture_output=True, check=True)


def _install(prefix: Path) -> None:
    _conda(CONDA_FORGE, prefix)
    subprocess.run(
        [prefix / "bin/npm", "install", "--global", "--prefix", prefix, "--no-audit", "--no-fund", CDK],
        env=os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "NO_UPDATE_NOTIFIER": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    bundle.install(prefix / "runtime", RUNTIME)
    _compile(prefix, prefix / "runtime")
    (prefix / "path").mkdir(exist_ok=True)
    for name in ("cdk", "kubectl", "node", f"python{bundle.PYTHON}"):
        (prefix / "path" / name).unlink(missing_ok=True)
        (prefix / "path" / name).symlink_to(prefix / "bin" / name)
