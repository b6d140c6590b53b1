"""Harbor tasks on a real engine."""

import tarfile

import pytest

from support import clis
from support.cli import statuses, wait_until
from support.containers import BUSYBOX, DEBIAN, REWARD, docker, harbor_task, leftovers, record, rewarding, script
from support.model import in_turn
from support.suites import write_files

SOLVED = "grep -qx 42 /app/answer"
APART = 'artifacts = ["/app/answer"]\n[verifier]\nenvironment_mode = "separate"'
STRICT = ("--set", "grading=strict")
SIDECAR = f"""
services:
  main:
    depends_on: [store]
  store:
    image: {BUSYBOX}
    command: [sh, -c, "mkdir /www && echo 42 > /www/n && exec httpd -f -h /www"]
"""


def steps(**lines):
    """Each step's solution and the condition that its tests check."""
    files = {"instruction.md": None, "solution/solve.sh": None}
    for name, (solution, condition) in lines.items():
        files[f"steps/{name}/instruction.md"] = "Go on."
        files[f"steps/{name}/solution/solve.sh"] = script(solution)
        files[f"steps/{name}/tests/test.sh"] = rewarding(condition)
    return files


KINDS = {
    "built": {
        "files": {
            "task.toml": 'version = "1.0"\n[agent]\nuser = "worker"\n[environment]\nmemory = "1G"\ncpus = 1\n'
            "allow_internet = false",
            "environment/Dockerfile": f"FROM {DEBIAN}\nWORKDIR /app\n",
            "tests/test.sh": rewarding('[ "$(stat -c %U answer) $(id -u) $(ls /sys/class/net)" = "worker 0 lo" ]'),
        }
    },
    "json-and-phases": {
        "toml": '[agent]\nnetwork_mode = "no-network"\n[verifier.env]\nA = "${GIVEN}"\nB = "${KEPT_BACK:-fallback}"',
        "files": {
            "environment/seed": "42\n",
            "solution/solve.sh": script('[ "$(ls /sys/class/net)" = lo ] && cp seed answer'),
            "tests/test.sh": script(
                f'{SOLVED} && [ "$A $B" = "yes fallback" ] && ls /sys/class/net/eth* && n=2.5\n'
                'echo "{\\"reward\\": ${n:-0}, \\"other\\": 0}" > /logs/verifier/reward.json; exit 3'
            ),
        },
    },
    "entry-point-and-health": {
        "files": {
            "task.toml": '[environment.healthcheck]\ncommand = "wget -qO- 127.0.0.1/n"\n'
            "interval_sec = 0.2\nretries = 99",
            "environment/Dockerfile": f'FROM {BUSYBOX}\nWORKDIR /app\nCOPY start /\nENTRYPOINT ["sh", "/start"]\n',
            "environment/start": 'mkdir /www; echo 42 > /www/n; (sleep 1; httpd -h /www) &\nexec "$@"\n',
            "solution/solve.sh": script("wget -qO answer 127.0.0.1/n; setsid sleep 777 >/dev/null 2>&1 &"),
            "tests/test.sh": rewarding(f"{SOLVED} && wget -qO /n 127.0.0.1/n && ! ps | grep '[s]leep 777'"),
        }
    },
    "sidecar": {
        "toml": 'artifacts = ["answer", {source = "/noted", service = "store"}]\n'
        '[[verifier.collect]]\ncommand = "cp /www/n /noted"\nservice = "store"\n'
        '[verifier.environment]\nworkdir = "/"',
        "environment": 'network_mode = "no-network"\nhealthcheck = {command = "wget -qO- store/n", retries = 9}',
        "files": {
            "environment/docker-compose.yaml": SIDECAR,
            "solution/solve.sh": script("wget -qO answer store/n"),
            "tests/Dockerfile": f"FROM {BUSYBOX}\nCOPY test.sh /tests/\nRUN chmod +x /tests/test.sh\n",
            "tests/test.sh": rewarding("cmp /app/answer /noted"),
        },
    },
    "separate": {
        "toml": APART,
        "files": {
            "solution/solve.sh": script("echo 42 | tee answer > private"),
            "tests/test.sh": rewarding(f"{SOLVED} && [ ! -e private ]"),
        },
    },
    "steps": {
        "toml": '[[steps]]\nname = "one"\nmin_reward = 1\n[[steps]]\nname = "two"',
        "files": steps(
            one=("echo 42 > answer", f"{SOLVED} && [ -e /tests/common ]"),
            two=('[ -z "$(ls /tests)$(ls /logs/verifier)" ] && cp ready done', "cmp answer done"),
        )
        | {"tests/common": "", "steps/two/workdir/setup.sh": "cp answer ready"},
    },
}


