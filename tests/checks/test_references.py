import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.suites import write_files

PATCH = """diff --git a/a.txt b/a.txt
--- a/a.txt
+++ b/a.txt
@@ -1 +1 @@
-bad
+good
diff --git a/old.sh b/new.sh
old mode 100644
new mode 100755
similarity index 100%
rename from old.sh
rename to new.sh
"""
SCRIPT = '#!/bin/sh\r\ncp "$(dirname "$0")/a.txt" .; mv old.sh new.sh; chmod +x new.sh\r\n'
TASK = {
    "prompt.md": "Make it good.",
    "input/a.txt": "bad\n",
    "input/old.sh": "true\n",
    "task.toml": '[[grade]]\ntype = "command"\nrun = "grep good a.txt && test -x new.sh -a ! -e old.sh"',
}


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
@pytest.mark.parametrize(
    "reference",
    [
        {"solution.patch": PATCH},
        {"solution.patch": "\ufeff" + PATCH.replace("\n", "\r\n")},
        {"solution/solve.sh": SCRIPT, "solution/a.txt": "good\n"},
    ],
)
def test_a_patch_or_a_script_is_a_reference_in_any_sandbox(reference, sandbox):
    needs.bubblewrap()
    write_files("task", TASK | reference)
    (row,) = proctor.run("task", agent="oracle", sandbox=sandbox).trials
    assert (row.status, row.changed) == ("passed", ("a.txt", "new.sh", "old.sh"))


def test_check_tries_a_patch():
    needs.bubblewrap()
    write_files("task", TASK | {"solution.patch": PATCH.replace("+good", "+poor")})
    assert [problem.kind for problem in proctor.check("task", repeats=1).tasks[0].problems] == ["reference_fails"]


@pytest.mark.parametrize("patch", [PATCH.replace("-bad", "-other"), "", "no patch", PATCH.replace("a.txt", "../a.txt")])
def test_a_patch_that_does_not_apply_is_refused(patch):
    write_files("task", TASK | {"solution.patch": patch})
    assert "solution.patch: does not apply" in refusal(proctor.run, "task", agent="noop")
