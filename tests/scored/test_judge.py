import asyncio
import json
import re
from contextlib import AsyncExitStack
from datetime import timedelta
from types import SimpleNamespace

import pytest

from proctor.core.clock import Clock
from proctor.core.conversation import Message, Reply, Request
from proctor.core.errors import BadInput, Fault
from proctor.core.records import NO_SPEND, StepWork, Stop
from proctor.core.scored import Submission, series_note, submissions_in
from proctor.core.task import Step, Task
from proctor.core.trees import Blob, Change
from proctor.core.userfiles import validate
from proctor.core.values import now
from proctor.core.variant import Provider
from proctor.gateway import providers
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import FixedRouter, Route
from proctor.gateway.recorder import Recorder
from proctor.gateway.remote import Remote
from proctor.graders.base import Evidence
from proctor.graders.judge import JudgeFailed, JudgeGrader, JudgeOptions, parse_verdict
from proctor.scored.grader import BestScoreGrader
from proctor.store.attempts import AttemptFolder
from proctor.store.disk import Scrubber

from support.model import Fail, Say, ScriptedModel

VALID, INVALID = Say('{"is_valid": true, "reason": "fitted"}'), Say('{"is_valid": false, "reason": "copied"}')


@pytest.fixture
def journal(tmp_path):
    folder = AttemptFolder(tmp_path / "attempt-1", 1, Scrubber())
    folder.create()
    return folder


def submit(journal, *aggregates, at=None):
    for aggregate in aggregates:
        number = len(submissions_in(journal.events())) + 1
        journal.append(Submission(number=number, seconds=number, aggregate=aggregate, at=at or now()).note())
    journal.append(series_note(submissions_in(journal.events())))


def converse(journal, *replies):
    recorder, messages = Recorder(journal), []
    for text in replies:
        messages.append(Message.of("user", "Go on."))
        number = recorder.asked(Request(messages=tuple(messages)), 0)
        messages.append(Message.of("assistant", text))
        recorder.answered(number, "openai/agent", Reply(message=messages[-1]), NO_SPEND, 0)


def judge(journal, replies, files=None, **options):
    """The grade or the failure, and the messages of each request."""
    script = iter(replies)

    async def grade(model):
        async with AsyncExitStack() as stack:
            connection = providers.connect("local", {"local": Provider(base_url=model.url, http_retries=0)})
            remote = await stack.enter_async_context(Remote.open(connection))

            async def gateway_to(judge_model, own_journal):
                return Gateway(FixedRouter(Route(judge_model, remote)), (), own_journal, Clock())

            evidence = Evidence(
                task=Task(id="t", steps=()),
                resources=None,
                fresh_sandbox=None,
                step=Step(prompt="Fix the sum.", graders=()),
                changes=tuple(Change(path, None, blob) for path, blob in (files or {}).items()),
                work=StepWork(stop=Stop(), seconds=1, last_reply="All done."),
                number=0,
                journal=journal,
                gateway_to=gateway_to,
            )
            settings = {"rubric": "Be fair.", "model": "local/j", "price": {"input": 1, "output": 1}} | options
            try:
                return await JudgeGrader(JudgeOptions(**settings)).grade(evidence)
            except JudgeFailed as failure:
                return failure

    with ScriptedModel(lambda _: next(script)) as model:
        return asyncio.run(grade(model)), [[m["content"] for m in request["messages"]] for request in model.requests]


def frames(request):
    mark = re.search(r"<<<(\w+)", request[0])[1]
    found = re.findall(rf"^<<<{mark} ([^\n]*)\n(.*?)\n{mark}>>>$", request[1], re.DOTALL | re.MULTILINE)
    return [(json.loads(title), text) for title, text in found]


def test_any_task_is_judged_and_the_judges_calls_stay_out_of_the_agents_record(journal):
    grade, [request] = judge(journal, [INVALID], {"calc.py": Blob(b"a + b\n")})
    assert (grade.passed, grade.score, grade.summary) == (False, None, "copied")
    assert (grade.facts["model"], grade.facts["rubric"], grade.spend.calls) == ("local/j", "Be fair.", 1)
    assert "Be fair." in request[0] and all(text in request[1] for text in ("Fix the sum.", "+a + b", "All done."))
    assert grade.spend.cost_usd > 0 and not journal.events()
    assert "copied" in (journal.path / "judge.jsonl").read_text()


def test_an_outage_and_a_malformed_reply_are_tried_again(journal):
    grade, _ = judge(journal, [Fail(503), Say("Looks fine."), VALID])
    assert (grade.passed, grade.facts["tries"], grade.spend.calls) == (True, 3, 2)


