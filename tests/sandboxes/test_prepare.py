"""`prepare`: dependencies that are installed once, and that trials, graders, tasks and runs share."""

import base64
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import proctor as library
from proctor.core.errors import BadInput
from proctor.sandboxes.prepared.package_settings import SEEN_AT, PackageSettings
from proctor.store.hashes import content_hash

from support import containers, needs
from support.cli import statuses, wait_until
from support.suites import write_files
from support.users import as_ordinary_user

SECRET = "tok3n-of-the-user-9f8e7d"
AGENT = ("--agent", "command", "--command")
STAMP = "mkdir deps && cat /proc/sys/kernel/random/uuid > deps/stamp"
BUILDING = "Preparing dependencies"


def suite_with(folder, prepare, grade="true", toml="", tasks=({},)):
    settings = f"prepare = '''{prepare}'''\n{toml}\n[[grade]]\ntype = 'command'\nrun = '''{grade}'''\n"
    for number, files in enumerate(tasks):
        given = {f"input/{name}": text for name, text in ({"lock": "1\n", "src/code": "old\n"} | files).items()}
        write_files(folder / f"task-{number}", {"prompt.md": "Go.\n"} | given)
    return write_files(folder, {"suite.toml": settings})


def entries(proctor):
    return json.loads(proctor("cache", "list", "--json").stdout)


def records(run):
    return [path.read_text() for path in sorted(run.rglob("record.json"))]


@pytest.fixture(autouse=True)
def own_cache(proctor, tmp_path):
    # A comma or a colon would end a path among an overlay's options.
    proctor.env["PROCTOR_CACHE"] = str(tmp_path / "the cache, a:b")


@pytest.fixture
def image(request, proctor, tmp_path):
    """The suite's line that chooses the sandbox: `overlay`, `copy` or `docker`."""
    if request.param == "docker":
        containers.need(proctor)
        yield f'image = "{containers.BUSYBOX}"\n'
        proctor("cache", "prune")
        return
    needs.bubblewrap()
    if request.param == "copy":
        write_files(tmp_path / "bin", {"unshare": "#!/bin/sh\nexit 1\n"}).joinpath("unshare").chmod(0o755)
        proctor.env["PATH"] = f"{tmp_path / 'bin'}:{proctor.env['PATH']}"
    yield ""


def in_sandboxes(*kinds):
    return pytest.mark.parametrize("image", kinds, indirect=True)


@in_sandboxes("overlay", "copy", "docker")
def test_tasks_share_one_build_and_graders_never_get_the_agents_copy(proctor, tmp_path, image):
    prepare = (
        f"{STAMP} && touch -d '2020-02-02 02:02:02' deps/stamp && echo h > ~/kept && echo v > src/version && mkdir out"
        " && mkdir src/__pycache__ && touch src/__pycache__/code.pyc && echo spoilt > lock && rm src/code"
    )
    intact = (
        "test -s deps/stamp && test ! -e deps/mine && grep -qx h ~/kept && grep -qx v src/version && grep -qx 1 lock"
        ' && test ! -e src/__pycache__ && test "$(date -r deps/stamp +%Y)" = 2020'
        ' && test "$(cat src/code)" = "$(ls own)"'
    )
    tasks = [{"src/code": name, f"own/{name}": ""} for name in "ab"]
    suite = suite_with(
        tmp_path / "s", prepare, f"{intact} && test -e out/work", image + 'prepare_inputs = ["lock"]', tasks
    )
    agent = f"{intact} && touch out/work deps/mine && : > deps/stamp && rm ~/kept"

    ran = proctor("run", suite, "--out", "out", *AGENT, agent, "--jobs", 1)

    assert statuses(proctor.report()) == ["passed"] * 2
    assert ran.stderr.count(BUILDING) == 1
    assert "did to the input's lock, src/code was undone" in records(tmp_path / "out")[0]
    for patch in (tmp_path / "out").rglob("*.patch"):
        assert "out/work" in patch.read_text()
        assert not any(name in patch.read_text() for name in ("deps/", "src/version"))
    is_copied = image or proctor.env["PATH"].startswith(str(tmp_path))
    assert ('"overlay"' in records(tmp_path / "out")[0]) == (not is_copied)


