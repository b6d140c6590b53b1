"""Large inputs: what is kept of them between runs never changes a result, and containers share them as a layer."""

import asyncio
import json
import os
import shutil
import time
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from proctor.core.errors import Fault
from proctor.core.resources import Resources
from proctor.core.task import Environment
from proctor.core.trees import INPUT_TIME_NS, Tree, differences
from proctor.sandboxes.base import Command, SandboxSpec
from proctor.sandboxes.bubblewrap import Bubblewrap
from proctor.sandboxes.docker.sandbox import Docker

from support import containers, needs
from support.inprocess import in_own_folder, run_command  # noqa: F401
from support.suites import write_files

FILES = {"big": bytes(4 << 20), "a.txt": "old\n", "a/b": "1", "lib/x/c": "c", "lib/y/c": "d", ".gitignore": "*.log\n"}


@pytest.fixture(autouse=True)
def cache(proctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(folder := tmp_path / "cache"))
    proctor.env["PROCTOR_CACHE"] = str(folder)
    return folder


def settled(root):
    """Scan a folder once its files are old enough to be remembered."""
    time.sleep(0.15)
    return Tree.scan(root)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def write_unnoticed(path, text):
    """Write a file, and keep its inode, size and time."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_tree_is_read_again_only_if_it_was_touched(cache, monkeypatch):
    root = write_files("tree", FILES)
    first = settled(root)
    before = bytes_read()
    assert Tree.scan(root) == first and bytes_read() - before < 1 << 20
    assert Tree.scan(root, left_out=("lib",)).count == first.count - 2
    edits = [
        lambda: write_unnoticed(root / "a.txt", "new\n"),
        lambda: (root / "a/b").chmod(0o755),
        lambda: ((root / "lib/x").rename(root / "lib/z"), (root / "lib/y").rename(root / "lib/x")),
        lambda: (root / "empty").mkdir(),
    ]
    seen = [first]
    for edit in edits:
        edit()
        seen.append(settled(root))
    assert len(set(seen)) == 5 and seen[-1].empty_folders() == ["empty"]
    for file in (cache / "hashes").iterdir():
        file.write_bytes(file.read_bytes().replace(seen[-1].digest.encode(), first.digest.encode()))
    assert Tree.scan(root) == seen[-1]
    monkeypatch.setenv("PROCTOR_CACHE", str(root / "a.txt/no-folder"))
    assert Tree.scan(root) == seen[-1]


def test_a_file_whose_clock_has_not_moved_on_is_not_remembered(cache):
    root = write_files("tree", FILES)
    (root / "a.txt").touch()
    Tree.scan(root)
    # On a machine that stalled, the file had settled after all.
    assert not cache.exists() or time.time() - (root / "a.txt").stat().st_ctime > 0.1


def test_remembered_differences_are_checked_against_the_files():
    changed = {name: text for name, text in FILES.items() if name != "a/b"} | {"a.txt": "new\n", "a": "now a file"}
    start, end = Tree.scan(write_files("start", FILES)), Tree.scan(write_files("end", changed))
    found = differences(start, end)
    assert [(c.path, bool(c.before), bool(c.after)) for c in found] == [
        ("a", False, True),
        ("a.txt", True, True),
        ("a/b", True, False),
    ]
    moved, again = (Tree.scan(Path(shutil.copytree("end", name))) for name in ("moved", "again"))
    before = bytes_read()
    assert differences(start, moved) == found and bytes_read() - before < 1 << 20
    write_unnoticed(again.root / "a.txt", "bad\n")
    with pytest.raises(Fault, match="has changed since the run began"):
        differences(start, again)


def test_the_kept_copy_serves_later_runs_unless_it_is_damaged(proctor, cache, monkeypatch):
    write_files("suite/t/input", FILES)
    write_files("suite/t/expected", {name: text for name, text in FILES.items() if name != "lib/y/c"} | {"a/b": "2"})
    write_files("suite/t", {"prompt.md": "Do it."})

    def solve():
        run = run_command("suite", "grep old a.txt && printf 2 > a/b; rm -r lib/y; touch x.log", overlay_min_files=1)
        (record,) = run.records()
        needs.unless(None if record.attempts[0].facts.get("overlay") else "this machine has no overlays for users")
        assert (run.trials[0].status, run.trials[0].changed) == ("passed", ("a/b", "lib/y/c"))

    solve()
    (kept,) = cache.glob("inputs/*/files/a.txt")
    written = kept.stat().st_ctime_ns
    solve()
    assert kept.stat().st_ctime_ns == written
    write_unnoticed(kept, "bad\n")
    solve()
    solve()
    assert kept.read_text() == "old\n"
    (entry,) = json.loads(proctor("cache", "list", "--json").stdout)
    assert (entry["input"], entry["in_use"]) == (str(Path("suite/t/input").resolve()), False)
    assert "1 input," in proctor("cache", "prune").stdout
    assert not kept.exists() and not any((cache / "hashes").iterdir())
    monkeypatch.setenv("PROCTOR_CACHE", "suite/t/prompt.md/no-folder")
    solve()


def test_a_copy_that_is_deleted_under_a_sandbox_is_a_fault_and_the_next_has_its_files(cache, tmp_path):
    needs.bubblewrap()
    files = Tree.scan(write_files("input", FILES))
    (scratch := tmp_path / "scratch").mkdir()

    async def delete_the_cache(spec):
        async with Bubblewrap.open(spec) as sandbox:
            needs.unless(None if sandbox.overlay else "this machine has no overlays for users")
            shutil.rmtree(cache)

    async def work():
        async with AsyncExitStack() as stack:
            spec = SandboxSpec(Environment(), "deleted", scratch, Resources(stack), files, overlay_min_files=1)
            with pytest.raises(Fault, match="was deleted while in use"):
                await delete_the_cache(spec)
            async with Bubblewrap.open(spec) as sandbox:
                assert await sandbox.workspace.read("a.txt") == b"old\n"

    asyncio.run(work())


def test_containers_share_a_layer_and_every_change_to_it_is_found(proctor, tmp_path):
    containers.need(proctor)
    root = write_files("input", FILES)
    (root / "empty").mkdir()
    environment = Environment(image=containers.DEBIAN, user="worker")
    unnoticed = "cp -p a.txt /tmp/a; echo new > a.txt; touch -r /tmp/a a.txt"
    swap = "mv lib/x lib/z; mv lib/y lib/x; mv lib/z lib/y"

    async def changed_by(sandbox, line, user=None):
        assert (await sandbox.run(Command.bash(f"set -e; {line}", user=user))).exit_code == 0
        return {change.path: change.after and change.after.data for change in await sandbox.workspace.changes()}

    async def work():
        async with AsyncExitStack() as stack:
            spec = SandboxSpec(environment, "layers", tmp_path, Resources(stack), Tree.scan(root), overlay_min_files=1)
            one, other = [await stack.enter_async_context(Docker.open(spec)) for _ in range(2)]
            assert one.facts["overlay"] and one.facts["image"] == containers.docker(
                "inspect", "-f{{.Id}}", environment.image
            )
            found = await changed_by(one, f"test -d empty; {unnoticed}; {swap}; rm -r a; ln -s lib a")
            assert found == {"a.txt": b"new\n", "lib/x/c": b"d", "lib/y/c": b"c", "a/b": None, "a": b"lib"}
            assert (await one.workspace.snapshot()).attributes["a.txt"].modified_ns >= INPUT_TIME_NS
            assert (await one.container.call("GET", "json", size=1))["SizeRw"] < 1 << 20
            assert await changed_by(other, "grep old a.txt") == {}
            assert await changed_by(one, "ln -sf /bin/true /usr/bin/find", user="0") == found
            assert "a run is using it" in proctor("cache", "prune").stdout

    try:
        asyncio.run(work())
        (entry,) = json.loads(proctor("cache", "list", "--json").stdout)
        assert containers.docker("images", "-q", f"proctor-input:{entry['key']}")
    finally:
        proctor("cache", "prune")
    assert not containers.docker("images", "-q", f"proctor-input:{entry['key']}")
