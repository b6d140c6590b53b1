"""Reading each test's result from a runner's report: JUnit XML, or the lines of `go test -json`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree

from proctor.core.records import Check, CheckStatus
from proctor.core.text import storable

_WORST_LAST = ("passed", "skipped", "failed")
_GO_ENDINGS: dict[str, CheckStatus] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
# Runners copy a test's output into their XML, with colour codes that XML forbids.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(x0*1?[0-9a-fA-F]|0*([12]?\d|3[01]));")
_MESSAGE_CHARACTERS = 300


def read_results(report: bytes) -> dict[str, Check]:
    """Parse a test report, and return each test's result by `classname::name`.

    If several tests have one name, the worst result counts. A damaged report gives no tests.
    """
    text = report.decode("utf-16" if report.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace").lstrip()
    results: dict[str, Check] = {}
    for check in _junit(text) if text.startswith("<") else _go(text):
        results[check.name] = max(results.get(check.name, check), check, key=lambda c: _WORST_LAST.index(c.status))
    return results


def _junit(text: str) -> Iterator[Check]:
    from junitparser import Skipped, TestCase

    try:
        root = ElementTree.fromstring(_NOT_XML.sub(" ", text))
    except (ElementTree.ParseError, ValueError):
        return
    # Node's runner puts tests outside any suite, where junitparser's own walk does not look.
    for element in root.iter("testcase"):
        case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
        faults = [result for result in case.result if not isinstance(result, Skipped)]
        first = next(iter(faults or case.result), None)
        has_run = element.get("status") not in ("notrun", "disabled", "skipped")
        status: CheckStatus = "failed" if faults else "passed" if first is None and has_run else "skipped"
        message = "" if first is None else first.message or first.text or ""
        is_xfail = first is not None and first.type == "pytest.xfail"
        yield _check(case.classname or "", case.name or "", status, f"xfailed {message}" if is_xfail else message)


def _go(text: str) -> Iterator[Check]:
    running: set[tuple[str, str]] = set()
    said: defaultdict[tuple[str, str], str] = defaultdict(str)
    for line in text.split("\n"):
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if not isinstance(event, dict) or "Test" not in event:
            continue
        test, action = (str(event.get("Package", "")), str(event["Test"])), str(event.get("Action"))
        output = str(event.get("Output", "")).lstrip()
        if action == "run":
            running.add(test)
        elif action in _GO_ENDINGS:
            running.discard(test)
            yield _check(*test, _GO_ENDINGS[action], "" if action == "pass" else said[test])
        elif len(said[test]) < _MESSAGE_CHARACTERS and not output.startswith(("===", "---")):
            said[test] += output
    yield from (_check(*test, "failed", "it never ended") for test in sorted(running))


def _check(group: str, name: str, status: CheckStatus, message: str) -> Check:
    whole = "::".join(filter(None, [group.strip(), name.strip()]))
    brief = " ".join(message[: 4 * _MESSAGE_CHARACTERS].split())[:_MESSAGE_CHARACTERS]
    return Check(name=storable(whole), status=status, message=storable(brief))
