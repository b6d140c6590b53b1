"""The names that other people's code relies on."""

import re
import subprocess
import sys

import pytest

import proctor
from proctor import plugin

from support.users import PROJECT


@pytest.mark.parametrize(("module", "page"), [(proctor, "python.md"), (plugin, "extending.md")])
def test_every_public_name_exists_and_is_documented(module, page):
    text = (PROJECT / "docs/reference" / page).read_text()
    for name in module.__all__:
        assert getattr(module, name).__name__ == name and re.search(rf"`{name}[`(]", text), name


def test_a_name_imports_only_what_it_needs():
    script = "import sys, proctor; print(*sys.modules); proctor.load; print(*sys.modules)"
    at_first, in_use = map(str.split, subprocess.check_output([sys.executable, "-c", script], text=True).splitlines())
    assert "pydantic" not in at_first
    assert not {"aiohttp", "numpy", "rich", "ray", "proctor.generate", "proctor.engine"} & set(in_use)


def test_the_examples_in_the_manual_run(tmp_path):
    page = (PROJECT / "docs/reference/python.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "trials.csv").read_text().count("sim/sloppy") >= 2
