"""Runs a package's evaluator, in the evaluator's own Python: `python wrapper.py FOLDER MARKER evaluate|check`."""

import ast
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path


def required_modules(node: ast.AST) -> "Iterator[str]":
    """Yield the modules that code imports, also in functions. One under `try` or `if` is optional, and left out."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
    elif not isinstance(node, (ast.Try, ast.If)):
        for child in ast.iter_child_nodes(node):
            yield from required_modules(child)


def main(folder: str, marker: str, action: str) -> None:
    script = Path(folder, "evaluator.py")
    sys.path[0] = folder
    sys.argv = [str(script)]
    spec = importlib.util.spec_from_file_location("evaluator", script)
    assert spec
    assert spec.loader
    module = sys.modules["evaluator"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    entry = getattr(module, "run_evaluation", None) or getattr(module, "main", None)
    if not callable(entry):
        sys.exit("evaluator.py has neither run_evaluation() nor main()")
    if action == "check":
        for name in required_modules(ast.parse(script.read_bytes())):
            if not importlib.util.find_spec(name.partition(".")[0]):
                sys.exit(f"ModuleNotFoundError: No module named {name!r}")
    result = entry() if action == "evaluate" else {}
    text = json.dumps(result, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    print(f"\n{marker}\n{text}", file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
