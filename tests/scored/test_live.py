"""Whole scored trials under bubblewrap: the service, the clock, the guards and the judge's place."""

import json
import sys

import pytest

from proctor.suites.naturebench.packages import PackageOptions, read_packages

from support import containers, needs
from support.browser import Watched, chromium
from support.model import Fail, Say, call, in_turn
from support.scored import EXAMPLES
from support.scoring import EVALUATOR, TRUTH, agent, kept, package, python, said, scores
from support.suites import write_files

VALID, INVALID = (Say(json.dumps({"is_valid": valid, "reason": "seen"})) for valid in (True, False))


@pytest.fixture(autouse=True)
def out(tmp_path):
    needs.bubblewrap()
    package(tmp_path / "t")
    return tmp_path / "out"


def test_the_built_in_agent_solves_both_examples_and_the_page_plots_them(proctor, model, out, tmp_path):
    solutions = {path.stem: path.read_text() for path in (EXAMPLES / "solutions").glob("*.py")}

    def script(request):
        if not request.get("tools"):
            return VALID
        ask = next(line for line in request["messages"][1]["content"].splitlines() if "-X POST" in line)
        task = "prime-counts" if "twin_primes" in json.dumps(request["messages"][2:4]) else "quiet-sequences"
        steps = call("bash", command=f"ls $DATA_DIR; {ask}"), call("write", path="run.py", content=solutions[task])
        return in_turn(*steps, call("bash", command=f"python3 run.py && {ask}"))(request)

    needs.program("curl")
    model.script = script
    report = proctor.run(EXAMPLES, "--model", "openai/m")
    assert [(trial["status"], scores(trial)[0]) for trial in report["trials"]] == [("passed", -1)] * 2
    figures = report["variants"][0]["scored"]
    assert (figures["overall"]["surpass_sota"], figures["overall"]["match_sota"]) == (50, 100)
    assert sorted(figures["domains"]) == ["Number Theory", "Signal Design"]
    assert (kept(out, "prime-counts") / "submission-2/code/run.py").read_text() == solutions["prime-counts"]
    proctor("report", out, "--html", "page.html")
    needs.program("chromium")
    with chromium() as browser:
        watched = Watched(browser)
        watched.page.goto((tmp_path / "page.html").as_uri())
        assert watched.page.locator(".plots circle").count() == 4 and not watched.complaints


