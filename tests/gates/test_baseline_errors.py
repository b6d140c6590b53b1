from itertools import count

from proctor import api

from support.inprocess import experiment, in_own_folder  # noqa: F401
from support.model import FIX, Fail, Say
from support.suites import write_suite


def test_a_baselines_errors_neither_fail_nor_pass_a_gate(model):
    write_suite("suite", 1)
    source = experiment(f'[providers.local]\nbase_url = "{model.url}"\nhttp_retries = 0')
    trials = count()
    model.script = lambda r: Say("Done.") if len(r["messages"]) > 2 else FIX if next(trials) < 5 else Fail(400)
    api.run(source, model="local/m", repeats=20, retries=0, out="before")
    gate = api.ci(source, agent="noop", repeats=5, baseline="before", force=True, out="after")
    assert gate.exit_code == 3 and "baseline's 15 errors" in gate.reason
