import ast
import re
import shutil
import subprocess
import sys

import pytest

from proctor.api.generating import generate_suite

from support.sources import read_files, tasks_in, write_files

_CORE = '''\
"""Prices. See scale."""
import math

LIMIT = 10
_STEP = 2


def scale(value, by=3):
    return value * by + LIMIT


def rescale(scale):
    # This scale is a parameter.
    twice = scale * _STEP
    twice += 1
    return twice


def total(values):
    """Uses scale."""
    found = [scale(v) for v in values]
    text = f"é{scale(1)}"
    return sum(found) + len(text)


def root(value):
    whole = math.isqrt(value)
    if whole < 0:
        raise ValueError(whole)
    return whole


class Shelf:
    def scale(self):
        return scale(2)

    def twice(self):
        return self.scale() + self.other(4)

    def other(self, scale):
        return scale


NAMES = [
{names}]
'''.replace("{names}", "".join(f"    'n{n}',\n" for n in range(120)) + """    "it's", r'raw', 'a\\n',\n""")
_PROJECT = {
    "src/shop/__init__.py": "",
    "src/shop/core.py": _CORE,
    "src/shop/cart.py": "import math\nfrom .core import root, scale\n\n\n"
    "def price():\n    return scale(1) + root(math.floor(9))\n",
    "src/shop/till.py": "from shop import core\nfrom shop.core import scale as grow\n\nSUM = core.scale(2) + grow(3)\n",
    "src/main.py": "from shop import cart, core, till\n"
    "print(cart.price(), till.SUM, *(vars(core)[n] for n in vars(core) if n.endswith('MES')))\n"
    "print(core.total([1, 2]), core.rescale(2), core.Shelf().twice())\n",
}


def output(folder):
    return subprocess.run([sys.executable, "-B", folder / "src/main.py"], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refactors")
    generate_suite(write_files(folder / "source", _PROJECT), folder / "suite", kind="refactors", count=50)
    return folder


def task(made, words):
    (folder,) = (folder for folder, prompt, _ in tasks_in(made / "suite") if words in prompt)
    return {path: data.decode() for path, data in read_files(folder / "expected").items()}


def test_all_five_kinds_are_sound_and_all_but_surgery_keep_the_behaviour(made, proctor, tmp_path):
    tasks = tasks_in(made / "suite")
    assert {metadata["category"] for _, _, metadata in tasks} == {"rename", "surgical", "block", "move", "overhaul"}
    proctor("check", made / "suite")
    before = output(made / "source")
    for folder, _, metadata in tasks:
        copy = shutil.copytree(made / "source", tmp_path / folder.name)
        shutil.copytree(folder / "expected", copy, dirs_exist_ok=True)
        assert (output(copy) == before) == (metadata["category"] != "surgical"), folder.name


def test_a_rename_follows_imports_and_leaves_look_alikes(made):
    files = task(made, "function `scale` of")
    assert "import root, do_scale" in files["src/shop/cart.py"]
    assert "import do_scale as grow\n\nSUM = core.do_scale(2) + grow(3)" in files["src/shop/till.py"]
    renamed = [line.strip() for line in files["src/shop/core.py"].splitlines() if "do_scale" in line]
    assert renamed == [
        "def do_scale(value, by=3):",
        "found = [do_scale(v) for v in values]",
        'text = f"é{do_scale(1)}"',
        "return do_scale(2)",
    ]


@pytest.mark.parametrize(
    "other",
    [
        {"src/a.py": "from shop import core\ngetattr(core, 'scale')\n"},
        {"src/a.py": "from shop.core import *\nscale(1)\n"},
        {"src/a.py": "from shop.cart import scale\n"},
        {"src/a.py": "def f(module):\n    return module.scale\n"},
        {"src/a.py": "from shop.core import scale\nprint scale\n"},
        {"src/a.py": '"""\n>>> scale(1)\n"""\n'},
        {"pyproject.toml": 'run = "shop.core:scale"\n'},
    ],
)
def test_a_use_that_cannot_be_traced_rules_a_rename_out(tmp_path, other):
    generate_suite(write_files(tmp_path / "source", _PROJECT | other), tmp_path / "suite", kind="refactors", count=50)
    assert not [prompt for _, prompt, _ in tasks_in(tmp_path / "suite") if "do_scale" in prompt]


def test_a_move_goes_to_the_only_user(made):
    files = task(made, "Only `src/shop/cart.py` uses the function `root`")
    assert "root" not in files["src/shop/core.py"]
    assert files["src/shop/cart.py"].startswith("import math\nfrom .core import scale\n\n\ndef _root(value):\n")
    assert "    return whole\n\n\ndef price():\n    return scale(1) + _root(" in files["src/shop/cart.py"]


def test_an_overhaul_keeps_its_exceptions(made):
    (text,) = task(made, "single-quoted").values()
    assert text.endswith("""    "n119",\n    "it's", r'raw', 'a\\n',\n]\n""")
    assert ast.dump(ast.parse(text)) == ast.dump(ast.parse(_CORE))


def test_a_block_prompt_holds_the_whole_answer(made):
    ((folder, prompt, _),) = (found for found in tasks_in(made / "suite") if found[2]["category"] == "block")
    text = _CORE
    for block, name in re.findall(r"```python\n(def (\w+).*?\n)```", prompt, re.DOTALL):
        text = re.sub(rf"(?m)^def {name}\(.*\n(    .*\n)+", block, text)
    assert text == (folder / "expected/src/shop/core.py").read_text() != _CORE
