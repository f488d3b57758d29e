"""The function's bundle: its code and pinned dependencies for Lambda's platform, without Docker."""

import gzip
import json
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from uv import find_uv_bin

import node_drainer
from node_drainer.settings import InvalidInput

from .cache import built, location

PYTHON = "3.13"
PLATFORM = "x86_64-manylinux_2_34"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")

# In each of these folders, only the entries named are ever loaded.
KEEP = {
    "botocore/data": "autoscaling cloudwatch dynamodb ec2 eks elb elbv2 events lambda sns sts *.json",
    "boto3": "*.py docs resources",
    "kubernetes": "client utils",
    "kubernetes/client": "__init__.py api_client.py api_response.py configuration.py exceptions.py models rest.py",
    "kubernetes/client/models": "__init__.py",
    "kubernetes/utils": "_retry_base.py keepalive.py quantity.py retry.py",
    "aws_lambda_powertools": "*.py exceptions logging metrics shared tracing utilities warnings",
    "aws_lambda_powertools/utilities": "__init__.py jmespath_utils",
}
EC2_OPERATIONS = ("DescribeInstances", "DescribeInstanceStatus", "DescribeLaunchTemplateVersions")
UNUSED = (
    "bin",
    ".lock",
    # It has the hashes of the scripts in bin, which name this machine's Python.
    "*.dist-info/RECORD",
    "**/*.pyi",
    "**/examples-1.json",
    "**/py.typed",
    "pydantic/v1",
    "pydantic/mypy.py",
    "pydantic/experimental",
    "urllib3/contrib/emscripten",
    "aws_lambda_powertools/logging/formatters",
    "aws_lambda_powertools/metrics/provider/datadog",
)


def uv(*arguments: str | Path) -> str:
    done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InvalidInput(f"uv failed; check that your package index is reachable: {done.stderr.strip()}")
    return done.stdout.strip()


def install(target: Path, *what: str | Path) -> None:
    """Install wheels for the function's Python and platform, whatever this machine is."""
    uv("pip", "install", "--target", target, "--python-version", PYTHON, "--python-platform", PLATFORM,
       "--only-binary=:all:", "--link-mode=copy", "--no-python-downloads", *what)  # fmt: skip


@cache
def compiler() -> str | None:
    """An interpreter of the function's version. Only that can write its bytecode."""
    try:
        return uv("python", "find", "--no-project", "--no-python-downloads", PYTHON)
    except InvalidInput:
        return None


def precompile(folder: Path) -> None:
    # Lambda's disk is read-only, so without this each cold start compiles everything again. A zip
    # resets file times, hence hashes; a fixed path keeps the asset the same from run to run.
    if python := compiler():
        options = ["-q", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(folder), "-p", "/var/task"]
        subprocess.run([python, "-m", "compileall", *options, str(folder)], check=True)


def _remove(entry: Path) -> None:
    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _dependencies(target: Path) -> None:
    install(target, "--no-deps", "--require-hashes", "-r", REQUIREMENTS)
    for folder, patterns in KEEP.items():
        for entry in list((target / folder).iterdir()):
            if not any(entry.match(pattern) for pattern in patterns.split()):
                _remove(entry)
    for pattern in UNUSED:
        for entry in list(target.glob(pattern)):
            _remove(entry)
    # The originals import kubeconfig, WebSocket and OAuth support, which doubles the cold start.
    for package in ("kubernetes", "kubernetes/utils"):
        (target / package / "__init__.py").touch()
    _trim_ec2(target / "botocore/data/ec2")
    precompile(target)


def _trim_ec2(folder: Path) -> None:
    """Loading EC2's whole API takes over a tenth of a drain's cold start, and we make three of its calls."""
    *older, latest = sorted(folder.iterdir())
    for version in older:
        _remove(version)
    file = latest / "service-2.json.gz"
    model = json.loads(gzip.decompress(file.read_bytes()))
    model["operations"] = {name: model["operations"][name] for name in EC2_OPERATIONS}
    every_shape, model["shapes"] = model["shapes"], {}
    while missing := set(re.findall(r'"shape": "(\w+)"', json.dumps(model))) - model["shapes"].keys():
        model["shapes"] |= {name: every_shape[name] for name in sorted(missing)}
    file.write_bytes(gzip.compress(json.dumps(model).encode(), mtime=0))


def _modules() -> dict[str, bytes]:
    """The function's source, by its path in the bundle. It is read once, so the key and the bundle agree."""
    package = Path(node_drainer.__file__).parent
    return {file.relative_to(package.parent).as_posix(): file.read_bytes() for file in sorted(package.rglob("*.py"))}


def bundle() -> Path:
    recipe = [REQUIREMENTS.read_bytes(), Path(__file__).read_bytes(), b"compiled" if compiler() else b""]
    modules = _modules()

    def build(target: Path) -> None:
        for path, source in modules.items():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).write_bytes(source)
        precompile(target)
        shutil.copytree(built(location("dependencies", *recipe), _dependencies), target, dirs_exist_ok=True)
        # Lambda runs as another user, and a zip keeps the modes that the umask gave.
        for entry in [target, *target.rglob("*")]:
            entry.chmod(0o755 if entry.is_dir() else 0o644)

    contents = [path.encode() + b"\0" + source for path, source in modules.items()]
    return built(location("bundle", *recipe, *contents), build)