def test_each_kind_passes_with_the_oracle_and_fails_with_noop(run, tmp_path):
    for name, settings in KINDS.items():
        harbor_task(tmp_path / "suite" / name, **settings)
    flags = ("--agent", "oracle", "--agent", "noop", "--set", "allow_variables=GIVEN", "--jobs", 3, *STRICT)
    report = run("suite", *flags, env={"GIVEN": "yes", "KEPT_BACK": "secret"}, expect=None)

    found = {(t["task"], t["variant"]): (t["status"], t["score"]) for t in report["trials"]}
    expected = {(name, "noop"): ("failed", 0) for name in KINDS} | {(name, "oracle"): ("passed", 1) for name in KINDS}
    assert found == expected | {("json-and-phases", "oracle"): ("passed", 2.5)}, report["trials"]
    assert any("agent's own container" in note for note in report["notes"])
    assert not leftovers(tmp_path / "out")


def test_a_planted_reward_never_counts_under_strict_grading(run, tmp_path):
    harbor_task(tmp_path / "suite/shared", files={"tests/test.sh": rewarding("false") + "sleep 0.5"})
    harbor_task(tmp_path / "suite/separate", 'artifacts = ["/logs", "/tests"]\nverifier.environment_mode = "separate"')
    harbor_task(tmp_path / "suite/silent", files={"tests/test.sh": script("true")})
    plant = f"echo 1 > {REWARD}; echo '{{\"reward\": 1}}' > /logs/verifier/reward.json"
    command = f"mkdir /tests; echo 'echo 1 > {REWARD}' > /tests/test.sh; {plant}; "
    command += f"(while :; do {plant}; sleep 0.05; done) >/dev/null 2>&1 </dev/null &"

    report = run("suite", "--agent", "command", "--command", command, *STRICT, expect=3)

    assert {t["task"]: t["status"] for t in report["trials"]} == {
        "shared": "failed",
        "separate": "failed",
        "silent": "error",
    }


def test_only_a_separate_verifier_can_be_run_again(run, proctor, tmp_path):
    tasks = [harbor_task(tmp_path / "suite/apart", APART), harbor_task(tmp_path / "suite/shared")]
    assert statuses(run("suite", "--agent", "oracle")) == ["passed", "passed"]
    with tarfile.open(next((tmp_path / "out").rglob("artifacts.tar"))) as artifacts:
        assert artifacts.extractfile("app/answer").read() == b"42\n"
    for task in tasks:
        write_files(task, {"tests/test.sh": rewarding("grep -qx 43 /app/answer")})

    proctor("regrade", "out", expect=3)

    assert statuses(proctor.report()) == ["failed", "error"]
    assert "cannot be regraded" in proctor("report", "out", "--json").stdout


def test_key_threshold_and_the_last_step_decide(run, tmp_path):
    files = steps(one=("true", "false"), two=("true", "true"))
    files["steps/two/tests/test.sh"] = script('echo \'{"speed": 0.6, "reward": 0}\' > /logs/verifier/reward.json')
    for rule in ("mean", "final"):
        toml = f'multi_step_reward_strategy = "{rule}"\nsteps = [{{name = "one"}}, {{name = "two"}}]'
        harbor_task(tmp_path / "suite" / rule, toml, files)
    report = run("suite", "--agent", "noop", "--set", "reward_key=speed", "--set", "reward_threshold=0.5")
    assert [(t["task"], t["status"], t["score"]) for t in report["trials"]] == [
        ("final", "passed", 0.6),
        ("mean", "failed", 0.3),
    ]


def test_a_set_up_that_fails_after_a_failed_step_is_no_error(run, tmp_path):
    files = steps(one=("true", SOLVED), two=("true", "true")) | {"steps/two/workdir/setup.sh": "cat answer"}
    harbor_task(tmp_path / "task", 'steps = [{name = "one"}, {name = "two"}]', files)
    assert statuses(run("task", "--agent", "noop")) == ["failed"]