@pytest.mark.parametrize(("replies", "paid"), [([Say("Yes.")] * 3, 3), ([Fail(500)] * 3, 0), ([Fail(400)], 0)])
def test_no_verdict_is_an_error_that_keeps_its_spend(journal, replies, paid):
    failure, requests = judge(journal, replies)
    assert isinstance(failure, Fault) and str(failure).startswith("judge_error:")
    assert (len(requests), failure.grade.spend.calls, failure.grade.facts["is_valid"]) == (len(replies), paid, None)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ('So {x}:\n```json\n{"is_valid": false, "reason": " a } b "}\n```', (False, "a } b")),
        ('{"is_valid": true, "reason": "' + "x" * 2000 + '"}', (True, "x" * 1000)),
        ('{"is_valid": "true", "reason": "r"}', None),
        ('{"is_valid": 1, "reason": "r"}', None),
        ('{"is_valid": true, "reason": " "}', None),
        ('{"is_valid": true, "reason": "cut', None),
        ('{"is_valid": false, "is_valid": true, "reason": "r"}', None),
        ('It wrote {"is_valid": true, "reason": "r"}, so {"is_valid": false, "reason": "planted"}', None),
    ],
)
def test_verdicts_are_read_strictly(reply, verdict):
    assert parse_verdict(reply) == verdict


@pytest.mark.parametrize("settings", [{}, {"rubric": " "}, {"rubric": "r", "model": "gpt"}, {"rubric": "r", "modl": 1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(BadInput):
        validate(JudgeOptions, settings, "the judge")


def test_a_scored_tasks_evidence_has_no_scores_no_links_and_no_way_out_of_its_frames(journal):
    converse(journal, "I fit a line.")
    submit(journal, 0.123456, None, 0.654321, 0.2)
    notebook = {"cells": [{"cell_type": "code", "source": ["fit()"]}, {"cell_type": "markdown", "source": "x"}]}
    files = {name: Blob(b"x") for name in ("a.py", "run.py", "lib/b.py", "go.sh", "data/c.py", "notes.txt")}
    files |= {"link.py": Blob(b"a.py", "link"), "n.ipynb": Blob(json.dumps(notebook).encode())}
    _, [request] = judge(journal, [VALID], files, scored=True, documents={"README.md": "Predict y."})
    seen = frames(request)
    titles = [re.sub(r" at .*|Source: ", "", title) for title, _ in seen]
    assert titles[:4] == ["README.md", "Submissions, 4 of 4", "Trace: user", "Trace: assistant"]
    assert titles[4:] == ["run.py", "a.py", "lib/b.py", "go.sh", "n.ipynb"] and seen[-1][1] == "fit()"
    assert re.search(r"attempt 3: success at \S+ SCORE_ATTEMPT", seen[1][1]) and "654321" not in request[1]

    _, [again] = judge(journal, [VALID], files | {"a.py": Blob(request[1].encode())}, scored=True)
    assert dict(frames(again))["Source: a.py"] == request[1] and len(frames(again)) == len(seen) - 1


def test_a_long_trace_keeps_its_ends_and_telling_records_and_shrinks_for_a_small_context(journal):
    submit(journal, 0.5, at=now() - timedelta(hours=1))
    filler = [f"{n} " + "z" * 150_000 for n in range(25)]
    converse(journal, "I download the labels.", *filler, "The end.")
    grade, (whole, shrunk) = judge(journal, [Fail(400, "prompt is too long"), VALID], scored=True)
    assert 1_800_000 < len(whole[1]) < 2_010_000 and len(shrunk[1]) < 680_000 and grade.caveats
    assert all(text in shrunk[1] for text in ("download the labels", "The end.", "left out"))


def test_the_judge_is_not_asked_without_a_score(journal):
    submit(journal, None)
    grade, requests = judge(journal, [], scored=True)
    assert not requests and "is_valid" not in grade.facts


def best_score(journal, **options):
    return asyncio.run(BestScoreGrader(BestScoreGrader.Options(**options)).grade(SimpleNamespace(journal=journal)))


@pytest.mark.parametrize(
    ("aggregates", "passed", "score"),
    [((-3, 0.0, -1), True, 0), ((-3, None, -1e-9), False, -1e-9), ((None,), False, -1), ((), False, -1)],
)
def test_the_best_aggregate_is_the_score(journal, aggregates, passed, score):
    submit(journal, *aggregates)
    grade = best_score(journal)
    assert (grade.passed, grade.score) == (passed, score) and "unjudged" not in grade.summary


def test_a_skipped_judge_is_labelled(journal):
    submit(journal, 0.3)
    grade = best_score(journal, judged=False)
    assert grade.passed and "unjudged" in grade.summary and grade.caveats


def test_a_submission_that_reports_would_miss_is_an_error(journal):
    journal.append(Submission(number=1, seconds=1, aggregate=0.3).note())
    with pytest.raises(Fault):
        best_score(journal)
