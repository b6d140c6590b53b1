import codecs
import re
import tomllib

import pytest

from proctor.api.generating import generate_suite
from proctor.core.errors import BadInput
from proctor.generate.bugs.mutations import MUTATIONS

from support.cli import statuses
from support.sources import read_files, sample, tasks_in, write_files

_ONLY_JAVASCRIPT = {"swap-nullish", "remove-optional-chain"}
_MEANINGLESS = {"py": _ONLY_JAVASCRIPT, "js": set(), "ts": set(), "rs": _ONLY_JAVASCRIPT}
_MEANINGLESS["go"] = {*_ONLY_JAVASCRIPT, "swap-named-imports"}


@pytest.fixture(scope="module", params=sorted(_MEANINGLESS))
def made(request, tmp_path_factory):
    folder, suffix = tmp_path_factory.mktemp("made"), request.param
    files = {f"part{i}.{suffix}": sample(suffix, functions) for i, functions in enumerate((1, 2, 2, 3, 6, 7, 12, 15))}
    generate_suite(write_files(folder / "source", files), folder / "suite", count=90)
    return suffix, tasks_in(folder / "suite")


def solve(prompt, text):
    """Follow the prompt, knowing nothing else."""
    if misspelt := re.search(r"`(\w+)` is written", prompt):
        name = misspelt[1]
        (wrong,) = {word for word in re.findall(r"\w+", text) if word != name and sorted(word) == sorted(name)}
        return text.replace(wrong, name)
    lines = text.splitlines()
    for passage in re.findall(r"```\w+\n(.*?)\n```", prompt, re.DOTALL):
        wanted = passage.split("\n")
        heads = ([row for row in range(len(lines)) if lines[row : row + n] == wanted[:n]] for n in range(1, 99))
        (start,) = next(rows for rows in heads if len(rows) == 1)
        # It ends where the most lines agree with its end, and the nearest such place.
        ends = range(
            start + agreeing(lines[start:][::-1], wanted[::-1]) + 1, min(start + 2 * len(wanted) + 3, len(lines)) + 1
        )
        lines[start : max(ends, key=lambda end: agreeing(lines[start:end], wanted))] = wanted
    return "\n".join(lines) + "\n"


def agreeing(found, wanted):
    pairs = list(zip(found[::-1], wanted[::-1], strict=False))
    return next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))


def test_every_mutation_with_a_meaning_and_every_level_is_made(made):
    suffix, tasks = made
    assert {m["mutation"] for _, _, m in tasks} == {m.name for m in MUTATIONS} - _MEANINGLESS[suffix]
    least = {"easy": 0, "medium": 2, "hard": 5, "nightmare": 8}
    assert {m["difficulty"] for _, _, m in tasks} == set(least)
    for _, prompt, metadata in tasks:
        assert metadata["difficulty_score"] >= least[metadata["difficulty"]]
        assert bool(re.search(r"[Ll]ines \d", prompt)) == (metadata["difficulty"] == "easy")
        assert metadata["context"]["is_repeated_line"] or metadata["difficulty"] != "nightmare"
        if named := re.search(r"mistake, in `(\w+)`", prompt):
            assert named[1] == metadata["context"]["containing_function"]


def test_the_prompt_alone_gives_the_answer_and_prose_is_untouched(made):
    for folder, prompt, metadata in made[1]:
        wrong, right = ((folder / side / metadata["file_path"]).read_text() for side in ("input", "expected"))
        assert wrong != right
        prose = r'(?m)(?:#|//).*$|""".*"""'
        assert sorted(re.findall(prose, wrong)) == sorted(re.findall(prose, right))
        if metadata["mutation"] == "duplicate-block":
            assert wrong.count(metadata["mutated_snippet"]) == 1 + right.count(metadata["mutated_snippet"])
        else:
            assert solve(prompt, wrong) == right, folder.name
        if made[0] == "py":
            compile(wrong, folder.name, "exec")


def test_a_mixed_nullish_operator_is_never_made(tmp_path):
    body = "".join(f"export const v{n} = a{n} || b || c;\nexport const w{n} = a{n} ?? b;\n\n\n\n" for n in range(6))
    generate_suite(write_files(tmp_path / "source", {"a.mjs": body}), tmp_path / "suite", count=50)
    swaps = [metadata for _, _, metadata in tasks_in(tmp_path / "suite") if metadata["mutation"] == "swap-nullish"]
    assert {metadata["original_snippet"] for metadata in swaps} == {"??"}


