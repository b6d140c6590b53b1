"""Reading rows, and the verdicts on logs."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from proctor import load_suite
from proctor.core.errors import BadInput
from proctor.store.hashes import content_hash
from proctor.suites.swe_bench.instance import Instance
from proctor.suites.swe_bench.verdict import verdict

from support import needs
from support.suites import write_files
from support.swe_bench import need_packages, row, smith_row, write_rows

START, END = "+ : '>>>>> Start Test Output'\n", "\n+ : '>>>>> End Test Output'\n"


@pytest.fixture(autouse=True)
def _packages():
    need_packages()


def instance_of(task):
    return Instance.of(task.steps[0])


def test_every_form_of_a_data_set_gives_the_same_task(tmp_path):
    rows = [row(number) for number in range(250)]
    (tmp_path / "hub/data").mkdir(parents=True)
    for name, part in {
        "test-00000-of-00002": rows[:10],
        "test-00001-of-00002": rows[10:],
        "dev-00000-of-00001": rows[:1],
    }.items():
        parquet.write_table(pyarrow.Table.from_pylist(part), tmp_path / f"hub/data/{name}.parquet", row_group_size=150)
    (tmp_path / "list.json").write_text(json.dumps(rows, indent=1), encoding="utf-16", newline="\r\n")
    # The damaged row is not chosen, so it is never examined.
    write_rows(tmp_path / "rows.jsonl", *rows, row(999, FAIL_TO_PASS="["))

    found = [load_suite(tmp_path / name, tasks="*-123").tasks for name in ("hub", "list.json", "rows.jsonl")]

    assert len({content_hash(task) for (task,) in found}) == 1
    (task,) = found[0]
    assert task.environment.image == "swebench/sweb.eval.x86_64.pallets_1776_flask-123:latest"
    assert task.steps[0].prompt == "add subtracts.\r\nIt should add."
    assert task.metadata == {"category": "pallets/flask", "date": "2023-04-14"}
    assert "\npytest -rA tests/test_new.py tests/test_old.py\n" in instance_of(task).script
    assert len(list(task.origin.scratch.rglob("solution.patch"))) == 1
    with pytest.raises(BadInput, match="Choose from: dev, test"):
        load_suite(tmp_path / "hub", split="other")
    (tmp_path / "hub/data/test-00001-of-00002.parquet").unlink()
    with pytest.raises(BadInput, match="has 1 of 2 files"):
        load_suite(tmp_path / "hub")


def test_a_suite_with_a_data_folder_keeps_its_format(suite):
    (suite / "test.parquet").write_text("")
    write_rows(suite / "lite.jsonl", row())
    assert load_suite(suite).format == "native"


def test_a_row_that_cannot_be_graded_stays_with_its_cause(tmp_path):
    own = {"image": "mine:1", "eval_script": "#!/bin/bash\nmake test\n", "log_parser": "parse_log_flask"}
    causes = {
        "": row(0, **own),
        "version: Input should be a valid string": row(1, version=2.3),
        "no Python test command for some/where": row(2, repo="some/where"),
        "no FAIL_TO_PASS": row(3, FAIL_TO_PASS="[]"),
        "SWE-bench-Live": row(4, test_cmds=["pytest"]),
        "needs swebench 5": row(5, **own, eval_type="fail_only"),
        "no Python profile": smith_row(repo="swesmith/other"),
    }
    tasks = load_suite(write_rows(tmp_path / "rows.jsonl", *causes.values())).tasks
    assert [cause for cause, task in zip(causes, tasks, strict=True) if cause not in (task.problem or "")] == []
    assert (tasks[0].problem, tasks[0].environment.image) == (None, "mine:1")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.jsonl", json.dumps(row()) + '\n{"repo": "a', "not valid JSON or JSON Lines.*line 2"),
        ("other.jsonl", '{"prompt": "hi"}', "entry 1 is not a row"),
        ("empty.jsonl", "", "has no rows"),
        ("pointer.parquet", "version 1\noid sha256:0\n", "git lfs pull"),
        ("predictions.jsonl", '{"instance_id": "a", "model_patch": ""}', "--agent predictions"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInput, match=message):
        load_suite(tmp_path / name)


@pytest.mark.parametrize(
    ("log", "summary"),
    [
        ("XFAIL a[x,y]\nPASSED a[x,z]\nSKIPPED b\nFAILED c - why", "resolved, by 2 deciding tests"),
        ("PASSED a[x,y]\nFAILED a[x,z] - why\nPASSED b", "unresolved: not fixed: a[x"),
        ("SKIPPED a[x,y]", "unresolved: not fixed: a[x; broke: b"),
        (f"PASSED a[x,y]\nPASSED b{END}>>>>> Test Exit Code: 1", "unresolved: the tests ended with exit code 1"),
        ("SyntaxError", "unresolved: no test was reported"),
    ],
)
def test_the_rules_of_resolution(log, summary):
    fields = {"script": "", "timeout": 1, "parser": "parse_log_pytest", "rules": "pass_and_fail", "environment": {}}
    instance = Instance(**fields, fail_to_pass=("a[x",), pass_to_pass=("b",))
    assert verdict(instance, START + log + END).summary.startswith(summary)


def test_real_logs_get_their_published_verdicts(tmp_path):
    folder = needs.sample("swe-bench")
    name = "pydantic__pydantic.acb0f10f.pr_8316"
    # This log has no row, and its report has the lists.
    lists = json.loads((folder / f"logs/{name}.report.json").read_text())["tests_status"]
    lists = {key: lists[key]["success"] + lists[key]["failure"] for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    rebuilt = smith_row(instance_id=name, repo="swesmith/pydantic__pydantic.acb0f10f", **lists)
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_text().split("\n") if line]
    tasks = {t.id: t for t in load_suite(write_rows(tmp_path / "all.jsonl", *map(json.loads, lines), rebuilt)).tasks}
    published = json.loads((folder / "logs/verdicts.json").read_text())

    def resolved(name):
        log = (folder / f"logs/{name}.log").read_text()
        return {"resolved": verdict(instance_of(tasks[name]), log if START in log else START + log + END).passed}

    assert len(published) == 8
    assert {name: resolved(name) for name in published} == published


@pytest.mark.parametrize("name", ["lite.jsonl", "data/lite.ndjson"])
def test_a_folder_stands_for_its_only_file_of_rows(tmp_path, name):
    folder = write_files(tmp_path / "clone", {"README.md": "Rows.", "package.json": "{}", name: json.dumps(row())})
    for given in ({}, {"format": "swe-bench"}):
        suite = load_suite(folder, **given)
        assert (suite.format, [task.id for task in suite.tasks]) == ("swe-bench", ["pallets__flask-1"])
    write_rows(folder / "more.jsonl", row(2))
    with pytest.raises(BadInput, match=rf"several files of rows \({name}, more.jsonl\). Name one"):
        load_suite(folder)
