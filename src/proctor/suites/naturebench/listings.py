"""The lists beside NatureBench's packages: task sets, domains and papers."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.userfiles import plain_name, read_text


def task_set(path: Path) -> list[str]:
    """Return the ids in a task set, in order and without repeats."""
    ids = [_id_in(line, f"{path}: line {number}") for number, line in _lines(path)]
    if not ids:
        raise BadInput(f"{path}: names no task. Write one id on each line.")
    return list(dict.fromkeys(map(plain_name, ids)))


def domains(path: Path) -> dict[str, str]:
    """Return each task's domain, from a case_metadata.csv."""
    lines = read_text(path).split("\n")
    start = next((number for number, line in enumerate(lines) if "case_id" in line.lower()), 0)
    delimiter = max(",;\t|", key=lines[start].count)
    try:
        table = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True)
        header, *rows = [[" ".join(cell.split()) for cell in row] for row in table] or [[]]
    except csv.Error as error:
        raise BadInput(f"{path}: is not valid CSV: {error}.") from None
    header = [name.lower() for name in header]
    if not {"case_id", "domain"} <= set(header):
        raise BadInput(f"{path}: needs the columns case_id and domain. Name them in its first line.")
    cases = (dict(zip(header, row, strict=False)) for row in rows)
    return {plain_name(case["case_id"]): case["domain"] for case in cases if case.get("case_id") and case.get("domain")}


def papers(path: Path) -> dict[str, str]:
    """Return the title and DOI of each task's paper, from a judge_source_papers.jsonl."""
    entries = (_object(line, f"{path}: line {number}") for number, line in _lines(path))
    return {
        plain_name(str(entry.get("case_id"))): f"Title: {entry.get('paper_title')}\nDOI: {entry.get('paper_doi')}"
        for entry in entries
    }


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return ((number, line) for number, line in numbered if line and not line.startswith("#"))


def _id_in(line: str, where: str) -> str:
    if not line.startswith("{"):
        return line
    entry = _object(line, where)
    name = entry.get("task_name") or entry.get("name") or entry.get("task_file")
    if not isinstance(name, str):
        raise BadInput(f"{where}: names no task. Give it a task_name, name or task_file.")
    return name.strip()


def _object(line: str, where: str) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        raise BadInput(f"{where}: is not a JSON object. Fix that line.")
    return entry