def test_a_suite_is_sound_and_keeps_crlf_and_bom(proctor, tmp_path):
    windows = codecs.BOM_UTF8 + sample("py").replace("run-", "rün-").replace("\n", "\r\n").encode()
    files = {"ré sumé.py": windows, "a.go": sample("go"), "b.js": sample("js") + "const s = `a\nb`;\n"}
    write_files(tmp_path / "source", files)
    proctor("generate", "source", "--out", "suite", "--count", 9)
    compared = {}
    for folder, _, metadata in tasks_in(tmp_path / "suite"):
        compared[metadata["file_path"]] = tomllib.loads((folder / "task.toml").read_text())["grade"][0]["compare"]
        if metadata["language"] == "python":
            wrong = (folder / "input/ré sumé.py").read_bytes()
            assert wrong.startswith(codecs.BOM_UTF8) and wrong.count(b"\n") == wrong.count(b"\r\n")
            assert (folder / "expected/ré sumé.py").read_bytes() == windows
    assert compared == {"ré sumé.py": "bytes", "a.go": "lines", "b.js": "bytes"}
    proctor("check", "suite")


def test_the_same_seed_gives_the_same_bytes(proctor, tmp_path):
    files = {f"{name}/m.{suffix}": sample(suffix, 3) for name in "abc" for suffix in ("py", "rs")}
    before = read_files(write_files(tmp_path / "one", files))
    write_files(tmp_path / "two", dict(reversed(files.items())))
    for kind in ("bugs", "refactors"):
        for source, hash_seed in (("one", "1"), ("two", "2")):
            proctor("generate", source, "--out", kind + source, "--kind", kind, env={"PYTHONHASHSEED": hash_seed})
        assert read_files(tmp_path / f"{kind}one") == read_files(tmp_path / f"{kind}two")
    generate_suite(tmp_path / "one", tmp_path / "other", seed=7)
    assert read_files(tmp_path / "other") != read_files(tmp_path / "bugsone")
    assert read_files(tmp_path / "one") == before


def test_only_the_authors_code_is_used_and_a_shortfall_is_told(proctor, tmp_path):
    code = sample("py")
    unused = ["secret.py", "lib/local.py", "vendor/a.py", "node_modules/a.py", "tests/a.py", "a_pb2.py"]
    files = dict.fromkeys([*unused, "lib/secret.py"], code) | {
        "lib/.gitignore": "local.py\n!secret.py\n",
        "made.py": f"# Code generated by a tool. DO NOT EDIT.\n{code}",
        "broken.py": f"{code}def (:\n",
        "huge.py": code + "#\n" * 600_000,
        "wide.py": code.encode("utf-16"),
        "mixed.py": code.replace("\n", "\r\n", 1),
    }
    write_files(tmp_path / "repository", {".git/HEAD": "", ".gitignore": "secret.py\n", "outside.py": code})
    (write_files(tmp_path / "repository/src", files) / "link.py").symlink_to("../outside.py")
    said = proctor("generate", "repository/src", "--out", "suite", "--count", 500).stderr
    assert {metadata["file_path"] for _, _, metadata in tasks_in(tmp_path / "suite")} == {"lib/secret.py"}
    assert "fewer than the 500" in said
    assert "2 generated, 1 linked, 1 not UTF-8, 1 oversized, 1 unparsable, 1 with mixed line ends" in said


@pytest.mark.parametrize(
    ("source", "out", "options", "cause"),
    [
        ("source", "full", {}, "not an empty folder"),
        ("source", "source/suite", {}, "lies inside"),
        ("source", "full/note/suite", {}, "cannot be written"),
        ("missing", "suite", {}, "not a folder"),
        ("full", "suite", {}, "no task could be made"),
        ("source", "suite", {"kind": "bug"}, "Did you mean 'bugs'"),
        ("source", "suite", {"count": 0}, "Ask for 1 to"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, source, out, options, cause):
    before = read_files(write_files(tmp_path, {"source/a.py": sample("py"), "full/note": "mine"}))
    with pytest.raises(BadInput, match=cause):
        generate_suite(tmp_path / source, tmp_path / out, **options)
    assert read_files(tmp_path) == before


def test_init_writes_a_working_experiment_and_overwrites_nothing(proctor, tmp_path):
    proctor("init", "mine")
    assert len(statuses(report := proctor.run("mine/experiment.toml", "--model", "sim/perfect"))) == 12
    assert set(statuses(report)) == {"passed"}
    proctor("check", "mine/suite")
    write_files(tmp_path / "taken", {"experiment.toml": "mine"})
    assert "exists" in proctor("init", "taken", expect=2).stderr
    assert read_files(tmp_path / "taken") == {"experiment.toml": b"mine"}


def test_a_passage_has_one_place_to_end_among_look_alikes(tmp_path):
    shared = "    low = a.low\n    high = b.high\n    return low + high\n\n\n"
    body = "".join(f"def f{n}(a, b):\n{shared}" for n in range(8))
    generate_suite(write_files(tmp_path / "source", {"a.py": body}), tmp_path / "suite", count=30)
    for folder, prompt, _ in tasks_in(tmp_path / "suite"):
        assert solve(prompt, (folder / "input/a.py").read_text()) == body, folder.name
