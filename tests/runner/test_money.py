import asyncio
import random
import re
import threading

import pytest

import proctor
from proctor.core.conversation import Message, Reply, Usage
from proctor.core.errors import RunStopped
from proctor.core.variant import Model, Price
from proctor.gateway import prices

from support.inprocess import experiment, in_own_folder  # noqa: F401
from support.model import FIX, Say, call, in_turn
from support.suites import write_files, write_suite

PRICED = {"model": "local/m", "price": {"input": 2.0, "output": 8.0}, "jobs": 32}
USAGE = Usage(input=1000, cache_read=9000, output=500)


def suite_of(model, turns):
    """Each task takes its number of turns, so its cost grows faster than that number."""

    def script(request):
        looks = int(re.search(r"Look (\d+)", str(request["messages"]))[1])
        return in_turn(*[call("ls")] * looks, FIX)(request)

    write_suite("suite", len(turns))
    write_files("suite", {f"task-{n}/prompt.md": f"Look {looks} times." for n, looks in enumerate(turns)})
    model.script = script
    return experiment(f'[providers.local]\nbase_url = "{model.url}"')


def in_verdicts(run):
    return sum(row.cost_usd for row in run.trials if row.decided)


def spent(run):
    return run.variants[0].cost_usd


def test_a_tight_cap_buys_verdicts_in_run_and_resume(model):
    source = suite_of(model, [6] * 32)
    one = spent(proctor.run(source, tasks="task-0", **PRICED))
    run = proctor.run(source, max_cost=5.5 * one, **PRICED)
    assert run.report.passed == 5 and in_verdicts(run) == pytest.approx(spent(run))
    assert "would not finish a trial" in run.stopped
    run = run.resume(max_cost=10 * one)
    assert run.report.passed == 10 and in_verdicts(run) == pytest.approx(spent(run))


def test_a_tight_cap_buys_verdicts_when_costs_are_uneven(model):
    source = suite_of(model, random.Random(0).choices(range(1, 13), k=32))
    cap = 5 * spent(proctor.run(source, **PRICED)) / 32
    runs = [proctor.run(source, max_cost=cap, seed=seed, **PRICED) for seed in range(4)]
    assert sum(map(in_verdicts, runs)) >= 0.8 * sum(map(spent, runs))


def test_a_tight_cap_buys_verdicts_in_a_session(model):
    source = suite_of(model, [6] * 32)
    one = spent(proctor.run(source, tasks="task-0", **PRICED))

    async def run_all():
        settings = PRICED | {"providers": {"local": {"base_url": model.url}}, "max_cost": 5 * one, "out": "out"}
        async with proctor.Session(**settings) as session:
            trials = map(session.trial, proctor.load_suite("suite").tasks)
            return await asyncio.gather(*trials, return_exceptions=True)

    assert sum(isinstance(result, RunStopped) for result in asyncio.run(run_all())) == 27
    run = proctor.load("out")
    assert run.report.passed == 5 and in_verdicts(run) == pytest.approx(spent(run))


@pytest.mark.parametrize(("cap", "alone"), [(100, 0), (1, 1)])
def test_a_generous_cap_lets_trials_run_together(model, cap, alone):
    source, together = suite_of(model, [0] * (8 + alone)), threading.Barrier(8, timeout=30)

    def script(request):
        if len(model.requests) > alone:
            together.wait()
        return Say("No.")

    model.script = script
    assert proctor.run(source, max_cost=cap, retries=0, **PRICED).report.failed == 8 + alone
    assert not together.broken


def reply(**fields):
    return Reply(message=Message(role="assistant", parts=()), finish="stop", usage=USAGE, **fields)


def test_a_bill_comes_before_any_price_unless_it_is_nothing():
    listed = Model(provider="openai", name="gpt-5")
    own = Model(provider="local", name="m", price=Price(input=1, output=2))
    assert (
        prices.cost_of_reply(listed, reply(billed_usd=0.5)) == prices.cost_of_reply(own, reply(billed_usd=0.5)) == 0.5
    )
    assert prices.cost_of_reply(listed, reply(billed_usd=0)) == 0
    assert prices.cost_of_reply(own, reply(billed_usd=0)) == pytest.approx(0.011)


@pytest.mark.parametrize(("tier", "share"), [("default", 1), ("flex", 0.5), ("priority", 2), ("scale", 1)])
def test_a_service_tier_has_its_own_price_or_a_caveat(tier, share):
    model, served = Model(provider="openai", name="gpt-5"), reply(service_tier=tier)
    standard = (1000 * 1.25 + 9000 * 0.125 + 500 * 10) / 1e6
    assert prices.cost_of_reply(model, served) == pytest.approx(share * standard)
    assert bool(prices.caveat(model, served)) == (tier == "scale")
