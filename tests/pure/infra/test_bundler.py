"""What goes into the bundle, and how long the cache keeps it. Dependencies are a stub, so nothing is fetched."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import node_drainer
from node_drainer_cdk import bundle, cache

HOUR = 3600


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A function of our own, and an empty cache."""
    folder = tmp_path / "node_drainer"
    for name in ("__init__.py", "handler.py", "drain/__init__.py", "drain/look.py", "kube/__init__.py"):
        write(folder / name, "")
    monkeypatch.setattr(node_drainer, "__file__", str(folder / "__init__.py"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(bundle, "compiler", lambda: None)
    monkeypatch.setattr(bundle, "_dependencies", lambda target: write(target / "library.py", ""))
    return folder


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def files(folder):
    return {each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()}


def cached(name):
    return set(cache.root().glob(f"{name}-*"))


def let_pass(seconds):
    for entry in cache.root().iterdir():
        used = entry.stat().st_mtime - seconds
        os.utime(entry, (used, used))


def version(source, number):
    write(source / "handler.py", f"VERSION = {number}")
    return bundle.bundle()


def test_it_takes_sub_packages_and_nothing_but_their_source(source):
    write(source / "drain/deeper/__init__.py", "")
    wanted = {f"node_drainer/{each}" for each in files(source)}
    write(source / "drain/__pycache__/look.cpython-311.pyc", "")
    write(source / "drain/look.py.orig", "")
    assert files(bundle.bundle()) == wanted | {"library.py"}


def test_anyone_can_read_it_whatever_the_umask(source):
    before = os.umask(0o027)
    try:
        made = bundle.bundle()
    finally:
        os.umask(before)
    modes = {(each.is_dir(), each.stat().st_mode & 0o777) for each in [made, *made.rglob("*")]}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_a_change_in_a_sub_package_makes_a_new_bundle(source):
    before = bundle.bundle()
    write(source / "drain/look.py", "CHANGED = True")
    after = bundle.bundle()
    assert after != before
    assert (after / "node_drainer/drain/look.py").read_text() == "CHANGED = True"


def test_a_renamed_sub_package_makes_a_new_bundle(source):
    before = bundle.bundle()
    (source / "drain").rename(source / "drains")
    assert bundle.bundle() != before


def test_the_same_source_in_another_checkout_shares_the_bundle(source, tmp_path, monkeypatch):
    before = bundle.bundle()
    (tmp_path / "elsewhere").mkdir()
    moved = source.rename(tmp_path / "elsewhere" / source.name)
    monkeypatch.setattr(node_drainer, "__file__", str(moved / "__init__.py"))
    assert bundle.bundle() == before


def test_only_the_last_three_of_old_bundles_stay(source):
    made = []
    for number in range(6):
        made.append(version(source, number))
        let_pass(2 * HOUR)
    assert cached("bundle") == set(made[-3:])


def test_old_dependencies_go_too(source, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "REQUIREMENTS", tmp_path / "requirements.txt")
    for number in range(6):
        write(bundle.REQUIREMENTS, f"library=={number}")
        bundle.bundle()
        let_pass(2 * HOUR)
    assert len(cached("dependencies")) == 3


def test_a_bundle_that_was_handed_out_in_the_last_hour_stays_however_old_it_is(source):
    in_use = version(source, 0)
    let_pass(100 * HOUR)
    assert version(source, 0) == in_use
    let_pass(HOUR - 60)
    for number in range(1, 6):
        version(source, number)
    assert "node_drainer/handler.py" in files(in_use)

    let_pass(120)
    version(source, 5)
    assert not in_use.exists()


def test_what_a_killed_build_left_goes_and_a_running_build_and_the_tools_stay(source):
    write(cache.root() / "scratch-killed/new/half.py", "")
    write(cache.root() / "tools-1/ready", "")
    let_pass(25 * HOUR)
    write(cache.root() / "scratch-running/new/half.py", "")
    let_pass(2 * HOUR)
    bundle.bundle()
    assert [each.name for each in cached("scratch")] == ["scratch-running"]
    assert files(cache.root() / "tools-1") == {"ready"}


def test_parallel_users_of_old_folders_each_get_a_whole_one(source):
    def use(number):
        folder = cache.built(cache.location("bundle", bytes([number])), lambda new: write(new / "whole", ""))
        # The others prune meanwhile.
        time.sleep(0.005)
        return files(folder)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            assert list(pool.map(use, [*range(8), *range(8)])) == [{"whole"}] * 16
            let_pass(2 * HOUR)