@in_sandboxes("overlay")
def test_a_later_run_builds_only_for_changed_inputs(proctor, tmp_path, image):
    suite = suite_with(tmp_path / "s", STAMP, toml='prepare_inputs = ["lock"]')
    whole = suite_with(tmp_path / "whole", STAMP, tasks=[{}, {}, {"src/code": "new"}])

    def builds(source, out):
        return proctor("run", source, "--out", out, "--agent", "noop").stderr.count(BUILDING)

    assert builds(suite, "first") == 1
    write_files(suite, {"task-1/prompt.md": "Go.", "task-1/input/lock": "2\n", "task-0/input/src/code": "new"})
    assert builds(suite, "second") == 1
    assert builds(whole, "third") == 2


@in_sandboxes("overlay")
def test_a_failed_build_runs_once_and_its_output_is_each_trials_error(proctor, tmp_path, image):
    suite = suite_with(tmp_path / "s", "mkdir deps; echo no such package; exit 7")

    ran = proctor("run", suite, "--out", "out", "--agent", "noop", "--repeats", 3, "--precheck", expect=None)
    assert ran.stderr.count(BUILDING) == 1
    ran = proctor("run", suite, "--out", "again", "--agent", "noop", "--repeats", 3, expect=None)

    assert ran.stderr.count(BUILDING) == 1
    assert statuses(proctor.report("again")) == ["error"] * 3
    assert all("(exit code 7): no such package" in record for record in records(tmp_path / "again"))
    assert [path.name for path in tmp_path.glob("the cache*/prepared/*")] == ["locks"]


