"""SWE-bench and SWE-smith: data sets with a row for each instance."""

from pathlib import Path

from proctor.core.task import Suite
from proctor.core.text import count
from proctor.suites.base import Reader
from proctor.suites.swe_bench import files
from proctor.suites.swe_bench.tasks import SweBenchOptions, labelled, tasks_from


class SweBenchReader(Reader):
    Options = SweBenchOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_dir():
            return root.suffix.lower() in (".jsonl", ".ndjson") or files.holds_rows(root)
        # A suite of another format may have data files with such names.
        has_rows = any(files.holds_rows(paths[0]) for paths in files.splits(root).values())
        return has_rows and not any(any(root.glob(sign)) for sign in ("suite.toml", "prompt.md", "*/prompt.md"))

    def read(self, options: SweBenchOptions) -> Suite:
        paths = files.of_split(self.root, options.split)
        rows = [row for path in paths for row in files.rows(path, lambda row: self.wants(labelled(row)))]
        built = tasks_from([row for row in rows if self.wants(labelled(row))], options, self.scratch)
        tasks = tuple(built.get(task.id, task) for task in map(labelled, rows))
        note = (
            f"The data set has {count(len(tasks), 'instance')}. "
            "It is graded by its own harness's rules: only the patch is "
            "graded, without the files that git ignores, and an edited conftest.py stays."
        )
        return Suite(
            name=self.name if self.root.is_dir() else self.root.stem,
            format="swe-bench",
            tasks=tasks,
            agent_defaults={"builtin": {"tools": "read,ls,replace,write,bash"}},
            notes=(note,),
            counts_unusable=True,
        )
