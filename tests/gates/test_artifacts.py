"""The artifacts grader in Proctor's own format."""

import pytest

from proctor import BadInput, run

from support.suites import write_files

SCHEMA = '{ path = "out.json", json_schema = { type = "object", required = ["n"], properties.n.type = "integer" } }'
TASKS = {
    "schema-kept": (f"files = [{SCHEMA}]", {"out.json": '\ufeff{"n": 1}'}, None),
    "schema-broken": (f"files = [{SCHEMA}]", {"out.json": '{"n": "1"}'}, "breaks its schema at $.n"),
    "not-json": (f"files = [{SCHEMA}]", {"out.json": '{"n": NaN}'}, "is not JSON"),
    "regex-kept": ("files = [{ path = '*.log', regex = '^ok \\d+$' }]", {"a.log": "x\r\nok 3\r\n"}, None),
    "regex-broken": ("files = [{ path = '*.log', regex = '^ok' }]", {"a.log": "not ok"}, "does not match"),
    "utf-16": ("required_markers = 'DONE'", {"log": "x\r\nDONE\r\n".encode("utf-16")}, None),
    "leading-nuls": ("required_markers = 'DONE'", {"log": b"\0\0\0\0\nDONE\n"}, None),
    "input-counts": ("files = ['given.txt']", {"given.txt": "x"}, None),
    "deleted-input": ("files = ['given.txt']", {"other": "x"}, "given.txt is missing"),
    "greatest-name": ("runs = 'r'\nfiles = ['a']", {"r/1/a": "x", "r/2/b": "x"}, "r/2/a is missing"),
    "marker": ("required_markers = 'DONE'", {"deep/log": "x\nDONE\n"}, None),
}


def write_task(folder, settings, expected):
    files = {"prompt.md": "Go.", "input/given.txt": "x", "task.toml": f'[[grade]]\ntype = "artifacts"\n{settings}\n'}
    write_files(folder, files | {f"expected/{name}": text for name, text in expected.items()})


def test_files_and_their_content(tmp_path):
    for name, (settings, expected, _) in TASKS.items():
        write_task(tmp_path / "suite" / name, settings, expected)
    trials = run(tmp_path / "suite", agent="oracle", out=tmp_path / "out").trials
    assert len(trials) == len(TASKS)
    for trial in trials:
        problem = TASKS[trial.task][2]
        assert trial.status == ("failed" if problem else "passed"), trial
        assert (problem or "") in trial.output
        assert [problem in check.detail for check in trial.checks if not check.passed] == ([True] if problem else [])


def test_each_rule_is_a_check(tmp_path):
    rules = "runs = 'r'\nfiles = ['a', 'b']\nabsent = 'a'\nrequired_markers = 'DONE'\nforbidden_markers = 'OOPS'"
    write_task(tmp_path / "suite/t", f"{rules}\nfail_on = 'timeout'", {"r/1/a": "OOPS\nDONE\n"})
    (trial,) = run(tmp_path / "suite", agent="oracle", out=tmp_path / "out").trials
    assert [(check.name, check.passed, check.detail) for check in trial.checks] == [
        ("stop reason", True, ""),
        ("run folder", True, ""),
        ("file a", True, ""),
        ("file b", False, "r/1/b is missing"),
        ("absent a", False, "r/1/a must not exist"),
        ("forbidden marker OOPS", False, "a line of r/1/a starts with 'OOPS'"),
        ("required marker DONE", True, ""),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "checks nothing"),
        ("files = ['../x']", "not a path in the workspace"),
        ("files = [{ path = 'x', regex = '(' }]", "not a regular expression"),
        ("files = [{ path = 'x', json_schema.type = 'thing' }]", "not a JSON Schema"),
        ("files = [{ path = 'x', contain = 'y' }]", "Did you mean 'contains'"),
    ],
)
def test_bad_settings_start_nothing(tmp_path, settings, message):
    write_task(tmp_path / "suite" / "task", settings, {"x": "y"})
    with pytest.raises(BadInput, match=message):
        run(tmp_path / "suite", agent="oracle", out=tmp_path / "out")
