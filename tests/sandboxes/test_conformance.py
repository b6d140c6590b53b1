"""What every sandbox must do. A new one is one more entry in KINDS."""

import asyncio
import inspect
import os
import random
import resource
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path

import pytest

from proctor.core.errors import Fault, WorkspaceError
from proctor.core.resources import Resources
from proctor.core.task import Environment, Sizes
from proctor.core.trees import Tree
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.base import Command, Mount, SandboxSpec

from support import containers, needs
from support.cli import processes_with, wait_until
from support.suites import write_files
from support.users import PROJECT, as_ordinary_user


@dataclass(frozen=True)
class Kind:
    name: str
    isolates: bool = True
    image: str | None = None
    """It needs sh, coreutils, setsid and python3."""
    overlay: bool = False

    @property
    def id(self):
        return self.name + "-overlay" * self.overlay


KINDS = [
    Kind("bubblewrap"),
    Kind("bubblewrap", overlay=True),
    Kind("none", isolates=False),
    Kind("docker", image=containers.DEBIAN),
]
ISOLATING = pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.isolates], ids=lambda kind: kind.id)
BUBBLEWRAP = pytest.mark.parametrize("kind", [k for k in KINDS if k.name == "bubblewrap"], ids=lambda kind: kind.id)
SUPERVISED = pytest.mark.parametrize("kind", [KINDS[0], KINDS[2]], ids=lambda kind: kind.id)
NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")
BYTES = b"\xef\xbb\xbfone\r\n\xff\x00"


@pytest.fixture(params=KINDS, ids=lambda kind: kind.id)
def kind(request):
    return request.param


@cache
def problem_with(name):
    return SANDBOXES.load(name).unavailable_reason()


@pytest.fixture
def opened(kind, tmp_path):
    containers.need() if kind.image else needs.unless(problem_with(kind.name))
    files = write_files(tmp_path / "input", {"a.txt": "a\n", "deep/é b.bin": BYTES})
    (tmp_path / "scratch").mkdir()

    @asynccontextmanager
    async def open_sandbox(sizes=None, **settings):
        environment = Environment(image=kind.image, sizes=sizes or Sizes())
        async with AsyncExitStack() as stack:
            settings |= {"overlay_min_files": 1} if kind.overlay else {}
            spec = SandboxSpec(
                environment, "conformance", tmp_path / "scratch", Resources(stack), Tree.scan(files), **settings
            )
            sandbox = await stack.enter_async_context(SANDBOXES.load(kind.name).open(spec))
            needs.unless("this machine has no overlays for users" if kind.overlay and not sandbox.overlay else None)
            yield sandbox

    return open_sandbox


def in_a_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    run.__signature__ = inspect.signature(test)
    return run


async def sh(sandbox, line, **options):
    return await sandbox.run(Command.shell(line), **options)


async def start_detached_children(sandbox, then):
    """One child in its own session and one orphan, both holding stdout. Returns the process and their mark."""
    mark = f"600.{random.SystemRandom().randrange(10**12)}"
    line = f"setsid sleep $MARK & (setsid sleep $MARK &); {then}"
    process = await sandbox.start(Command.shell(line, {"MARK": mark}), lambda _: None)
    await asyncio.to_thread(wait_until, lambda: len(processes_with(mark)) >= 2)
    return process, mark


def children(pid):
    """Their process ids, the eldest first."""
    listing = subprocess.run(["ps", "-o", "pid=", "--sort=start_time,pid", f"--ppid={pid}"], capture_output=True)
    return [int(child) for child in listing.stdout.split()]


def own_servers():
    """The processes that fork supervisors for this one."""
    return set(processes_with("supervisor.server")) & set(children(os.getpid()))


def own_server():
    [server] = own_servers()
    return server


@in_a_loop
async def test_streams_and_exit_codes(opened):
    async with opened() as sandbox:
        finished = await sh(sandbox, "cat; echo oh >&2; exit 7", stdin=BYTES * 50_000)
        assert (finished.exit_code, finished.stdout, finished.stderr) == (7, BYTES * 50_000, b"oh\n")
        assert (await sh(sandbox, "echo 1; echo 2 >&2; echo 3", merge=True)).stdout == b"1\n2\n3\n"
        assert (await sh(sandbox, "kill -9 $$")).exit_code == 137
        assert (await sandbox.run(Command(["no-such-program"]))).exit_code == 127
        assert (await sh(sandbox, "true", stdin=b"unread" * 500_000)).exit_code == 0


