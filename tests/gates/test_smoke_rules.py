"""Each grading rule of a smoke case, broken alone. One real run holds all the cases."""

from support import needs
from support.smoke import PROGRAM, case, write_smoke

GOOD = """
mkdir -p runs/r/bindings/f runs/r/world-model/n runs/r/receipts && cd runs/r
cp ../../a.prose.md root.prose.md; echo 'n rendered' > vm.log.md; echo '{}' > receipts/n.jsonl
echo own-smoke-pass | tee bindings/f/answer.md > world-model/n/answer.md
"""
PASS = "echo '---test PASS' >> vm.log.md"
TEST = {"command": "test", "source": "test.prose.md"}
WORLD = {"outputRoot": "world-model"}
ASSERTIONS = """
### Expects
- `answer`: contains `own`
### Expects Not
- `answer`: contains `sorry`
- `__error.md` exists
"""
# What the agent does after good work, the case's keys, and the one problem that this must give.
CASES = {
    "good": ("", {}, None),
    "good-world": ("", WORLD, None),
    "good-test": (PASS, TEST, None),
    "pass-on-stdout": ("echo '---test PASS'", TEST, None),
    "no-runs": ("cd ../..; rm -r runs", {}, "runs/ holds no run folder"),
    "no-run-folder": ("cd ..; rm -r r; echo x > file", {}, "runs/ holds no run folder"),
    "error-on-stdout": ("echo '---error x'", {}, "a line of its stdout starts with '---error'"),
    "error-on-stderr": ("echo '---error x' >&2", {}, "a line of its stderr starts with '---error'"),
    "error-in-old-run": (
        "mkdir ../z; echo ---error > ../z/log; touch -t 200001010000 ../z",
        {},
        "a line of runs/z/log starts with '---error'",
    ),
    "test-failed": (
        f"{PASS}; echo '---test FAIL' >> vm.log.md",
        TEST,
        "a line of runs/r/vm.log.md starts with '---test FAIL'",
    ),
    "near-markers": ("printf ' ---error\\n---ERROR\\n' >> vm.log.md; echo ---error > ../../notes", {}, None),
    "marker-in-copied-source": ("cp ../../quotes.prose.md root.prose.md", {"source": "quotes.prose.md"}, None),
    "no-verdict": ("", TEST, "no line starts with '---test PASS'"),
    "quoted-verdict": ("echo '---test PASS' >> root.prose.md", TEST, "no line starts with '---test PASS'"),
    "artifact-missing": ("mv vm.log.md bindings/", {}, "runs/r/vm.log.md is missing"),
    "artifact-blank": ("echo ' ' > vm.log.md", {}, "runs/r/vm.log.md is blank"),
    "artifact-link": ("ln -sf root.prose.md vm.log.md", {}, "runs/r/vm.log.md is missing"),
    "no-artifacts-wanted": ("rm vm.log.md root.prose.md", {"expectedArtifacts": []}, None),
    "newest-counts": ("cp -r . ../a; rm ../a/vm.log.md; touch -t 200001010000 .", {}, "runs/a/vm.log.md is missing"),
    "greater-name-in-a-tie": (
        "cp -r . ../s; rm ../s/vm.log.md; touch -t 200001010000 . ../s",
        {},
        "runs/s/vm.log.md is missing",
    ),
    "output-missing": ("rm -r bindings", {}, "runs/r/bindings/**/answer.md is missing"),
    "first-output-blank": ("mkdir bindings/a; : > bindings/a/answer.md", {}, "runs/r/bindings/a/answer.md is blank"),
    "no-phrase": (
        "echo hi > bindings/f/answer.md",
        {},
        "runs/r/bindings/f/answer.md does not contain 'own-smoke-pass'",
    ),
    "no-receipt": (": > receipts/n.jsonl", WORLD, "runs/r/receipts/n.jsonl is blank"),
    "second-receipt": (": > receipts/a.jsonl", WORLD, None),
    "not-rendered": ("echo 'n not rendered' > vm.log.md", WORLD, "runs/r/vm.log.md does not match"),
    "false-verdict": (f"{PASS}; echo hi > bindings/f/answer.md", TEST, "does not contain 'own'"),
    "unwanted-phrase": (f"{PASS}; echo sorry >> bindings/f/answer.md", TEST, "contains 'sorry'"),
    "unwanted-file": (f"{PASS}; echo x > bindings/__error.md", TEST, "runs/r/bindings/__error.md must not exist"),
    "timeout": ("sleep 600", {"timeoutSeconds": 4}, "the agent's stop reason is timeout"),
    "crash": ("exit 1", {}, "the agent's stop reason is crashed"),
}


def test_each_rule_fails_a_case_alone(proctor, tmp_path):
    needs.bubblewrap()
    files = {f"{name}.act.prose.md": GOOD + act for name, (act, _, _) in CASES.items()}
    files |= {"test.prose.md": ASSERTIONS, "quotes.prose.md": f"{PROGRAM}\n---error is how a failure is logged\n"}
    cases = [
        case(name, **{"outputRoot": "bindings", "workspaceSources": ["a.prose.md", f"{name}.act.prose.md"]} | keys)
        for name, (_, keys, _) in CASES.items()
    ]
    flags = ("--agent", "command", "--command", "sh *.act.prose.md", "--jobs", 3)
    first = proctor.run(write_smoke(tmp_path, cases, files), *flags)
    proctor("regrade", "out")
    again = proctor.report()
    assert [trial["findings"] for trial in again["trials"]] == [trial["findings"] for trial in first["trials"]]

    trials = {trial["task"]: trial for trial in again["trials"]}
    for name, (_, _, problem) in CASES.items():
        trial = trials[name]
        assert trial["status"] == ("failed" if problem else "passed"), (name, trial["findings"], trial["error"])
        if problem:
            (found,) = trial["output"].splitlines()
            assert problem in found, name
