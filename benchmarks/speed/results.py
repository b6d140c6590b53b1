"""Figures and targets, and their Markdown."""

import operator
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    what: str
    measured: float | None
    bound: str
    limit: float
    unit: str

    def row(self) -> list[str]:
        wanted = f"{self.bound} {self.limit:g}{self.unit}"
        if self.measured is None:
            return [self.what, "", wanted, "not measured"]
        met = _BOUNDS[self.bound](self.measured, self.limit)
        return [self.what, number(self.measured, self.unit), wanted, "met" if met else "**missed**"]


@dataclass(frozen=True)
class Result:
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    targets: Sequence[Target] = ()
    note: str = ""

    def markdown(self) -> str:
        return "\n\n".join(filter(None, [table(self.columns, self.rows) if self.rows else "", self.note]))


def number(value: float, unit: str = "") -> str:
    places = 0 if abs(value) >= 100 or value == round(value) else 1 if abs(value) >= 10 else 2
    return f"{value:,.{places}f}{unit}"


def ratio(over: float | None, under: float | None) -> float | None:
    """None also where noise has made a difference of two times negative."""
    return over / under if over is not None and under is not None and over > 0 and under > 0 else None


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def hardware() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"
    )