class Index(BaseHTTPRequestHandler):
    """Serves its server's `files` to a user who logs in. A request for /gate waits until `gate` is set."""

    def do_GET(self):
        self.server.asked.append(self.path)
        logins = (f"Bearer {SECRET}", "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode())
        if self.path == "/gate":
            self.server.gate.wait()
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if self.path == "/gate" or (body and self.headers["Authorization"] in logins) else 401)
        self.send_header("Content-Type", "application/json" if body.startswith(b"{") else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def index():
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.files, server.asked, server.gate = {}, [], threading.Event()
        server.address = f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@in_sandboxes("overlay")
def test_runs_share_a_build_that_is_under_way_and_take_over_a_killed_one(proctor, tmp_path, image, index):
    wait = f"python3 -c 'import urllib.request as u; u.urlopen(\"http://{index.address}/gate\")'"
    suite = suite_with(tmp_path / "s", f"{STAMP} && {wait} && touch deps/done", "test -e deps/done")
    with proctor.start("run", suite, "--out", "killed", "--agent", "noop") as killed:
        wait_until(lambda: index.asked)
        others = [proctor.start("run", suite, "--out", out, "--agent", "noop") for out in "ab"]
        pruned = proctor("cache", "prune", expect=None).stdout
        killed.kill()
    wait_until(lambda: len(index.asked) == 2)
    assert entries(proctor) == []
    index.gate.set()
    for other in others:
        other.communicate()

    assert [statuses(proctor.report(out)) for out in "ab"] == [["passed"]] * 2
    assert len(index.asked) == 2
    assert "a run is using it" in pruned


@in_sandboxes("overlay", "docker")
def test_prune_removes_only_what_no_run_is_using(proctor, tmp_path, image):
    suite = suite_with(tmp_path / "s", STAMP, toml=image)
    with proctor.start("run", suite, "--out", "out", *AGENT, "echo begun; sleep 600") as running:
        try:
            wait_until(lambda: running.poll() is not None or any((tmp_path / "out").rglob("stdout.log")))
            pruned, (entry,) = proctor("cache", "prune").stdout, entries(proctor)
        finally:
            running.terminate()
            running.communicate()

    assert "Removed 0" in pruned
    assert (entry["in_use"], entry["command"]) == (True, STAMP)
    assert "Removed 0" in proctor("cache", "prune", "--days", 1).stdout
    assert "Removed 1" in proctor("cache", "prune").stdout
    assert "0 prepared" in proctor("cache", "list").stdout
    assert not image or entry["key"] not in containers.docker("images", "proctor-prepared")


@in_sandboxes("overlay", "docker")
def test_no_credential_is_kept_or_shown(proctor, tmp_path, image):
    write_files(tmp_path / "home", {".npmrc": "//index.test/:_authToken=${MY_TOKEN}\n"})
    proctor.env |= {"MY_TOKEN": SECRET, "PIP_INDEX_URL": "https://me:pw@index.test/simple"}
    prepare = 'mkdir deps && echo "$PIP_INDEX_URL" > deps/url && cp "$NPM_CONFIG_USERCONFIG" ~/copied'
    unseen = f'test -z "$PIP_INDEX_URL$NPM_CONFIG_USERCONFIG$MY_TOKEN" && test ! -s {SEEN_AT}/settings/npmrc'
    grade = f"{unseen} && grep -qx https://xx:xx@index.test/simple deps/url && grep -qx '.*_authToken=x*' ~/copied"
    suite = suite_with(tmp_path / "s", prepare, f"{grade} && test -e seen", image)

    assert statuses(proctor.run(suite, *AGENT, f"{grade} && touch seen")) == ["passed"]
    assert "Credentials that prepare wrote" in records(tmp_path / "out")[0]
    if image:
        kept = containers.docker("inspect", f"proctor-prepared:{entries(proctor)[0]['key']}")
        assert "index.test" not in kept
    else:
        failing = suite_with(tmp_path / "f", 'cat "$NPM_CONFIG_USERCONFIG"; false')
        assert "_authToken=xxx" in proctor("run", failing, "--agent", "noop", expect=None).stderr


def wheel(name, files):
    info = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "RECORD": ""}
    info["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, text in (files | {f"{name}-1.dist-info/{key}": text for key, text in info.items()}).items():
            archive.writestr(path, text)
    return packed.getvalue()


EDITABLE_BACKEND = f"""
def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    with open(wheel_directory + "/app-1-py3-none-any.whl", "wb") as file:
        file.write({wheel("app", {"app.pth": "/workspace/src"})!r})
    return "app-1-py3-none-any.whl"
"""


@pytest.mark.parametrize("is_ordinary", [False, True])
def test_pip_installs_the_workspace_itself_and_a_private_package(proctor, tmp_path, index, is_ordinary):
    needs.bubblewrap()
    has_pip = subprocess.run(["/usr/bin/python3", "-c", "import pip"], capture_output=True, check=False).returncode == 0
    needs.unless(None if has_pip else "the system's Python has no pip: apt-get install python3-pip")
    index.files["/simple/dep/"] = b'<a href="/dep-1-py3-none-any.whl">dep</a>'
    index.files["/dep-1-py3-none-any.whl"] = wheel("dep", {"dep.py": "ANSWER = 42"})
    project = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": EDITABLE_BACKEND,
        "src/app.py": "ANSWER = 41\n",
    }
    prepare = "python3 -m venv --without-pip --system-site-packages .venv && .venv/bin/python -m pip install -e . dep"
    check = ".venv/bin/python -c 'import app, dep; assert app.ANSWER == dep.ANSWER' "
    suite_with(tmp_path / "user/s", f"{prepare} && .venv/bin/python -c 'import app' ", check, tasks=[project])
    settings = f"[global]\nindex-url = http://me:{SECRET}@{index.address}/simple\ndisable-pip-version-check = 1\n"
    write_files(tmp_path / "user", {"pip.conf": settings + "extra-index-url =\n"})
    with tarfile.open(tmp_path / "user.tar", "w") as archive:
        archive.add(tmp_path / "user", ".")
    # The ordinary user has a /tmp of its own, so everything happens in one command.
    line = (
        'cd "$(mktemp -d)" && tar -x && export HOME=$PWD/home PROCTOR_CACHE=$PWD/cache PIP_CONFIG_FILE=$PWD/pip.conf'
        f' && "$@" >&2 && ! grep -rq {SECRET} cache out && grep -rq \'"overlay"\' out'
        ' && "$1" -m proctor report out --json'
        '; ended=$?; rm -rf "$PWD"; exit $ended'
    )
    prefix = [*(as_ordinary_user() if is_ordinary else ()), "sh", "-c", line, "sh"]
    agent = f"! {check} && sed -i s/41/42/ src/app.py"

    with (tmp_path / "user.tar").open("rb") as files:
        ran = proctor("run", "s", "--out", "out", *AGENT, agent, prefix=prefix, stdin=files)

    assert statuses(json.loads(ran.stdout)) == ["passed"]


