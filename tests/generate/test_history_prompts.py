"""What a prompt from history says: the message, and what the hidden tests need that no agent could guess."""

import pytest

from proctor.generate.history.candidates import Patches, candidates
from proctor.generate.history.interface import interface_of
from proctor.generate.history.prompts import described, giveaway, message_of
from proctor.generate.history.repository import Repository as Copy

from support.repositories import Repository


def newest(tmp_path, before, after, message="Change"):
    made = Repository(tmp_path / "repo")
    made.commit("Start", before)
    made.commit(message, after)
    copy = Copy(made.path, "HEAD")
    return copy, next(candidates(copy, None, 300))


@pytest.mark.parametrize(
    ("message", "cleaned"),
    [
        ("fix(parse): keep zeros (#12) [skip ci]", "fix(parse): keep zeros"),
        ("Keep zeros\r\n\r\nCloses: #1, #2\r\nCo-Authored-By: Test <t@localhost>", "Keep zeros"),
        (
            "Keep zeros\n\nAs [the spec](https://example.com/a) says.\n<!-- a\nnote -->",
            "Keep zeros\n\nAs the spec says.",
        ),
        ("Keep zeros\n\nPR-URL: https://example.com/1\nChange-Id: I0a\n(cherry picked from commit 0a1b)", "Keep zeros"),
        ("Fixes #3: keep zeros\n\nNote: they count.\n\n- [x] Tests", "keep zeros\n\nNote: they count."),
        ("Keep zeros\n\nBug: a leading zero is lost", "Keep zeros\n\nBug: a leading zero is lost"),
    ],
)
def test_a_message_loses_only_what_points_elsewhere(tmp_path, message, cleaned):
    assert message_of(newest(tmp_path, {"a": "1"}, {"a": "2"}, message)[1]) == cleaned


@pytest.mark.parametrize(
    ("before", "after", "wanted"),
    [
        (
            {"p/a.py": "class A:\n    def get(self, key): ...\n    def put(self, safe=False): ...\n"},
            {
                "p/a.py": "LIMIT = 99\ndef _secret(): ...\nclass A:\n    def get(\n        self, key,  # why\n"
                "        default=None,\n    ):\n        self.misses = 99\n"
                "        raise KeyError(f'{key} is not stored')\n"
                "    def put(self, safe=True): ...\n    @property\n    def size(self) -> int:\n        return 99\n",
                "tests/test_a.py": "a.get(1, 2), a.put(), a.size, a.misses, LIMIT\nraises('not stored')\n",
            },
            "In `p/a.py`:\n- `LIMIT`\n- `def get(self, key, default=None)`, in `A`\n"
            "- `@property def size(self) -> int`, in `A`\nTests use these new names: `misses`.\n"
            "Tests expect these new texts:\n- `not stored`",
        ),
        (
            {"a.ts": "export function old(a: string) { return a }\n"},
            {
                "+a.ts": "export const trim = (text: string, opts?: Options): string =>"
                " { const n = opts.maxLength ?? 99 }\n"
                "res.links = function (links) { return 99 }\nfunction secret() {}\n",
                "a.test.ts": "const n = trim('a', { maxLength: 1 }); res.links({}); old('a')\n",
            },
            "In `a.ts`:\n- `trim = (text: string, opts?: Options): string`\n- `res.links = function (links)`\n"
            "Tests use these new names: `maxLength`.",
        ),
        (
            {"a.go": "package a\ntype Set struct {\n}\n"},
            {
                "a.go": "package a\ntype Set struct {\n\tStrict bool // why\n}\nconst Most = 99\nfunc secret() {}\n"
                "func (s *Set) Has(n int) (bool, error) { return n == 99, nil }\n",
                "a_test.go": "package a\nvar ok, _ = (&Set{Strict: true}).Has(Most)\n",
            },
            "In `a.go`:\n- `Strict bool`, in `Set`\n- `Most`\n- `func (s *Set) Has(n int) (bool, error)`",
        ),
    ],
    ids=["python", "typescript", "go"],
)
def test_what_the_tests_call_is_named_without_bodies_values_or_private_helpers(tmp_path, before, after, wanted):
    copy, change = newest(tmp_path, before, after)
    interface = interface_of(change, Patches.of(change, copy), *map(copy.files_at, (change.base, "HEAD")))
    assert "\n".join(list(described(interface))[1:]) == wanted


@pytest.mark.parametrize(
    ("issue", "shown"),
    [
        ("`mean([])` raises, and should give 0.", None),
        ("It ends in `return total / len(values)`.", None),
        ("Add:\n\n    if len( values )==0:", "if len(values) == 0:"),
        ("Call _empty_mean for that.", "_empty_mean"),
        ("```diff\n+x\n```", "a diff"),
    ],
)
def test_an_issue_that_shows_the_fix_is_caught(tmp_path, issue, shown):
    end = "    return total / len(values)\n"
    fixed = f"def _empty_mean():\n    return 0\ndef mean(values):\n    if len(values) == 0:\n        return 0\n{end}"
    after = {"a.py": fixed, "test_a.py": "assert mean([]) == 0\n"}
    copy, change = newest(tmp_path, {"a.py": f"def mean(values):\n{end}"}, after)
    assert giveaway(issue, Patches.of(change, copy), "") == shown
