"""The workload as an Inspect AI task: two file tools in its `local` sandbox, which isolates nothing."""

from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox


@tool
def read():
    async def execute(path: str) -> str:
        """Show a text file.

        Args:
            path: The file.
        """
        return await sandbox().read_file(path)

    return execute


@tool
def replace():
    async def execute(path: str, old_text: str, new_text: str) -> str:
        """Replace text in a file.

        Args:
            path: The file.
            old_text: Text from the file.
            new_text: What takes its place.
        """
        await sandbox().write_file(path, (await sandbox().read_file(path)).replace(old_text, new_text))
        return "Edited."

    return execute


@scorer(metrics=[accuracy()])
def same_file():
    async def score(state, target) -> Score:
        same = await sandbox().read_file("calc.py") == Path(target.text).read_text()
        return Score(value=CORRECT if same else INCORRECT)

    return score


@task
def fix_bugs(suite: str) -> Task:
    samples = [
        Sample(
            id=folder.name,
            input=(folder / "prompt.md").read_text(),
            files={"calc.py": str(folder / "input/calc.py")},
            target=str(folder / "expected/calc.py"),
        )
        for folder in sorted(Path(suite).iterdir())
    ]
    return Task(samples, solver=[use_tools(read(), replace()), generate()], scorer=same_file(), sandbox="local")
