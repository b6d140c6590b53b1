import pytest

from support.inprocess import experiment, in_own_folder, planned, refusal, task_ids  # noqa: F401
from support.suites import write_files, write_suite


@pytest.fixture(autouse=True)
def four_tasks(tmp_path):
    write_files(write_suite(tmp_path / "suite", 4), {f"task-{n}/task.toml": 'tags = ["odd"]' for n in (1, 3)})
    write_files(tmp_path, {"set.txt": "# chosen\n\n task-0 # first\ntask-3/\n", "empty.txt": "# none\n"})


@pytest.mark.parametrize(
    ("settings", "numbers"),
    [
        ({"task": "*-[12]"}, "12"),
        ({"task_set": "set.txt"}, "03"),
        ({"task_set": "set.txt", "tasks": "task-1"}, "013"),
        ({"tags": "odd", "exclude": "task-1"}, "3"),
    ],
)
def test_filters_choose_tasks(settings, numbers):
    assert task_ids("suite", **settings) == [f"task-{n}" for n in numbers]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tasks": "tusk-1"}, "Did you mean 'task-1'"),
        ({"tasks": []}, "at least 1"),
        ({"tags": "od"}, "Did you mean 'odd'"),
        ({"exclude": "*"}, "plan 0 trials"),
        ({"task_set": "empty.txt"}, "empty.txt: names no task"),
        ({"task_set": "absent.txt"}, "absent.txt: no such file"),
    ],
)
def test_a_filter_that_chooses_nothing_is_refused(settings, cause):
    assert cause in refusal(task_ids, "suite", **settings)


def test_a_task_flag_replaces_the_experiments_task_set():
    assert task_ids(experiment('task_set = "set.txt"'), tasks="task-1") == ["task-1"]


def test_a_variant_has_its_own_filter():
    file = experiment('[[variants]]\nagent = "noop"\ntags = "odd"\n[[variants]]\nagent = "oracle"')
    keys = sorted(key[:2] for key in planned(file, exclude="*-[23]").trials())
    assert keys == [("task-0", "oracle"), ("task-1", "noop"), ("task-1", "oracle")]


def test_an_accented_id_matches_however_it_is_stored_and_in_any_locale(proctor, tmp_path):
    (tmp_path / "suite/task-0").rename(tmp_path / "suite/ta\u0302che")
    write_files(tmp_path, {"set.txt": "t\u00e2che\n"})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    report = proctor.run("suite", "--agent", "oracle", "--task-set", "set.txt", env=ascii_only)
    assert [(row["task"], row["status"]) for row in report["trials"]] == [("t\u00e2che", "passed")]