def test_settings_files_are_carried_with_the_paths_that_they_name(tmp_path):
    home = write_files(
        tmp_path / "home",
        {
            "my ca.pem": "",
            "wheels/a.whl": "",
            "mirror/simple/index.html": "",
            ".config/pip/pip.conf": "\ufeff[global]\r\ncache_dir = /elsewhere\r\nfind-links =\r\n  ~/wheels\r\n",
            ".config/uv/uv.toml": 'cache-dir = "/elsewhere"\n[[index]]\nurl = "http://localhost:1/simple"\n',
            ".npmrc": f"prefix=/elsewhere\ncafile={tmp_path}/home/my ca.pem\n",
            ".netrc": f"machine localhost login me password {SECRET}\nmachine bank.test login me password other-1234\n",
        },
    )
    host = {"HOME": str(home), "UV_PROJECT_ENVIRONMENT": "/elsewhere", "OPENAI_API_KEY": "k", "https_proxy": "p:1"}
    host["PIP_INDEX_URL"] = f"file://{home}/mirror/simple"

    settings = PackageSettings(host, tmp_path / "copy")

    text = "".join(path.read_text() for path in (tmp_path / "copy").rglob("*") if path.is_file())
    targets = {mount.source.name: mount.target for mount in settings.mounts}
    assert f"cafile={targets['my ca.pem']}\n" in text
    assert f"\t{targets['wheels']}\n" in text
    assert "http://localhost:1/simple" in text
    assert not any(word in text for word in ("elsewhere", "bank.test"))
    assert host.keys() & settings.variables.keys() == {"https_proxy", "PIP_INDEX_URL"}
    assert settings.variables["PIP_INDEX_URL"] == f"file://{targets['mirror']}/simple"
    assert settings.names_loopback
    assert SECRET in settings.secrets


@in_sandboxes("overlay")
def test_git_does_not_copy_the_dependencies(proctor, tmp_path, image):
    clean = 'test -z "$(git ls-files deps)$(git status --porcelain)" && test -n "$(git ls-files lock)"'
    suite = suite_with(tmp_path / "s", STAMP, clean, "git = true")

    assert statuses(proctor.run(suite, "--agent", "noop")) == ["passed"]


def test_a_run_without_a_sandbox_is_refused(proctor, tmp_path):
    refused = proctor("run", suite_with(tmp_path / "s", STAMP), "--agent", "noop", "--sandbox", "none", expect=2)

    assert "prepare does not work with --sandbox none" in refused.stderr


def test_prepare_inputs_must_name_files_and_are_part_of_the_task(tmp_path):
    def task(toml):
        return library.load_suite(suite_with(tmp_path / "s", STAMP, toml=toml)).tasks[0]

    with pytest.raises(BadInput, match="prepare_inputs names lokc"):
        task('prepare_inputs = ["lokc", "./src/", "uv.lock*"]')
    hashes = {content_hash(task(toml)) for toml in ("", "prepare_inputs = []", 'prepare_timeout = "1m"')}
    assert len(hashes) == 3
    prepare = task('prepare_inputs = ["src", "**/package.json"]').environment.prepare
    paths = ["src/a/b", "package.json", "a/package.json", "srcs/a", "a/src"]
    assert [*filter(prepare.depends_on, paths)] == paths[:3]


@in_sandboxes("docker")
def test_prune_leaves_no_prepared_image_under_a_large_inputs_layer(proctor, tmp_path, image):
    suite = suite_with(tmp_path / "s", STAMP, "test -s deps/stamp && test -e lock", image)
    assert statuses(proctor.run(suite, "--agent", "noop", "--set", "overlay_min_files=1")) == ["passed"]
    (key,) = (entry["key"] for entry in entries(proctor) if "command" in entry)
    prepared = containers.docker("images", "-q", f"proctor-prepared:{key}")
    assert prepared and len(entries(proctor)) == 2

    proctor("cache", "prune")

    assert prepared not in containers.docker("images", "-aq")