def test_replies_numbers_and_the_best(proctor, model, out):
    code = """
say("first", ask("/best_score?eval_token=" + TOKEN)); say("prompt", open(os.environ["PROCTOR_PROMPT_FILE"]).read())
say("token", TOKEN); say("good", submit(120)); say("failed", submit("words")); say("streak", clock())
from concurrent.futures import ThreadPoolExecutor
submit(90); say("together", sorted(r["attempt"] for r in ThreadPoolExecutor(3).map(lambda _: submit(), range(3))))
print(os.environ["ALL_PROXY"]); say("capped", submit(500)); say("best", ask("/best_score?eval_token=" + TOKEN))
"""
    flags = "--skip-judge", "--set", "max_submissions=6", "--set", f"evaluator_python={sys.executable}"
    proxy = {"ALL_PROXY": "socks5://me:a-password@proxy.invalid"}
    (trial,) = proctor.run("t", *agent(code), *flags, "--set", "proxy_mode=host", env=proxy)["trials"]
    assert next(out.rglob("stdout.log")).read_text() == "[secret]\n"
    heard = said(out)
    assert (heard["first"]["best_attempt"], heard["first"]["best_raw_scores"]) == (None, {})
    assert heard["token"] in heard["prompt"] and "{{" not in heard["prompt"]
    assert heard["good"] == {
        "code": 200,
        "attempt": 1,
        "raw_scores": {"a": {"Score": 120, "key": None}},
        "per_instance_improvement": {"a": 0.2},
        "aggregate_improvement": 0.2,
        "best_aggregate_improvement": 0.2,
        "best_attempt": 1,
    }
    assert heard["failed"]["code"] == 500 and "evaluator.py" not in json.dumps(heard["failed"])
    assert (heard["streak"]["consecutive_failures"], heard["streak"]["timeout_seconds"]) == (1, 14_400)
    assert (heard["together"], heard["capped"]["code"], heard["best"]["total_attempts"]) == ([4, 5, 6], 429, 6)
    assert (trial["status"], trial["score"], scores(trial)) == ("passed", 0.2, [0.2, None, *[-0.1] * 4])
    assert [path.name for path in kept(out).glob("submission-*")] == ["submission-1"]
    assert (kept(out) / "submission-1/output/a/answer").read_text() == "120"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_the_agent_reaches_neither_the_truth_nor_the_controls_nor_another_trial(sandbox, proctor, out, tmp_path):
    flags = ["--skip-judge", "--set", f"mounts=[{{source='{tmp_path}', target='/opt/around', snapshot=false}}]"]
    proctor.env["HOME"] = str(tmp_path.parent / "elsewhere")
    if sandbox == "docker":
        containers.need(proctor)
        flags += [f"--set={key}={containers.DEBIAN}" for key in ("base_image", "evaluator_image")]
    package(tmp_path / "other")
    proctor.run("other", *agent("say('token', TOKEN)"), "--skip-judge", out="elsewhere")
    truth = tmp_path / "t/evaluation/ground_truth"
    code = f"""
places = [{str(truth)!r}, "/task/evaluation/ground_truth", "/opt/around/t/evaluation/ground_truth"]
say("seen", [place for place in [*places, {str(out)!r}] if os.path.exists(place)])
say("writable", os.access("/task/problem", os.W_OK))
for number, place in enumerate(places[:2]):
    os.mkdir("output/a"); os.symlink(place + "/a/answer", "output/a/answer"); say(f"file{{number}}", submit())
    os.remove("output/a/answer"); os.rmdir("output/a")
    os.symlink(place + "/a", "output/a"); say(f"folder{{number}}", submit()); os.remove("output/a")
os.rmdir("output"); os.symlink(places[0], "output"); say("output", submit())
os.symlink(places[0] + "/a/answer", "run.py")
controls = ("/register", "/start_timer", "/pause_timer", "/resume_timer")
say("controls", [ask(path, {{"task_name": "t", "eval_token": TOKEN}}) for path in controls])
say("stolen", submit(token={said(tmp_path / "elsewhere", "other")["token"]!r})); say("none", submit(token=""))
os.remove("output"); submit(50)
"""
    (trial,) = proctor.run("t", *agent(code), *flags)["trials"]
    heard = said(out)
    assert (heard["seen"], heard["writable"]) == ([], False)
    assert [heard[name]["left_out"] for name in ("file0", "folder0")] == [["a/answer"], ["a"]]
    assert heard["controls"] == [{"code": 404, "error": "unknown endpoint"}] * 4
    assert [heard[name]["code"] for name in ("output", "stolen", "none")] == [400, 404, 400]
    assert (trial["status"], scores(trial)) == ("failed", [*[-1] * 4, -0.5])
    plain = (path for path in out.rglob("*") if path.is_file() and not path.is_symlink())
    assert not any(TRUTH.encode() in path.read_bytes() for path in plain)


def test_evaluation_stops_the_clock_and_the_deadline_stops_the_agent(proctor, out):
    code = "say('before', clock()); submit('slow 3 110'); say('after', clock()); time.sleep(60); submit(500)"
    (trial,) = proctor.run("t", *agent(code), "--skip-judge", "--timeout", 3)["trials"]
    assert said(out)["after"]["total_paused_seconds"] >= 3 > said(out)["after"]["elapsed_seconds"]
    assert (trial["status"], trial["stop_reason"], scores(trial)) == ("passed", "timeout", [0.1])
    assert 3 <= trial["seconds"] < 30 and trial["facts"]["paused_seconds"] >= 3


def test_past_the_cap_on_pauses_the_clock_runs_and_a_timely_submission_still_counts(proctor):
    flags = "--skip-judge", "--timeout", 3, "--set", "max_paused=0.5"
    (trial,) = proctor.run("t", *agent("submit('slow 3.5 110'); submit(500)"), *flags)["trials"]
    assert (trial["stop_reason"], scores(trial)) == ("timeout", [0.1]) and trial["facts"]["paused_seconds"] < 3


def test_failures_in_a_row_end_the_trial(proctor):
    code = "submit(101); submit('x'); submit('y'); time.sleep(600)"
    (trial,) = proctor.run("t", *agent(code), "--skip-judge", "--set", "max_failures_in_a_row=2")["trials"]
    assert (trial["status"], trial["stop_reason"], scores(trial)) == ("passed", "eval_skip", [0.01, None, None])


def test_a_workspace_past_every_size_keeps_its_best(proctor):
    code = "open('run.py', 'w'); submit(120); open('weights', 'wb').write(bytes(8 << 20)); time.sleep(60)"
    sizes = "sizes={changes_mb=1, changed_files=1, workspace_mb=1, disk_mb=4}"
    (trial,) = proctor.run("t", *agent(code), "--skip-judge", "--set", sizes)["trials"]
    assert (trial["status"], trial["score"], trial["facts"]["cut"]) == ("passed", 0.2, "disk")


