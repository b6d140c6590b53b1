"""oh-my-pi's reports, written and read. The expected indent scores and diff sizes are those of its own verifier."""

import json
import re
import shutil
from pathlib import Path

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, planned, refusal  # noqa: F401
from support.model import Fail, Say, ScriptedModel
from support.suites import write_files, write_suite

GOOD = 'function f(x) {\n    if (x) { return "é" }\n\tstart();\n\tcarryOn();\n}\n'
SWAPPED = GOOD.replace("start();\n\tcarryOn", "carryOn();\n\tstart")
INDENT = 1.6
TOOL_KEYS = ["read", "edit", "write", "editSuccesses", "editFailures", "totalInputChars"]
MISS = {"path": "c.ts", "old_text": "no such text 😀", "new_text": ""}
CALLS = {
    "a": [("read", {"path": "a.ts"}), ("ls", {}), ("write", {"path": "a.ts", "content": GOOD})],
    "b": [],
    "c": [("replace", MISS), ("write", {"path": "c.ts", "content": GOOD})],
    "d": [("write", {"path": "d.ts", "content": GOOD}), ("write", {"path": "stray.txt", "content": "x"})],
}


def fixtures(folder):
    for score, name in enumerate(CALLS):
        labels = {"mutation_type": "swap", "category": "order" if name < "c" else "other", "seed": 7}
        files = {"prompt.md": name, f"input/{name}.ts": SWAPPED, f"expected/{name}.ts": GOOD}
        metadata = json.dumps(labels | {"difficulty_score": str(3 * score)})
        write_files(f"{folder}/fix_{name}-001", files | {"metadata.json": metadata})
    return folder


def script(request):
    last = request["messages"][-1]
    if request["model"] == "down" and last["role"] == "user" and last["content"][0] == "b":
        return Fail(500)
    return Say("Done.", calls=CALLS[last["content"][0]] if last["role"] == "user" else [])


def run_scripted(suite, **settings):
    needs.pinned_prettier()
    with ScriptedModel(script) as model:
        providers = {"own": {"base_url": model.url, "http_retries": 0}}
        return proctor.run(suite, providers=providers, precheck=False, retries=0, **{"model": "own/m"} | settings)


def exported(run, **options):
    proctor.export(run, "oh-my-pi", "report.json", **options)
    return json.loads(Path("report.json").read_bytes())


@pytest.fixture(scope="module")
def batched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batched")
    return run_scripted(fixtures(folder / "suite"), batch=True, thinking="low", jobs=3, out=folder / "run")


def test_a_batched_run_is_reported_by_task_and_by_label(batched):
    (variant,) = batched.variants
    assert {name: {group.value: group.pass_rate for group in groups} for name, groups in variant.by.items()} == {
        "task": {"fix_a-001": 1, "fix_b-001": 0, "fix_c-001": 1, "fix_d-001": 0},
        "category": {"order": 0.5, "other": 0.5},
        "mutation": {"swap": 0.5},
        "difficulty_score": {"0-2": 1, "3-5": 0, "6-8": 1, "9+": 0},
        "batch": {"batch-1": 0},
    }
    assert (variant.pass_rate, variant.unbatched.pass_rate, variant.unbatched.usage) == (0, 0.5, variant.usage)
    text = batched.markdown()
    assert "passes 50.0% of 4 tasks" in text and "By mutation" in text and "| c.ts |" in text
    assert "may be too small" in text.partition("By mutation")[2].partition("\n#")[0]


def test_a_batched_run_that_stored_no_members_is_still_reported_by_task(batched):
    manifest = Path(shutil.copytree(batched.path, "old"), "manifest.json")
    stored = json.loads(manifest.read_bytes())
    del stored["tasks"][0]["members"]
    manifest.write_text(json.dumps(stored))
    assert [group.passed for group in proctor.load("old").variants[0].by["task"]] == [1, 0, 1, 0]


