"""The report's sections on a skill: its gain, the assertions that do not discriminate, and its trigger rates."""

from collections.abc import Iterator, Sequence

from proctor.analysis.sentences import p_value
from proctor.analysis.skills import Gain, Query, SkillReport
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import UNKNOWN, number, percent

_LISTED = 20
_TEXT_CHARACTERS = 160


def skill_blocks(found: SkillReport | None) -> Iterator[Block]:
    if found is None:
        return
    if found.gains:
        yield Heading("The skill's gain")
        yield from _gains(found)
        yield from _untelling(found)
    elif found.scores:
        yield Heading("Assertions passed")
        rows = [(score.variant, score.skill, number(score.cases), percent(score.score)) for score in found.scores]
        yield Table(("Variant", "Skill", "Cases", "Share"), rows, labels=2)
    if found.triggers:
        yield Heading("Triggers")
        yield from _triggers(found)


def _gains(found: SkillReport) -> Iterator[Block]:
    yield Paragraph(
        "With and Control are shares of assertions passed. A trial passes only if all of its assertions do."
    )
    for whole in found.gains:
        parts = [gain for gain in found.gains_by_skill if gain.variant == whole.variant and whole.skill is None]
        header = (f"{whole.variant} against {whole.control}", "Cases", "With", "Control", "Gain", "95% interval", "p")
        yield Table((*header, "Tokens a trial"), [*map(_gain_row, [*parts, whole])])


def _gain_row(gain: Gain) -> tuple[str, ...]:
    tokens = UNKNOWN
    if gap := gain.tokens:
        ends = " ({:+,.0f} to {:+,.0f})".format(*gap.interval) if gap.interval else ""
        tokens = f"{gap.difference:+,.0f}{ends}" + ("" if gap.complete else ", partly unknown")
    return (
        gain.skill or "all skills",
        number(gain.cases),
        percent(gain.score),
        percent(gain.control_score),
        UNKNOWN if gain.difference is None else f"{gain.difference * 100:+.1f}",
        " to ".join(f"{end * 100:+.1f}" for end in gain.interval) if gain.interval else UNKNOWN,
        UNKNOWN if gain.p is None else p_value(gain.p),
        tokens,
    )


def _untelling(found: SkillReport) -> Iterator[Block]:
    for gain in found.gains:
        listed = [assertion for assertion in found.untelling_assertions if assertion.variant == gain.variant]
        if not listed:
            continue
        always, never = (sum(assertion.rate == rate for assertion in listed) for rate in (1, 0))
        yield Paragraph(
            f"{count(len(listed), 'assertion')} did not tell {gain.variant} from {gain.control}: {always:,} always "
            f"passed on both sides, and {never:,} never did."
        )
        rows = [(assertion.task, _line(assertion.text), percent(assertion.rate)) for assertion in listed[:_LISTED]]
        yield Table(("Case", "Assertion", "Passes on both sides"), rows, labels=2)
        yield from _others(listed)


def _triggers(found: SkillReport) -> Iterator[Block]:
    rows = [
        (
            rate.variant,
            rate.skill,
            "should trigger" if rate.should_trigger else "should not",
            percent(rate.rate),
            f"{rate.passed:,} of {rate.queries:,}" + (f", {rate.undecided:,} undecided" if rate.undecided else ""),
        )
        for rate in found.triggers
    ]
    yield Table(("Variant", "Skill", "Queries", "Trigger rate", "Right by majority"), rows, labels=3)
    if wrong := [query for query in found.queries if query.passed is False]:
        yield Table(("Variant", "Query that went wrong", "Should", "Triggered"), [*map(_query_row, wrong[:_LISTED])], 3)
        yield from _others(wrong)


def _query_row(query: Query) -> tuple[str, ...]:
    should = "trigger" if query.should_trigger else "not trigger"
    return query.variant, _line(query.query), should, f"{query.triggered} of {query.decided}"


def _others(listed: Sequence[object]) -> Iterator[Block]:
    if len(listed) > _LISTED:
        yield Paragraph(f"The JSON report has the other {len(listed) - _LISTED:,}, under `skills`.")


def _line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _TEXT_CHARACTERS else f"{line[:_TEXT_CHARACTERS]}..."
