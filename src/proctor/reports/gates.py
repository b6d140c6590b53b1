"""A gate's verdict for people, for GitHub and for JUnit readers. No text from a task or agent becomes a command."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from proctor.analysis.gates import Gate, TaskResult, VariantResult
from proctor.core.text import clip, printable
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import dollars, pass_rates, percent

_LISTED_RESULTS = 200
"""GitHub drops a step summary of more than 1 MiB."""
_DETAIL_CHARACTERS = 400
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def log_line(text: str) -> str:
    """Return text as one line that GitHub Actions cannot read as a command.

    GitHub obeys a line that starts with `::`, and `##[` anywhere in a line.
    """
    return re.sub("^::", ": :", " ".join(printable(text).split())).replace("##[", "## [")


def gate_blocks(gate: Gate) -> Iterator[Block]:
    yield Heading(f"Gate: {gate.status}", level=1)
    yield Paragraph(log_line(f"Reason: {gate.reason}"))
    yield from (Paragraph(log_line(note), warning=True) for note in gate.notes)
    if not gate.results:
        return
    results = sorted(gate.results, key=lambda r: (r.status == "pass", not r.gates, not r.failed))
    header = ("Status", "Task", "Variant", "Tier", "Passed", "Baseline", "Why")
    yield Table(header, [[*map(log_line, _cells(result))] for result in results[:_LISTED_RESULTS]], len(header))
    if len(results) > _LISTED_RESULTS:
        yield Paragraph(f"summary.json has the other {len(results) - _LISTED_RESULTS:,}.")
    yield Table(("Required tasks", "Pass rate", "Baseline", "Every repeat passes"), [*map(_rates, gate.variants)])
    if costs := [_costs(variant) for variant in gate.variants if variant.cost_usd or variant.baseline_cost_usd]:
        yield Table(("Cost of a trial", "This run", "Baseline"), costs)


def annotations(gate: Gate) -> Iterator[str]:
    """Yield GitHub annotations for a gate. The verdict comes first, as GitHub shows only ten of each level."""
    if gate.status != "pass":
        yield _annotation("error" if gate.status == "fail" else "notice", f"Proctor gate: {gate.status}", gate.reason)
    for result in gate.results:
        if result.passed < result.trials:
            level = "error" if result.gates and result.status != "pass" else "warning"
            yield _annotation(level, f"{result.task} ({result.variant})", _detail(result))


def junit(gate: Gate) -> bytes:
    """Return JUnit XML with a case for each task and variant, and one for the gate.

    An advisory task that fails counts as skipped.
    """
    suite = ElementTree.Element("testsuite", name="proctor")
    for result in gate.results:
        kind = {"fail": "failure", "error": "error"}.get(result.status)
        case = _case(
            suite, result.variant, result.task, kind and (kind if result.gates else "skipped"), _detail(result)
        )
        case.set("time", f"{result.seconds:.3f}")
    # A failure that a task's own case shows is not counted twice.
    unshown = gate.exit_code and not any(result.gates and result.status != "pass" for result in gate.results)
    if unshown or gate.status == "skip" or any(variant.failures for variant in gate.variants):
        _case(suite, "proctor", "gate", {0: "skipped", 1: "failure"}.get(gate.exit_code, "error"), gate.reason)
    paths = {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {name: str(len(suite.findall(path))) for name, path in paths.items()}
    suite.attrib |= totals
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _cells(result: TaskResult) -> tuple[str, ...]:
    why = clip(_detail(result), _DETAIL_CHARACTERS) if result.passed < result.trials else ""
    score = f"{result.passed}/{result.trials}"
    return result.status, result.task, result.variant, result.tier, score, percent(result.baseline_rate), why


def _rates(variant: VariantResult) -> tuple[str, ...]:
    k = max(variant.pass_all_k, default=None)
    every = f"pass^{k} = {percent(variant.pass_all_k[k])}" if k else percent(None)
    return (
        log_line(variant.name),
        pass_rates(variant.pass_rate, variant.pass_rate_all),
        percent(variant.baseline_rate),
        every,
    )


def _costs(variant: VariantResult) -> tuple[str, ...]:
    return log_line(variant.name), dollars(variant.cost_usd), dollars(variant.baseline_cost_usd)


def _detail(result: TaskResult) -> str:
    return "; ".join([result.reason or f"passed {result.passed} of {result.trials}", *result.findings])


def _annotation(level: str, title: str, message: str) -> str:
    title, message = log_line(title), log_line(clip(message, 2000))
    return f"::{level} title={title.translate(_PROPERTY_ESCAPES)}::{message.translate(_MESSAGE_ESCAPES)}"


def _case(suite: ElementTree.Element, group: str, name: str, kind: str | None, message: str) -> ElementTree.Element:
    case = ElementTree.SubElement(suite, "testcase", classname=_xml_text(group), name=_xml_text(name))
    if kind:
        ElementTree.SubElement(case, kind, message=_xml_text(message))
    return case


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
