"""Folders that are built once and kept between runs."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eks-node-drainer"


def location(name: str, *inputs: bytes) -> Path:
    root().mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()[:16]
    return root() / f"{name}-{digest}"


def built(target: Path, build: Callable[[Path], None]) -> Path:
    """Build beside the target and rename, so that an interrupted or parallel build leaves no half."""
    if not target.exists():
        scratch = Path(tempfile.mkdtemp(dir=target.parent))
        try:
            build(scratch / "new")
            (scratch / "new").rename(target)
        except OSError:
            if not target.exists():
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return target
