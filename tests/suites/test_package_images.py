"""Where NatureBench's packages run, and what is checked before they do."""

import secrets
import shutil

import pytest

from proctor.core.errors import BadInput
from proctor.suites.naturebench.images import ImageOptions, environment_for
from proctor.suites.naturebench.packages import PackageOptions, read_package

from support import containers, needs
from support.suites import write_files
from support.users import PROJECT

DOCKERFILE = f"""# syntax is a comment
FROM {containers.DEBIAN}
ARG WORD=made
ENV PATH=/opt/tools:$PATH ARCHES=7.0;8.0 \\
    # between continued lines
    QUOTED="a 'b'"
ENV SPACED c d
WORKDIR /opt
COPY tools /opt/tools
COPY ["a note.txt", "notes/"]
RUN chmod +x tools/greet && \\
    echo $WORD > made
"""
LOOK = (
    'greet; cat /opt/made /opt/notes/*; echo "$ARCHES|$QUOTED|$SPACED|$WORD"; ls $DATA_DIR; grep -c eth /proc/net/dev'
)
BASE = ("--set", f"base_image={containers.DEBIAN}")
CLASH = "#!/bin/sh\ncd $2; exec python3 -m http.server --bind 127.0.0.1 9090\n"


def package(tmp_path, dockerfile=DOCKERFILE, name="p"):
    folder = shutil.copytree(PROJECT / "examples/scored/tasks/prime-counts", tmp_path / "tasks" / name)
    files = {"Dockerfile.v3": dockerfile, "tools/greet": "#!/bin/sh\necho hello\n", "a note.txt": "noted\n"}
    write_files(folder / "environment", files)
    return folder


def environment(folder, **options):
    return environment_for(read_package(folder, PackageOptions()).scoring, ImageOptions(**options))


@pytest.fixture
def run(proctor, tmp_path):
    containers.need(proctor)
    needs.bubblewrap()

    def run(line, *flags, **options):
        flags = ("--agent", "command", "--command", line, "--set", "skip_judge=true", "--retries", 0, *flags)
        said = proctor("run", "tasks", "--out", "out", *flags, **options).stderr
        return said if options.get("expect") else next((tmp_path / "out").rglob("stdout.log")).read_text().splitlines()

    return run


@pytest.mark.parametrize("mode", ["replay", "build"])
def test_a_replay_gives_what_a_build_gives(run, proctor, tmp_path, mode):
    # Only a replay can copy from beyond the build context.
    source = "evaluation/tools" if mode == "replay" else "tools"
    folder = package(tmp_path, DOCKERFILE.replace("COPY tools", f"COPY {source}"))
    shutil.copytree(folder / "environment/tools", folder / "evaluation/tools")
    seen = run(LOOK, *BASE, "--set", f"image_mode={mode}")
    assert seen == ["hello", "made", "noted", "7.0;8.0|a 'b'|c d|", "primes", "twin_primes", "0"]
    proctor("export", "out", "--format", "naturebench", "--out", "entry")
    sheet = " ".join((tmp_path / "entry/submission.yaml").read_text().split())
    assert ("copies evaluation/tools into" in sheet) == (mode == "replay")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_dockerfile_saved_on_windows_means_the_same(tmp_path, encoding):
    saved = package(tmp_path, DOCKERFILE.replace("\n", "\r\n").encode(encoding), "saved")
    assert environment(saved).set_up == environment(package(tmp_path)).set_up


@pytest.mark.parametrize("line", ["COPY ../../.. /e", "COPY --from=a b c", "FROM b", "USER a", "RUN <<EOF"])
def test_what_cannot_be_replayed_is_refused(tmp_path, line):
    with pytest.raises(BadInput, match=r"Dockerfile\.v3: line 2: "):
        environment(package(tmp_path, f"FROM a\n{line}\n"))


def test_an_empty_dockerfile_is_refused(tmp_path):
    with pytest.raises(BadInput, match="no FROM line"):
        environment(package(tmp_path, ""))


def test_the_hosts_proxy_is_passed_on_and_never_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://a:hush@localhost:1")
    monkeypatch.delenv("https_proxy", raising=False)
    found = environment(package(tmp_path), proxy_mode="host")
    given = found.filled(found.variables)
    assert given["HTTPS_PROXY"] == "http://a:hush@localhost:1" and "https_proxy" not in given
    assert "hush" not in found.model_dump_json()


def test_an_embedded_proxy_starts_first_and_stays(run, tmp_path):
    ask = """python3 -c 'import urllib.request as u; print(u.urlopen("http://127.0.0.1:9090/version").status)'"""
    package(tmp_path, f"FROM a\nRUN {ask}")
    bundle = write_files(tmp_path / ".clash-bundle", {"clash": CLASH, "config/config.yaml": "", "config/version": "1"})
    (bundle / "clash").chmod(0o755)
    seen = run(f"{ask}; echo $all_proxy", *BASE, "--set", "proxy_mode=embedded", "--set", "network=open")
    assert seen == ["200", "socks5://127.0.0.1:7891"]


def test_a_sidecar_is_reached_in_the_set_up_and_not_by_a_closed_agent(run, tmp_path):
    name = f"proxy-{secrets.token_hex(4)}"
    reach = f"getent hosts {name} >/dev/null"
    package(tmp_path, f"FROM a\nRUN {reach} && echo $http_proxy > /proxy")
    flags = (*BASE, "--set", "proxy_mode=sidecar", "--set", f"proxy_container={name}", "--set", f"proxy_network={name}")
    containers.docker("network", "create", "--internal", name)
    try:
        assert f"no container called {name} is running" in run("true", *flags, expect=2)
        containers.docker("run", "-d", "--name", name, "--network", name, containers.BUSYBOX, "sleep", "600")
        assert run("cat /proxy; grep -c eth /proc/net/dev; sleep 600 >&- 2>&- &", *flags) == [
            f"http://{name}:7890",
            "0",
        ]
    finally:
        containers.docker("rm", "-f", name)
        containers.docker("network", "rm", name)


def test_the_preflight_reports_every_problem_together(run, tmp_path):
    package(tmp_path, name="a")
    write_files(package(tmp_path, name="b"), {"evaluation/evaluator.py": "import no_such_library"})
    shutil.rmtree(package(tmp_path, name="c") / "environment")
    program = write_files(tmp_path / "bin", {"agent": "#!/no/such/interpreter\n"}) / "agent"
    program.chmod(0o755)
    wants = ("--set", "task_gpus=1", "--set", f"min_free_mb={1 << 40}", "--set", f"executable={program}")
    said = run("true", *wants, expect=2)
    for problem in (
        "tasks a, b: the image naturebench-base:v3 is not on this machine",
        "task b: the evaluator cannot be loaded",
        "no_such_library",
        "1 GPU(s) needed, and 0 listed",
        "under min_free_mb",
        "variant command: ",
    ):
        assert problem in said
    assert not (tmp_path / "out").exists()
