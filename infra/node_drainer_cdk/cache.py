"""Folders that are built once and kept between runs. Many processes share them."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

# A synthesis copies its bundle within seconds of asking for it, and a sandbox runs that copy.
IN_USE_SECONDS = 3600
# So many of a kind stay however old they are, so that going back to a branch builds nothing.
SPARE = 3
# No build takes this long, so a scratch folder of this age is from one that was killed.
ABANDONED_SECONDS = 24 * 3600
SCRATCH = "scratch-"


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eks-node-drainer"


def location(name: str, *inputs: bytes) -> Path:
    root().mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()[:16]
    return root() / f"{name}-{digest}"


def built(target: Path, build: Callable[[Path], None]) -> Path:
    """The folder, built if need be. It stays for IN_USE_SECONDS at least, and unused ones of its kind go."""
    # Build beside the target and rename, so that an interrupted or parallel build leaves no half.
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=target.parent))
    try:
        if not _claim(target):
            build(scratch / "new")
            _publish(scratch / "new", target)
        _retire_others(target, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return target


def _lock(target: Path) -> FileLock:
    """Keeps a folder from being claimed between the look at its age and its removal."""
    return FileLock(target.with_name("folders.lock"))


def _claim(target: Path) -> bool:
    """Note that the folder is in use, if it exists. Its modification time is its last use."""
    with _lock(target):
        if not target.exists():
            return False
        os.utime(target)
        return True


def _publish(new: Path, target: Path) -> None:
    with _lock(target):
        # A parallel build may have been faster.
        if not target.exists():
            new.rename(target)
        os.utime(target)


def _retire_others(target: Path, trash: Path) -> None:
    """Move unused folders into `trash`. Deleting them in place could be interrupted, and leave a half."""
    kind = target.name.rpartition("-")[0]
    with _lock(target):
        youngest_first = sorted(target.parent.glob(f"{kind}-*"), key=_age)
        unused = [folder for folder in youngest_first[SPARE:] if _age(folder) > IN_USE_SECONDS]
        abandoned = [folder for folder in target.parent.glob(f"{SCRATCH}*") if _age(folder) > ABANDONED_SECONDS]
        for folder in unused + abandoned:
            # Tidying up must never fail a deployment.
            with suppress(OSError):
                folder.rename(trash / folder.name)


def _age(folder: Path) -> float:
    try:
        return time.time() - folder.stat().st_mtime
    except FileNotFoundError:
        # A build removes its own scratch folder without the lock.
        return 0