@in_a_loop
async def test_commands_get_their_own_variables_and_none_of_the_hosts(opened, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hush")
    async with opened() as sandbox:
        seen = (await sandbox.run(Command(["env"], {"GIVEN": "a b=$c"}))).text.splitlines()
        assert {"GIVEN=a b=$c", f"HOME={sandbox.home.path}"} <= set(seen)
        assert "HOST_SECRET=hush" not in seen


@in_a_loop
async def test_files_move_as_bytes_and_changes_are_found(opened):
    async with opened() as sandbox:
        assert await sandbox.workspace.changes() == ()
        await sandbox.workspace.write("given", BYTES)
        await sh(sandbox, "cmp given deep/* && mv given new && rm a.txt && chmod +x deep/*")
        changes = {change.path: change.after for change in await sandbox.workspace.changes()}
        assert changes.keys() == {"a.txt", "new", "deep/é b.bin"}
        assert (changes["a.txt"], changes["new"].data, changes["deep/é b.bin"].kind) == (None, BYTES, "executable")


@in_a_loop
async def test_unreadable_work_is_kept_and_then_cleared_away(opened, tmp_path):
    async with opened() as sandbox:
        await sh(sandbox, "mkdir shut; echo x > shut/file; mkfifo pipe; chmod 000 shut/file shut; mkdir -m 0 ~/shut")
        assert [(c.path, c.after.data) for c in await sandbox.workspace.changes()] == [("shut/file", b"x\n")]
    assert not [path for path in (tmp_path / "scratch").iterdir() if not path.name.startswith("input-")]


@in_a_loop
async def test_the_digest_differs_exactly_when_there_are_changes(opened):
    async with opened() as sandbox:
        workspace, digests = sandbox.workspace, []
        for line in ("true", "mv deep away", "mkdir deep", "mv away/* deep; echo a > a.txt", "rm a.txt"):
            assert (await sh(sandbox, line)).exit_code == 0
            digests.append((await workspace.digest(), [(c.path, bool(c.after)) for c in await workspace.changes()]))
        moved = [("away/é b.bin", True), ("deep/é b.bin", False)]
        assert [changes for _, changes in digests] == [[], moved, moved, [], [("a.txt", False)]]
        assert [[first for first, _ in digests].index(digest) for digest, _ in digests] == [0, 1, 1, 0, 4]


@in_a_loop
async def test_commands_and_file_tools_see_each_others_work(opened):
    async with opened() as sandbox:
        await sh(sandbox, "cat a.txt new; ln -s deep link; ln -s loop loop")
        await sandbox.workspace.write("a.txt", b"b\n")
        await sandbox.workspace.write("link/../new", b"c\n")
        assert await sandbox.workspace.read("link/é b.bin") == BYTES
        await sandbox.workspace.move("deep", "moved")
        assert (await sh(sandbox, "cat a.txt new; ls moved deep")).stdout.startswith(b"b\nc\nmoved:\n")
        with pytest.raises(WorkspaceError):
            await sandbox.workspace.read("loop")


@in_a_loop
async def test_no_link_is_followed_out(opened, tmp_path):
    outside = write_files(tmp_path / "outside", {"file": "private"})
    async with opened() as sandbox:
        await sh(sandbox, f"ln -s '{outside}' link")
        for path in ("link/file", "../file", str(outside / "file")):
            with pytest.raises(WorkspaceError):
                await sandbox.workspace.read(path)
            with pytest.raises(WorkspaceError):
                await sandbox.workspace.write(path, b"changed")
        assert [change.after.kind for change in await sandbox.workspace.changes()] == ["link"]
    assert (outside / "file").read_text() == "private"


@in_a_loop
async def test_long_output_keeps_both_ends_and_is_marked_as_cut(opened):
    async with opened() as sandbox:
        finished = await sh(sandbox, "echo first; head -c 3000000 /dev/zero; echo last", limit=1000)
        assert finished.cut and len(finished.stdout) < 1100
        assert finished.stdout.startswith(b"first\n") and finished.stdout.endswith(b"last\n")


@in_a_loop
async def test_a_timeout_leaves_the_sandbox_usable(opened):
    async with opened() as sandbox:
        assert (await sh(sandbox, "sleep 600", timeout=0.05)).exit_code is None
        assert (await sh(sandbox, "cat a.txt")).stdout == b"a\n"


@in_a_loop
async def test_killing_a_command_ends_its_detached_children(opened):
    async with opened() as sandbox:
        process, mark = await start_detached_children(sandbox, then="sleep 600")
        await process.kill()
        assert not processes_with(mark)


@in_a_loop
async def test_background_children_delay_nothing_and_end_at_a_halt(opened):
    async with opened() as sandbox:
        process, mark = await start_detached_children(sandbox, then="echo kept > ~/note")
        assert await process.wait() == 0
        await sandbox.halt()
        assert not processes_with(mark)
        assert (await sh(sandbox, "cat ~/note")).stdout == b"kept\n"


@in_a_loop
async def test_it_starts_when_proctor_has_over_a_thousand_open_files(opened):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        async with opened() as sandbox:
            assert (await sh(sandbox, "cat a.txt")).stdout == b"a\n"


def connecting_to(url):
    host, port = url.removeprefix("http://").split(":")
    return f"python3 -S -c \"import socket; socket.create_connection(('{host}', {port})).send(b'hi')\""


class Inbox(asyncio.Protocol):
    def __init__(self):
        self.received = asyncio.Queue()

    def data_received(self, data):
        self.received.put_nowait(data)


@in_a_loop
async def test_commands_reach_an_exposed_handler(opened):
    inbox = Inbox()
    async with opened() as sandbox, sandbox.expose(lambda: inbox) as url:
        assert (await sh(sandbox, connecting_to(url))).exit_code == 0
        assert await inbox.received.get() == b"hi"


@pytest.mark.parametrize("kind", KINDS[-1:], ids=lambda kind: kind.id)
@in_a_loop
async def test_a_relay_that_was_started_early_serves_and_is_removed_even_if_unused(opened):
    inbox = Inbox()
    async with opened(will_expose=True) as sandbox, sandbox.expose(lambda: inbox) as url:
        assert (await sh(sandbox, connecting_to(url))).exit_code == 0
        assert await inbox.received.get() == b"hi"
    async with opened(will_expose=True) as sandbox:
        label = f"label=proctor.sandbox={sandbox.container.name.removeprefix('proctor-')}"
        await asyncio.to_thread(wait_until, lambda: len(containers.docker("ps", "-aq", "-f", label).split()) == 2)
    assert not containers.docker("ps", "-aq", "-f", label)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.overlay], ids=lambda kind: kind.id)
