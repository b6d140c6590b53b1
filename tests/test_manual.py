"""The manual's commands run, its examples are valid, its links resolve, and it leaves out no command or setting."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from proctor.agents import AGENTS
from proctor.analysis.report import Report, VariantRow
from proctor.analysis.trials import TrialRow
from proctor.cli import flags
from proctor.cli.main import main
from proctor.core.manifest import Manifest
from proctor.core.userfiles import validate
from proctor.core.variant import ModelSettings, TakeoverRules
from proctor.graders import GRADERS, grader_for
from proctor.planning.settings import Layer, RunSettings, VariantSettings, layers_of, make_request, merge
from proctor.planning.variants import VARIANT_KEYS, Choices
from proctor.suites import READERS
from proctor.suites.filters import TaskFilter
from proctor.suites.native import TaskFile
from proctor.takeover.settings import TakeoverChoice

from support import needs

PROJECT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(PROJECT).as_posix(): path.read_text()
    for path in sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])
}
# The commands of these pages need a cluster, an engine or an install, so they are only parsed.
NOT_RUN = {f"docs/{name}.md" for name in ("reference/extending", "performance", "reference/sandboxes")}
SANDBOXED = {"docs/reference/agents.md", "docs/guides/scored-tasks.md"}
FENCED = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
INDENTED = re.compile(r"(?<=\n\n)(?:    .*\n)+")
SETTINGS = [
    *(RunSettings, VariantSettings, ModelSettings, Choices, TaskFilter, TakeoverChoice, TakeoverRules),
    *(registry.load(name).Options for registry in (AGENTS, READERS) for name in registry.names()),
]
KEYS = VARIANT_KEYS.union(*(model.model_fields for model in SETTINGS))


class Block(NamedTuple):
    language: str
    marks: dict[str, str]
    text: str


def blocks_of(page):
    for info, text in FENCED.findall(PAGES[page]):
        language, *marks = info.split() or [""]
        yield Block(language, dict(mark.split("=") for mark in marks), text)


def prose_of(page):
    return FENCED.sub("", PAGES[page])


def runs(block):
    return block.language == "sh" and "needs" not in block.marks


def commands_under(group, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*words, name), command
        if isinstance(command, click.Group):
            yield from commands_under(command, (*words, name))


COMMANDS = dict(commands_under(main))


def parse(line):
    """Raises unless the real command line accepts it."""
    words = shlex.split(re.split(r" [>|] ", line)[0], comments=True)[1:]
    name = tuple(words[:2]) if tuple(words[:2]) in COMMANDS else tuple(words[:1])
    given = COMMANDS[name].make_context(name[-1], words[len(name) :]).params
    if name in [("run",), ("ci",)]:
        request = make_request(None, flags.settings_from({"assignments": given["assignments"]}))
        check_settings(layers_of(request)[1].values)


def check_settings(table, also=()):
    layer = Layer(table, "the example", PROJECT)
    layer.refuse_unknown({*KEYS, *also})
    for model in SETTINGS:
        merge(model, [layer])


def check_toml(text):
    table = tomllib.loads(text)
    if "project" in table:
        return
    if "suite" not in table and ("grade" in table or table.keys() == {"install"}):
        for spec in validate(TaskFile, table, "the example", PROJECT).grade:
            grader_for(spec)
        return
    check_settings(table)
    for variant in table.get("variants", ()):
        check_settings(variant, also=["name"])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if page not in NOT_RUN and any(map(runs, blocks_of(page)))])
def test_the_commands_run(page, proctor, model):
    if page in SANDBOXED:
        needs.bubblewrap()
    shutil.copytree(PROJECT / "examples", proctor.folder / "examples")
    env = proctor.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{proctor.env['PATH']}"}
    for block in blocks_of(page):
        if "file" in block.marks:
            (proctor.folder / block.marks["file"]).write_text(block.text)
        elif runs(block):
            # Only the last command may end with the marked code.
            *first, last = block.text.replace("\\\n", "").splitlines()
            script = "\n".join(["set -e", *first, "set +e", last, f"test $? = {block.marks.get('exit', 0)}"])
            done = subprocess.run(["sh", "-c", script], cwd=proctor.folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{block.text}\n{done.stdout}\n{done.stderr}"
    # Two guides promise more than an exit code.
    if page.endswith("takeover.md"):
        assert (proctor.folder / "data/train.jsonl").read_text()
    if page.endswith("scored-tasks.md"):
        assert proctor.report("rehearsal")["passed"] == 1


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_are_valid(page):
    indented = [re.sub(r"(?m)^    ", "", text) for text in INDENTED.findall(prose_of(page))]
    shell = [block.text for block in blocks_of(page) if block.language == "sh"]
    for line in "\n".join(shell + indented).replace("\\\n", "").splitlines():
        if line.startswith("proctor "):
            assert page in NOT_RUN or f"    {line}" not in PAGES[page], f"put this in an sh block: {line}"
            parse(line)
    for block in blocks_of(page):
        assert block.marks.keys() <= {"needs", "exit", "file"}
        checks = {"toml": check_toml, "json": json.loads, "python": lambda text: compile(text, page, "exec")}
        if block.language in checks:
            checks[block.language](block.text)


@pytest.mark.parametrize(
    "check",
    [
        lambda: parse("proctor run starter --modle sim/perfect"),
        lambda: parse("proctor run starter --set repeat=3"),
        lambda: check_toml("repeats = 0"),
        lambda: check_toml("[[variants]]\ntool = 'read'"),
        lambda: check_toml("[[grade]]\ntype = 'command'"),
    ],
)
def test_a_wrong_example_is_caught(check):
    with pytest.raises(Exception, match=r"modle|repeat|tool|run"):
        check()


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = os.path.normpath(Path(page).parent / path) if path else page
        assert (PROJECT / target).exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []


def missing_from(text, names):
    """Those that the text does not show as code, either as a key or as a flag."""
    code = " ".join(re.findall(r"`[^`]+`", text.replace("```", "`")))
    words = {word.strip("-").replace("-", "_") for word in re.findall(r"[\w-]+", code)}
    return sorted({name for name in names if name.strip("-").replace("-", "_") not in words})


def test_the_generated_pages_are_up_to_date(tmp_path):
    # In a new process, as Click caches a command's help flag from whichever test used it first.
    subprocess.run([sys.executable, PROJECT / "scripts/reference.py", tmp_path], check=True)
    for name in ("commands.md", "settings.md"):
        assert PAGES[f"docs/reference/{name}"] == (tmp_path / name).read_text(), "run `make reference`"


def test_the_settings_page_has_every_key_that_an_experiment_accepts():
    missing = missing_from(PAGES["docs/reference/settings.md"], KEYS)
    assert [key for key in missing if key.removeprefix("teacher_") not in ModelSettings.model_fields] == []


def test_the_written_pages_explain_every_command_agent_grader_and_format():
    manual = "\n".join(text for text in PAGES.values() if not text.startswith("<!-- Written by"))
    assert [name for name in COMMANDS if f"proctor {' '.join(name)}" not in manual] == []
    assert missing_from(manual, {*AGENTS.names(), *GRADERS.names(), *READERS.names()}) == []


def test_every_stored_and_reported_key_is_in_the_manual():
    keys = [key for model in (Manifest, Report, VariantRow, TrialRow) for key in model.model_fields]
    assert missing_from(PAGES["docs/reference/run-directory.md"] + PAGES["docs/reference/statistics.md"], keys) == []