def test_the_agents_server_is_kept_under_strict_grading_on_request(run, tmp_path):
    files = {"solution/solve.sh": script("echo 42 > n; httpd"), "tests/test.sh": rewarding("wget -qO got 127.0.0.1/n")}
    harbor_task(tmp_path / "task", files=files)
    ended = run("task", "--agent", "oracle", *STRICT, out="ended")
    assert statuses(ended) == ["failed"] and any("keep_services" in note for note in ended["notes"])
    assert statuses(run("task", "--agent", "oracle", *STRICT, "--set", "keep_services=true")) == ["passed"]


def test_a_timeout_stops_the_work_and_a_memory_kill_is_named(run, tmp_path):
    busy = {"solution/solve.sh": script("echo 42 > answer; sleep 777")}
    busy["tests/test.sh"] = rewarding(f"{SOLVED} && ! ps | grep '[s]leep 777'")
    harbor_task(tmp_path / "suite/slow", "agent.timeout_sec = 6", busy)
    hungry = {"solution/solve.sh": script("dd if=/dev/zero of=/dev/null bs=300M count=1")}
    harbor_task(tmp_path / "suite/hungry", files=hungry, environment="memory_mb = 64\ncpus = 0.5\nstorage_mb = 9")

    report = run("suite", "--agent", "oracle")

    assert [(t["status"], t["stop_reason"]) for t in report["trials"]] == [
        ("failed", "out_of_memory"),
        ("passed", "timeout"),
    ]
    limits = record(next((tmp_path / "out").rglob("hungry*")))["attempts"][0]["facts"]["limits"]
    assert [limits[name]["enforced"] for name in ("cpus", "memory_mb", "storage_mb")] == [0.5, 64, None]


def test_an_allowlist_lets_only_its_hosts_through(run, model, tmp_path):
    # Only the server itself answers 404.
    other = model.url.replace("127.0.0.1", "127.0.0.2")
    solve = script(f"wget -O- {other}; wget -O- {model.url}/nothing 2>&1 | grep 404 && echo 42 > answer")
    policy = 'network_mode = "allowlist"\nallowed_hosts = ["127.0.0.1"]'
    harbor_task(tmp_path / "task", files={"solution/solve.sh": solve}, environment=policy)
    (trial,) = run("task", "--agent", "oracle")["trials"]
    assert trial["status"] == "passed"
    assert trial["refused_contacts"] == [f"127.0.0.2:{model.port}"]


def test_resume_after_a_kill_removes_its_own_leftovers_and_no_others(run, proctor, tmp_path):
    solve = script('seq 99; [ "$PAUSE" = no ] || sleep 777; echo 42 > answer')
    files = {"environment/docker-compose.yaml": SIDECAR, "solution/solve.sh": solve}
    harbor_task(tmp_path / "task", 'solution.env.PAUSE = "${PAUSE}"', files)
    out, flags = tmp_path / "out", ("--agent", "oracle", "--no-precheck", "--set", "allow_variables=PAUSE")
    other = docker("create", "--label", "proctor.run=another", BUSYBOX)
    try:
        with proctor.start("run", "task", "--out", out, *flags, env={"PAUSE": "yes"}) as process:
            try:
                wait_until(lambda: any(out.rglob("stdout.log")))
            finally:
                process.kill()
        assert len(leftovers(out)) == 3
        proctor("resume", out, env={"PAUSE": "no"})
        assert statuses(proctor.report()) == ["passed"]
        assert not leftovers(out)
    finally:
        docker("rm", other)


@pytest.mark.parametrize("name", ["claude-code"])
def test_a_real_cli_solves_a_task_with_no_network_but_the_gateway(name, run, model, tmp_path):
    toml = f'[environment]\ndocker_image = "{DEBIAN}"\nworkdir = "/app"\nnetwork_mode = "no-network"'
    harbor_task(tmp_path / "task", files={"task.toml": toml})
    model.script = in_turn(clis.shell(name, "echo 42 > answer"), clis.done(name))
    with clis.Offline(model) as offline:
        report = run("task", *clis.flags(name), "--model", "anthropic/claude-sonnet-4-6", prefix=offline.prefix)
    (trial,) = report["trials"]
    assert (trial["status"], trial["stop_reason"], trial["usage"]) == ("passed", "finished", dict(model.tokens))