@in_a_loop
async def test_the_names_of_the_first_release_still_work(opened):
    inbox = Inbox()
    async with opened() as sandbox:
        assert sandbox.problem() is None
        await sandbox.sweep("another-run")
        await sandbox.spare()
        sandbox.tether()
        listener = await sandbox.listen()
        with closing(await asyncio.get_running_loop().create_server(lambda: inbox, sock=listener.socket)):
            assert (await sh(sandbox, connecting_to(listener.url))).exit_code == 0
            assert await inbox.received.get() == b"hi"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.overlay], ids=lambda kind: kind.id)
@in_a_loop
async def test_kept_folders_stay_and_are_cut_only_when_they_grow_and_the_listener_outlives_a_cut(opened, tmp_path):
    kept = write_files(tmp_path / "kept", {"earlier": bytes(6 << 20)})
    notes = Mount(write_files(tmp_path / "notes", {"old": ""}), "/opt/notes", writable=True)
    inbox, opening = Inbox(), opened(Sizes(disk_mb=4), persistent_workspace=kept, mounts=(notes,))
    async with opening as sandbox, sandbox.expose(lambda: inbox) as url:
        sandbox.die_with_parent()
        assert (await sh(sandbox, f"cp a.txt {sandbox.locate(notes)}/new && sleep 1")).exit_code == 0
        finished = await sh(sandbox, "cp earlier later; sleep 60")
        assert (finished.exit_code, sandbox.facts["cut"]) == (137, "disk") and "disk_mb = 4" in finished.text
        assert (await sh(sandbox, connecting_to(url))).exit_code == 0
        assert await inbox.received.get() == b"hi"
    assert (kept / "earlier").exists() and (kept / "later").exists() and (notes.source / "new").read_text() == "a\n"


