"""The final test on held-out tasks, of the search's best text or of the text without each of its sections."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proctor.optimizer import objectives
from proctor.optimizer.results import Outcome, Search, SectionOutcome
from proctor.optimizer.study import Study
from proctor.optimizer.trials import Trials

TEST = "test"


class Tested(NamedTuple):
    text: str
    outcome: Outcome
    errors: int = 0
    sections: Sequence[SectionOutcome] = ()


def of_best(study: Study, search: Search, trials: Trials, max_cost: float | None) -> Tested:
    if not search.best:
        why = f"No text beat the original. The search ended because {search.ended}. The test tasks are unused."
        return Tested(study.target.text, _undecided(why))
    text = search.candidates[search.best].text
    (outcome,), errors = _test(study, {"best": text}, trials, max_cost)
    return Tested(text, outcome, errors)


def of_sections(study: Study, trials: Trials, max_cost: float | None) -> Tested:
    """Test the text without each of its sections in turn.

    The best text lacks only the most harmful section, since no text that lacks two was tried.
    """
    whole = study.target.text
    texts = {f"without-section-{number}": section.rest for number, section in enumerate(study.sections, 1)}
    outcomes, errors = _test(study, texts, trials, max_cost)
    found = [
        SectionOutcome(**dict(outcome), title=section.title, characters=len(whole) - len(section.rest))
        for section, outcome in zip(study.sections, outcomes, strict=True)
    ]
    earning = sum(outcome.verdict == "worse" for outcome in outcomes)
    said = f"Sections shown to earn their tokens: {earning} of {len(found)}."
    if not (harmful := [number for number, outcome in enumerate(outcomes) if outcome.verdict == "better"]):
        return Tested(whole, _undecided(f"{said} None is shown to do harm."), errors, found)
    worst = max(harmful, key=lambda number: outcomes[number].difference or 0)
    sentence = f"{said} The text is better without {found[worst].title!r}: {outcomes[worst].sentence}"
    return Tested(study.sections[worst].rest, outcomes[worst].model_copy(update={"sentence": sentence}), errors, found)


def _test(study: Study, texts: Mapping[str, str], trials: Trials, max_cost: float | None) -> tuple[list[Outcome], int]:
    """Test the texts against the original, and return their outcomes and the number of errors.

    Resuming a stored test runs only its trials that have no verdict.
    """
    step = trials.finished(TEST)
    if not (step and all(row.decided for row in step.rows)):
        left = None if max_cost is None else max_cost - trials.cost(besides=TEST)
        step = trials.run(TEST, {objectives.ORIGINAL: study.target.text, **texts}, study.splits.test, left)
    outcomes = objectives.outcomes(step.rows, list(texts), step.directory.manifest.tasks, study.settings)
    return outcomes, sum(not row.decided for row in step.rows)


def _undecided(sentence: str) -> Outcome:
    return Outcome(verdict="inconclusive", difference=None, interval=None, p=None, sentence=sentence, pass_rate=None)