def test_an_agent_that_quits_is_sent_back(proctor, model):
    model.script = in_turn(Say("I give up."), call("bash", command=python("submit(150)")))
    (trial,) = proctor.run("t", "--model", "openai/m", "--skip-judge", "--set", "continuations=1")["trials"]
    assert trial["score"] == 0.5 and len(model.requests) == 3
    assert "You stopped with time left" in model.requests[1]["messages"][-1]["content"]


def test_a_judges_failure_keeps_the_score_and_regrade_asks_again(proctor, model):
    model.script = lambda _: Fail(400)
    solver = agent("open('run.py', 'w').write('fit()'); submit(120)")
    (trial,) = proctor.run("t", *solver, "--retries", 0, expect=3)["trials"]
    assert (trial["status"], trial["score"]) == ("error", 0.2)
    proctor("regrade", "out", "--skip-judge")
    assert proctor.report()["variants"][0]["scored"]["overall"]["unjudged_count"] == 1
    model.script = lambda _: INVALID
    proctor("regrade", "out", "--judge-model", "openai/strict")
    (trial,) = proctor.report()["trials"]
    assert (trial["status"], trial["score"], trial["attempts"], trial["cost_usd"]) == ("failed", 0.2, 1, None)
    assert model.requests[-1]["model"] == "strict" and trial["grader_spend"]["calls"] == 1


def test_the_judges_spend_counts_against_the_cap(proctor, model):
    model.script = lambda _: VALID
    flags = *agent("open('run.py', 'w').write('fit()'); submit(120)"), "--max-cost", 0.01, "--repeats", 2, "--jobs", 1
    assert "no known price" in proctor("run", "t", *flags, "--judge-model", "openai/j", expect=2).stderr
    report = proctor.run("t", *flags, "--set", "judge={price={input=1000, output=1000}}", expect=3)
    assert proctor("resume", "out", expect=3).stderr.endswith("--max-cost USD\n")
    assert (report["passed"], report["pending"], len(model.requests)) == (1, 1, 1)

    assert "Regrade with a higher" in " ".join(proctor("regrade", "out", expect=3).stdout.split())
    assert (proctor.report()["trials"], len(model.requests)) == (report["trials"], 1)

    # The cap is passed by the first try, and the trial that is under way still gets its verdict.
    replies = iter([Say("Unclear."), VALID])
    model.script = lambda _: next(replies)
    spent = sum(trial["grader_spend"]["cost_usd"] for trial in report["trials"])
    proctor("regrade", "out", "--max-cost", spent + 0.01, expect=3)
    assert (proctor.report()["passed"], len(model.requests)) == (1, 3)


def test_nothing_starts_without_the_judges_key_or_the_evaluators_libraries(proctor, out, tmp_path):
    assert "OPENAI_API_KEY is not set, and the judge" in proctor("run", "t", *agent(""), "--out", out, expect=2).stderr
    assert "Target a: Score 100, larger is better" in proctor("check", "t").stdout
    package(tmp_path / "broken", EVALUATOR + "    import no_such_library\n")
    refusal = proctor("run", "broken", *agent(""), "--skip-judge", "--out", out, expect=2).stderr
    assert "no_such_library" in refusal and "evaluator_python" in refusal and not out.exists()
    assert "no_such_library" in proctor("check", "broken", expect=1).stdout


def test_a_package_that_is_not_chosen_is_not_read(proctor, tmp_path):
    package(tmp_path / "u")
    write_files(tmp_path / "task-set", {"cpu.txt": '# The small ones\n{"task_name": "u"}\n'})
    (tmp_path / "t/metadata.json").write_text("{")
    audit = json.loads(proctor("check", ".", "--task-set", "cpu", "--task", "*", "--json").stdout)
    assert [task["task"] for task in audit["tasks"]] == ["u"]
    for options in ({"tasks": ["u*"]}, {"exclude": ["t"]}):
        assert [found.task.id for found in read_packages(tmp_path, PackageOptions(**options))] == ["u"]


def test_without_a_sandbox_the_prompt_names_the_real_folders(proctor, out, tmp_path):
    code = "say('prompt', open(os.environ['PROCTOR_PROMPT_FILE']).read()); submit(120)"
    (trial,) = proctor.run("t", *agent(code), "--skip-judge", "--sandbox", "none")["trials"]
    assert trial["score"] == 0.2 and str(tmp_path / "t/problem") in said(out)["prompt"]