@ISOLATING
@in_a_loop
async def test_there_is_no_network(opened):
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with opened() as sandbox:
            finished = await sh(sandbox, connecting_to(f"127.0.0.1:{server.getsockname()[1]}"))
        assert "ConnectionRefusedError" in finished.text


@ISOLATING
@in_a_loop
async def test_mounts_are_read_only_and_hidden_paths_stay_hidden(opened, tmp_path):
    prefix = write_files(tmp_path / "prefix", {"tool": "tool\n", "suite/answer": "42"})
    mount = Mount(prefix, "/opt/prefix")
    async with opened(mounts=(mount,), hidden=(prefix / "suite",)) as sandbox:
        at = sandbox.locate(mount)
        assert (await sh(sandbox, f"cat {at}/tool {at}/suite/answer {prefix}/suite/answer")).stdout == b"tool\n"
        assert (await sh(sandbox, f"echo changed > {at}/tool")).exit_code != 0


@BUBBLEWRAP
@in_a_loop
async def test_commands_have_the_namespaces_and_rights_that_bubblewrap_gives_its_own(opened):
    facts = "readlink /proc/{0}/ns/*; grep -E '^(Cap|NoNewPrivs|Seccomp|[UG]id|Groups)' /proc/{0}/status"
    async with opened() as sandbox:
        own, first = [(await sh(sandbox, facts.format(pid))).text.splitlines() for pid in ("$$", 1)]
        assert own == first and {"CapEff:\t" + "0" * 16, "CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1"} <= set(own)
        assert not {os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES} & set(own)
        assert (await sh(sandbox, "ls /proc/$$/fd; true")).text.split() == ["0", "1", "2"]
        assert "python" not in (await sh(sandbox, "cat /proc/[0-9]*/comm")).text
        # A command starts as a copy of its supervisor, whose program is the server's.
        assert os.statvfs(f"/proc/{own_server()}/exe").f_flag & os.ST_RDONLY


@BUBBLEWRAP
@in_a_loop
async def test_the_kernels_settings_are_read_only_and_run_is_writable(opened):
    async with opened() as sandbox:
        line = "cd /proc/sys/kernel; cat hostname; find core_pattern -writable; touch /run/own"
        seen = await sh(sandbox, line)
        assert (seen.exit_code, seen.text) == (0, "sandbox\n")


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
def test_commands_ignore_no_signal_however_proctor_was_started(proctor, suite, sandbox):
    needs.bubblewrap()
    ignoring = ["sh", "-c", 'trap "" HUP QUIT USR1; exec "$@"', "sh"]
    command = "grep -q '^SigIgn:.*00000$' /proc/self/status && sed -i s/-/+/ calc.py"
    report = proctor.run(suite, "--agent", "command", "--command", command, "--sandbox", sandbox, prefix=ignoring)
    assert [trial["status"] for trial in report["trials"]] == ["passed"]


def test_a_subclass_whose_isolation_would_be_ignored_is_refused():
    with pytest.raises(TypeError, match="launcher is no longer used"):
        type("Jail", (SANDBOXES.load("none"),), {"launcher": lambda _: ["jail"]})


@BUBBLEWRAP
@in_a_loop
async def test_sandboxes_from_one_server_share_nothing(opened):
    places = "/ /etc/ /dev/ /dev/shm/ /tmp/ ~/ ./"
    namespaces = f"cd /proc/$$/ns && readlink {' '.join(NAMESPACES)}"
    async with opened() as first, type(first).open(first.spec) as second:
        left = await first.run(Command.shell(f"for at in {places}; do touch ${{at}}left || exit; done", {"LEFT": "1"}))
        seen = await sh(second, f"for at in {places}; do ls ${{at}}left 2>/dev/null; done; printenv LEFT")
        assert (left.exit_code, seen.text) == (0, "")
        ids = [set((await sh(sandbox, namespaces)).text.split()) for sandbox in (first, second)]
        assert len(ids[0] | ids[1]) == 2 * len(NAMESPACES)