def test_the_export_has_each_key_with_oh_my_pis_meaning(batched):
    report = exported(batched)
    assert list(report) == ["config", "tasks", "summary", "startTime", "endTime", "notes"]
    assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", report[key]) for key in ("startTime", "endTime"))
    assert report["config"] == {
        "provider": "own",
        "model": "m",
        "thinkingLevel": "low",
        "runsPerTask": 1,
        "timeout": 120_000,
        "taskConcurrency": 3,
        "requireEditToolCall": False,
        "noEditRequired": False,
        "autoFormat": False,
        "editVariant": "replace",
        "editFuzzy": True,
        "editFuzzyThreshold": 0.95,
        "guided": False,
    }
    steps = {step.name: step for step in batched.trials[0].steps}
    usage, duration = steps["fix_c-001"].usage, round(steps["fix_c-001"].seconds * 1000)
    tokens = {"input": usage.input, "output": usage.output, "total": usage.total}
    calls = dict(zip(TOOL_KEYS, [0, 1, 1, 0, 1, 161], strict=True))
    written, untouched, missed, stray = report["tasks"]
    (failure,) = missed["runs"][0]["editFailures"]
    assert missed == {
        "id": "fix_c-001",
        "name": "Fix C 001",
        "files": ["c.ts"],
        "successRate": 1,
        "editSuccessRate": 0,
        "avgTokens": tokens,
        "avgDuration": duration,
        "avgIndentScore": INDENT,
        "avgToolCalls": calls,
        "runs": [
            {
                "runIndex": 0,
                "success": True,
                "patchApplied": True,
                "verificationPassed": True,
                "seed": 7,
                "mutationType": "swap",
                "mutationCategory": "other",
                "difficultyScore": 6,
                "tokens": tokens,
                "duration": duration,
                "indentScore": INDENT,
                "formattedEquivalent": True,
                "toolCalls": calls,
                "diffStats": {"linesChanged": 0, "charsChanged": 0},
                "agentResponse": "Done.",
                "editFailures": [failure],
            }
        ],
    }
    assert list(failure) == ["toolCallId", "args", "error"]
    assert failure["args"] == MISS and "not found" in failure["error"]
    assert (written["editSuccessRate"], written["runs"][0]["patchApplied"]) == (1, False)
    assert [written["avgToolCalls"][key] for key in TOOL_KEYS[:5]] == [1, 0, 1, 0, 0]
    (run,) = untouched["runs"]
    assert (run["error"], run["indentScore"], run["formattedEquivalent"]) == ("File mismatch for b.ts", INDENT, False)
    assert run["diffStats"] == {"linesChanged": 2, "charsChanged": 22} and "\n   start();\n" in run["diff"]
    (run,) = stray["runs"]
    assert (run["success"], run["formattedEquivalent"], run["error"]) == (False, True, "files: stray: stray.txt")

    runs = [task["runs"][0] for task in report["tasks"]]
    total = {kind: getattr(batched.trials[0].usage, kind) for kind in tokens}
    time, characters = sum(r["duration"] for r in runs), sum(r["toolCalls"]["totalInputChars"] for r in runs)
    calls = dict(zip(TOOL_KEYS, [1, 1, 4, 0, 1, characters], strict=True))
    assert report["summary"] == {
        "totalTasks": 4,
        "totalRuns": 4,
        "successfulRuns": 2,
        "overallSuccessRate": 0.5,
        "timeoutRuns": 0,
        "tasksWithAllPassing": 2,
        "tasksWithAnyFailing": 2,
        "avgIndentScore": INDENT,
        "editSuccessRate": 0,
        "totalTokens": total,
        "avgTokensPerRun": {kind: (n + 2) // 4 for kind, n in total.items()},
        "totalDuration": time,
        "avgDurationPerRun": (time + 2) // 4,
        "totalToolCalls": calls,
        "avgToolCallsPerRun": {kind: n / 4 for kind, n in calls.items()},
    }
    (pair,) = proctor.compare("report.json", batched).pairs
    assert (pair.tasks, pair.a_rate, pair.flipped, pair.tokens.difference) == (4, 0.5, (), 0)


def test_each_variant_gets_a_report_without_its_errors_from_a_suite_that_moved():
    run = run_scripted(fixtures("suite"), model=["own/m", "own/down"], tasks=["fix_[bc]*"], out="run")
    assert "--set variant=NAME" in refusal(exported, run)
    shutil.move("suite", "moved")
    assert "--set suite=PATH" in refusal(proctor.export, run, "oh-my-pi", "out")
    assert "having no verdict: 1 run" in proctor.export(run, "oh-my-pi", "out", suite="moved")
    reports = [json.loads(path.read_bytes()) for path in Path("out").iterdir()]
    assert {r["config"]["model"]: r["summary"]["totalRuns"] for r in reports} == {"m": 2, "down": 1}
    write_files("moved/fix_b-001", {"expected/b.ts": "other"})
    assert "proctor regrade" in refusal(proctor.export, run, "oh-my-pi", "out", suite="moved")


def test_the_indent_scores_of_react_files_are_oh_my_pis():
    needs.pinned_prettier()
    run = proctor.run(needs.sample("edit/react-60.tar.gz"), agent="oracle", tasks=["access-*-00[13]"])
    assert [task["avgIndentScore"] for task in exported(run)["tasks"]] == pytest.approx([1, 4.853333])


def test_auto_format_formats_between_tasks_and_blames_no_agent_for_it():
    run = run_scripted(fixtures("suite"), batch=True, auto_format=True, tasks=["fix_[abc]*"])
    assert [group.passed for group in run.variants[0].by["task"]] == [1, 0, 1]
    patches = [run.patch("batch-1", run.variants[0].name, step=step) for step in (0, 1)]
    assert ["+    return 'é';".encode() in patch for patch in patches] == [False, True]
    assert "--compare prettier" in refusal(planned, write_suite("plain"), agent="noop", auto_format=True)


def test_a_number_in_quotes_is_read_and_any_other_wrong_type_is_named():
    given = {"difficulty_score": " 7.0", "line_number": 1.5, "seed": True, "difficulty": ["hard"], "category": None}
    manifest = planned(write_suite("suite", files={"metadata.json": json.dumps(given)}), agent="noop")
    assert manifest.tasks[0].metadata == {"difficulty_score": 7}
    assert manifest.notes == (
        "The difficulty in metadata.json is left out, as it is not text in quotes. (task-0)",
        "The line_number in metadata.json is left out, as it is not a whole number. (task-0)",
        "The seed in metadata.json is left out, as it is not a whole number. (task-0)",
    )


def stored_markdown(passes, file="{}.ts", runs=2):
    settings = {"Date": "2026-02-11T06:42:25.610Z", "Model": "p/p/m", "Runs per task": runs, "Edit Variant": "patch"}
    settings |= {"Total Tasks": len(passes), "Successful Runs": sum(passes)}
    lines = ["# Edit Benchmark Report", *(f"| {key} | {value} |" for key, value in settings.items())]
    lines += ["## Task Results", "| Task | File | Success | Edit Hit | R/E/W | Tokens | Time | Indent |", "|---|---|"]
    for name, passed in zip("abcd", passes, strict=True):
        lines.append(f"| Fix {name.upper()} 001 | {file.format(name)} | {passed}/2 ✅ | 0% | 1/1/0 | 9/9 | 1.5s | 0 |")
    return "\n".join([*lines, "## Failed Tasks", "| Successful Runs | 99 |"])


def test_a_stored_markdown_report_gets_intervals_alone_and_beside_a_report_or_a_run(batched):
    windows = stored_markdown([0, 0, 1, 0], runs=3).replace("\n", "\r\n").encode("utf-8-sig")
    write_files(".", {"old.md": stored_markdown([2, 2, 1, 0]).encode(), "new.md": windows})
    assert proctor.compare("old.md").verdict.startswith("m patch passes 62.5% on 4 tasks (95% interval")
    (pair,) = proctor.compare("old.md", "new.md").pairs
    assert (pair.difference, pair.errors, pair.tokens, pair.cost_usd, pair.seconds.a) == (0.5, 4, None, None, 1.5)
    assert pair.interval[0] < 0.5 < pair.interval[1]
    comparison = proctor.compare("old.md", batched)
    assert sum("may be too small" in note for note in comparison.notes) == 2
    (pair,) = comparison.pairs
    assert [(flip.task, flip.a, flip.b) for flip in pair.flipped] == [("fix_b-001", 1, 0), ("fix_c-001", 0.5, 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (stored_markdown([2, 2, 1, 0], file="a.ts"), "share no task"),
        (stored_markdown([2, 2, 1, 0]).partition("| Fix D")[0], "lists 3 tasks"),
        (stored_markdown([2, 2, 1, 0]).replace("1.5s", "soon"), "'Fix A 001' under Task Results"),
        (stored_markdown([2, 2, 1, 0]).replace("Fix B", "Fix A"), "more than once"),
        ('{"config": {}, "tasks": [], "summary": {}}', "config.provider: is missing"),
        ("[1]", "is not a report of oh-my-pi's"),
    ],
    ids=range(6),
)
def test_a_damaged_report_or_one_of_other_fixtures_is_refused(batched, text, cause):
    write_files(".", {"old": text.encode()})
    assert cause in refusal(proctor.compare, "old", batched)
