"""The report's notes on signs of a misconfigured model server."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from proctor.analysis.trials import TrialRow
from proctor.core.journal import CALLS_AS_TEXT, PROMPT_CUT, REPLY_CUT, SERVED_BY
from proctor.core.text import clip, count

_NOTES = {
    CALLS_AS_TEXT: (
        "In {trials} of {variant}, {model} wrote a tool call that came back as text, so it was never run. If that is "
        "common, start the server with this model's tool parser (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice "
        "and --tool-call-parser), and run again."
    ),
    PROMPT_CUT: (
        "In {trials} of {variant}, the server of {model} counted far fewer tokens than it was sent, so it seems to "
        "have cut the prompt. Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH), and run again."
    ),
    REPLY_CUT: (
        "In {trials} of {variant}, a reply of {model} was cut off at the output limit. If that is common, raise "
        "max_output_tokens or the server's context size, and run again."
    ),
}
_RELEASE = re.compile(r"[-@_](\d{4}-\d\d-\d\d|\d{8}|\d\d-\d\d|\d{3,4}|latest|preview)\b|:(latest|free)$|\.gguf$")
"""The parts of a name by which an alias and its snapshot differ."""


def server_notes(rows: Sequence[TrialRow]) -> Iterator[str]:
    for fact, note in _NOTES.items():
        found = Counter((row.variant, str(row.facts[fact])) for row in rows if fact in row.facts)
        for (variant, model), trials in found.items():
            yield note.format(trials=count(trials, "trial"), variant=variant, model=model)
    for (variant, model), served in _served_by(rows).items():
        listed = ", ".join(f"{clip(name, 100)} ({count(trials, 'trial')})" for name, trials in served.most_common(5))
        if len(set(map(_last_part, served))) > 1:
            yield (
                f"{variant} asked for {model}, and more than one model answered: {listed}. Its figures mix them. "
                "Name an exact version, or keep one model on the server, and run again."
            )
        elif _family(next(iter(served))) != _family(model):
            yield (
                f"{variant} asked for {model}, and the server says that {listed} answered. "
                "Report the figures under that name, or check which model the server gives for this one."
            )


def _served_by(rows: Sequence[TrialRow]) -> dict[tuple[str, str], Counter[str]]:
    """Count the trials in which each model answered, for each variant and requested model."""
    served: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in rows:
        if isinstance(found := row.facts.get(SERVED_BY), dict):
            for model, names in found.items():
                if names and isinstance(names, list):
                    served[row.variant, model].update(map(str, names))
    return served


def _last_part(name: str) -> str:
    return name.lower().rpartition("/")[2]


def _family(name: str) -> tuple[list[str], list[str]]:
    """Return a name's words and its numbers apart, since vendors put the version before or after the size."""
    plain = _RELEASE.sub("", _last_part(name))
    return sorted(re.findall(r"[a-z]+", plain)), re.findall(r"\d+", plain)