@BUBBLEWRAP
@in_a_loop
async def test_the_first_process_outlives_signals_and_reaps_orphans(opened):
    async with opened() as sandbox:
        assert (await sh(sandbox, "readlink /proc/$$/ns/pid")).text.strip() != os.readlink("/proc/self/ns/pid")
        signals = "for name in INT TERM KILL; do kill -$name 1; done; until kill $(ps -o pid= --ppid 1); do :; done"
        assert (await sh(sandbox, signals, timeout=60)).exit_code == 0
        orphan = "pid=$(sleep 0.05 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.02; done"
        assert (await sh(sandbox, orphan, timeout=60)).exit_code == 0


@BUBBLEWRAP
@pytest.mark.parametrize("generations", [1, 2, 3], ids=["supervisor", "bubblewrap", "first-process"])
@in_a_loop
async def test_a_sandbox_that_is_killed_is_a_fault_and_leaves_no_process(opened, generations):
    async with opened() as sandbox:
        process, mark = await start_detached_children(sandbox, then="sleep 600")
        victim = own_server()
        for _ in range(generations):
            victim = children(victim)[0]
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(Fault, match="ended while a command was running"):
            await process.wait()
        await asyncio.to_thread(wait_until, lambda: not processes_with(mark))


@SUPERVISED
@in_a_loop
async def test_a_killed_server_costs_no_command_and_is_started_again(opened):
    async with opened() as sandbox:
        await sh(sandbox, "true")
        os.kill(server := own_server(), signal.SIGKILL)
        os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
        assert (await sh(sandbox, "cat a.txt")).stdout == b"a\n"
        await sandbox.halt()
        assert (await sh(sandbox, "cat a.txt")).stdout == b"a\n"
    assert not own_servers()


@SUPERVISED
@in_a_loop
async def test_programs_are_found_as_a_shell_finds_them(opened):
    async with opened() as sandbox:
        await sh(sandbox, 'mkdir bin; ln -s "$(command -v sh)" bin/sh; touch bin/bash')
        line = "echo ${BASH_VERSION:+bash}$0"
        assert (await sandbox.run(Command.bash(line))).text == "bashbash\n"
        refused = await sandbox.run(Command(["bash"], {"PATH": "nowhere:bin"}))
        assert (refused.exit_code, refused.text) == (127, "bash: Permission denied\n")
        await sandbox.workspace.delete("bin/bash")
        assert (await sandbox.run(Command.bash(line, {"PATH": "bin"}))).text == "sh\n"
        assert (await sh(sandbox, "yes | head -1")).text == "y\n"


@BUBBLEWRAP
@in_a_loop
async def test_a_halt_at_any_moment_of_the_start_leaves_no_process(opened, tmp_path):
    async with opened() as sandbox:
        await sh(sandbox, "true")
        for moment in range(30):
            await sandbox.halt()
            starting = asyncio.create_task(sh(sandbox, "true"))
            await asyncio.sleep(moment / 5000)
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        assert (await sh(sandbox, "cat a.txt")).stdout == b"a\n"
    await asyncio.to_thread(wait_until, lambda: not processes_with(str(tmp_path / "scratch")))


@BUBBLEWRAP
@in_a_loop
async def test_bubblewraps_complaint_is_the_reason_for_not_starting(opened, tmp_path):
    async with opened(mounts=(Mount(tmp_path / "gone", "/data"),)) as sandbox:
        with pytest.raises(Fault, match=r"did not start: bwrap: .*gone"):
            await sh(sandbox, "true")


def test_bubblewrap_conforms_for_an_ordinary_user():
    tests = ["-q", "-p", "no:cacheprovider", Path(__file__), "-k", "bubblewrap and not ordinary_user"]
    result = subprocess.run(
        [*as_ordinary_user(), sys.executable, "-m", "pytest", *tests],
        env={"PATH": os.environ["PATH"], "HOME": "/tmp", "LANG": "C.UTF-8", "CI": "true"},
        cwd=PROJECT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
