"""Deciding from a log whether an instance is resolved, by the rules of swebench 5 or of swesmith."""

import re
from collections.abc import Mapping

from proctor.core.facts import GradeFacts
from proctor.core.records import Check, Grade
from proctor.core.text import count, some
from proctor.suites.swe_bench import harness
from proctor.suites.swe_bench.instance import Instance

GRADER = "swe-bench"
_MARKERS = (">>>>> Start Test Output", ">>>>> End Test Output")
_EXIT_CODE = re.compile(r">>>>> Test Exit Code:\s*(-?\d+)")
_GOOD = frozenset({"PASSED", "XFAIL"})
_STORED_CHECKS = 200
_NAMED_TESTS = 3


def unresolved(why: str) -> Grade:
    return Grade(grader=GRADER, passed=False, summary=f"unresolved: {why}")


def verdict(instance: Instance, log: str) -> Grade:
    """Grade an instance by the log of its test script."""
    if not all(marker in log for marker in _MARKERS):
        return unresolved("the script ended before the tests did")
    # The harness reads its log as a text file.
    log = log.replace("\r\n", "\n").replace("\r", "\n")
    parsed = harness.ask({"log": log, "parser": instance.parser, "is_smith": instance.rules == "smith"})
    statuses: dict[str, str] = parsed["statuses"]
    if not parsed["has_run"]:
        return unresolved("no test was reported")
    exit_code = _EXIT_CODE.search(log)
    if exit_code and int(exit_code[1]) and statuses and {"FAILED", "ERROR"}.isdisjoint(statuses.values()):
        return unresolved(f"the tests ended with exit code {exit_code[1]}, and the log shows no failure")
    new = [_check(name, statuses, instance.rules, may_skip=instance.rules == "smith") for name in instance.fail_to_pass]
    old = [_check(name, statuses, instance.rules, may_skip=True) for name in instance.pass_to_pass]
    unfixed, broken = ([check.name for check in checks if check.status == "failed"] for checks in (new, old))
    findings = [
        f"{what}: {some(ids, _NAMED_TESTS)}" for what, ids in (("not fixed", unfixed), ("broke", broken)) if ids
    ]
    facts = GradeFacts(diagnosis="not_fixed" if unfixed else "broke_other_tests" if broken else None)
    total = len(new) + len(old)
    return Grade(
        grader=GRADER,
        passed=not findings,
        summary=f"unresolved: {'; '.join(findings)}" if findings else f"resolved, by {count(total, 'deciding test')}",
        facts=facts.stored(
            deciding_tests=total, not_fixed=len(unfixed), broken=len(broken), parsed_by=parsed["parsed_by"]
        ),
        checks=tuple(sorted((*new, *old), key=lambda check: check.status == "passed")[:_STORED_CHECKS]),
    )


def _check(name: str, statuses: Mapping[str, str], rules: str, *, may_skip: bool) -> Check:
    status = statuses.get(name) or (_of_cut_id(name, statuses) if rules == "pass_and_fail" else None)
    if status in _GOOD or (rules == "fail_only" and status != "FAILED"):
        return Check(name=name, status="passed")
    if status == "SKIPPED" and may_skip:
        return Check(name=name, status="skipped")
    return Check(name=name, status="failed", message=(status or "not in the log").lower())


def _of_cut_id(name: str, statuses: Mapping[str, str]) -> str | None:
    """Return the status of an id that was cut at a space in its parameters, if all tests that start so agree."""
    if name.count("[") <= name.count("]"):
        return None
    found = [status for whole, status in statuses.items() if whole.startswith(name)]
    return found[0] if len({status in _GOOD for status in found}) == 1 else None
