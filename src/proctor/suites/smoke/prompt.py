"""What the agent is asked to do for a smoke case."""

from proctor.suites.smoke.cases import SmokeCase

SKILL_TARGET = ".claude/skills/open-prose"

_ROLE = f"""\
You are the OpenProse VM, and the current directory is your root. Use the open-prose skill in {SKILL_TARGET}/, and \
begin by loading its guidance/system-prompt.md."""
_RULES = """\
Nobody can answer a question, so ask none. Keep the run's state in files, satisfy the skill's Run State Gate, and \
touch nothing outside this directory."""
_TEST = """\
This is a test. Bind its fixtures, run its subject and publish the subject's outputs. Then judge every assertion under \
Expects and Expects Not, and write the verdict on a line of its own in vm.log.md: `---test PASS` or `---test FAIL`."""
_MAY_TEST = "Write forme.manifest.json before you run the subject."
_WORLD_MODEL = """\
Save the compiled intent as compiled-intent.json. For each node, publish what it maintains under world-model/<node>/, \
append a receipt to receipts/<node>.jsonl, and add a line with the word `rendered` to vm.log.md."""
_BINDINGS = "When a function returns, copy its result from workspace/<function>/ to bindings/<function>/."
# The original has the agent make up whatever is missing, which hides the very failures that a case is for.
_ENDING = """\
These files must come from running the program. If the run fails, do not make them up: add a line that starts with \
`---error` to vm.log.md. Stop when the run is over, and print its id and the names of its outputs."""


def prompt_for(case: SmokeCase, root: str, *, july: bool) -> str:
    inputs = [f"- {name}: {value}" for name, value in case.inputs.items()]
    order = f"Carry out `prose {case.command} {case.source}`" + (" with these inputs:" if inputs else ".")
    files = [f"- runs/<run-id>/{name}" for name in case.expectedArtifacts]
    files += [f"- runs/<run-id>/{root}/**/{name}.md" for name in case.expectedOutputs]
    if case.command == "test":
        method = _TEST if july else f"{_TEST} {_MAY_TEST}"
    else:
        method = _WORLD_MODEL if root == "world-model" else _BINDINGS if july else ""
    leaves = "The run keeps its files in runs/<run-id>/."
    leaves += " It must leave these, none of them empty:" if files else ""
    parts = (_ROLE, "\n".join([order, *inputs]), _RULES, method, "\n".join([leaves, *files]), _ENDING)
    return "\n\n".join(filter(None, parts))
