import shutil

import pytest

import proctor

from support.inprocess import experiment, in_own_folder, planned, refusal, run_command  # noqa: F401
from support.suites import BUGGY, FIXED, write_files


def distinct(count):
    for n in range(count):
        write_files(f"suite/t{n}", {"prompt.md": f"f{n}.py", f"input/f{n}.py": BUGGY, f"expected/f{n}.py": FIXED})
    return "suite"


def batches(suite, **settings):
    return planned(suite, agent="noop", batch=True, **settings).batches


def verdicts(run):
    (record,) = run.records()
    return [step.status for step in record.grading.steps]


def test_every_task_joins_one_batch_of_three_to_five_as_the_seed_says():
    drawn = batches(distinct(23))
    assert sorted(task for members in drawn.values() for task in members) == sorted(f"t{n}" for n in range(23))
    assert {len(members) for members in drawn.values()} <= {3, 4, 5}
    assert drawn == batches("suite") != batches("suite", seed=1)


def test_filters_come_first_and_tasks_that_share_a_file_stay_apart():
    shutil.copytree(f"{distinct(6)}/t0", "suite/twin")
    manifest = planned("suite", agent="noop", batch=True, tasks=["t0", "t1", "t2", "twin"])
    (members,) = manifest.batches.values()
    assert len(manifest.tasks) == 2 and len({"t0", "twin"} & set(members)) == 1
    assert "no batch can be made" in refusal(batches, "suite", tasks=["t0", "t1", "twin"])


def test_a_variant_gets_no_task_that_it_left_out():
    distinct(6)
    tables = '[[variants]]\nagent = "noop"\n[[variants]]\nagent = "oracle"\ntasks = ["t[012]"]'
    manifest = planned(experiment(tables), batch=True)
    (only,) = manifest.variants[1].tasks
    assert sorted(manifest.batches[only]) == ["t0", "t1", "t2"]


def test_a_batch_is_one_conversation_with_tokens_for_each_step():
    run = proctor.run(distinct(4), model="sim/perfect", batch=True)
    (record,) = run.records()
    members = run.manifest.batches[record.task]
    assert record.status == "passed" and tuple(step.name for step in record.grading.steps) == members
    prompts = [m.text for m in run.transcript(record.task, record.variant).calls[-1].messages if m.role == "user"]
    assert prompts == [f"f{member[1:]}.py" for member in members]
    assert sum(step.spend.usage.total for step in record.attempt.steps) == record.spend.usage.total > 0


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ("true", "failed"),
        ("fix; touch stray", "failed"),
        ("fix; echo damage >> $(head -1 ~/seen)", "failed"),
        ("fix; sed -i s/+/-/ $(head -1 ~/seen)", "failed"),
        ("sed -i s/-/+/ *.py", "passed"),
    ],
)
def test_a_step_answers_for_its_own_files_and_its_own_damage_alone(second, status):
    script = "fix() { sed -i s/-/+/ $(cat $PROCTOR_PROMPT_FILE); }; echo $(cat $PROCTOR_PROMPT_FILE) >> ~/seen; "
    script += f"if [ $(wc -l < ~/seen) = 2 ]; then {second}; else fix; fi"
    assert verdicts(run_command(distinct(3), script, batch=True)) == ["passed", status, "passed"]


def test_resume_and_regrade_keep_the_batches_when_the_suite_grows():
    run = proctor.run(distinct(3), agent="oracle", batch=True, out="out")
    shutil.rmtree("out/trials")
    distinct(9)
    assert verdicts(run.resume()) == ["passed"] * 3
    write_files("suite/t1", {"expected/f1.py": "other"})
    assert "how it is graded" in refusal(run.resume)
    assert verdicts(run.regrade()) == ["failed" if t == "t1" else "passed" for t in run.manifest.batches["batch-1"]]
