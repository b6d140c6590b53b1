"""Reading Harbor's files, which needs no engine."""

import pytest

from proctor.core.errors import BadInput
from proctor.graders import grader_for
from proctor.suites import open_suite
from proctor.suites.harbor import HarborOptions

from support.containers import harbor_task
from support.suites import write_files


def read(path, **options):
    tasks = open_suite(path, path).load(HarborOptions(**options)).tasks
    for step in (step for task in tasks for step in task.steps):
        grader_for(step.graders[0]).check(step)
    return tasks


@pytest.mark.parametrize(
    ("environment", "files", "named"),
    [
        ('tpu = {type = "v4"}', {}, "tpu is not supported"),
        ('os = "Windows"', {}, "environment.os"),
        ('mcp_servers = [{name = "a"}]', {}, "mcp_servers is not supported"),
        ("cpu = 1", {}, "unknown key 'cpu'"),
        ('memory = "1G"\nmemory_mb = 512', {}, "memory and memory_mb differ"),
        ('allowed_hosts = ["example.org"]', {}, "allowlist"),
        ('env.KEY = "${HOME}"', {}, "allow_variables=HOME"),
        ("", {"trajectory.json": "{}"}, "trajectory.json"),
        ("", {"tests/test.sh": None}, "test.sh: is missing"),
        ("", {"environment/docker-compose.yaml": "services: {a: {privileged: true}}"}, "services.a.privileged"),
        ("", {"environment/docker-compose.yaml": "services: {a: {command: $HOME}}"}, "allow_variables=HOME"),
        ("", {"environment/docker-compose.yaml": "[]"}, "not a compose file"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, environment, files, named):
    with pytest.raises(BadInput, match=named):
        read(harbor_task(tmp_path, files=files, environment=environment))


def test_older_spellings_mean_the_same(tmp_path):
    harbor_task(tmp_path / "new", environment='memory_mb = 1536\nnetwork_mode = "no-network"')
    harbor_task(tmp_path / "old", 'version = "1.0"', environment='memory = "1.5G"\nallow_internet = false\ngpus = 0')
    new, old = read(tmp_path)
    assert new.content_hash() == old.content_hash()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_canary_lines_are_dropped_however_the_file_was_saved(tmp_path, encoding):
    text = "<!-- a CANARY -->\r\n# canary 2\r\n\r\n# Café\r\nFeed the canary.\r\n"
    (task,) = read(harbor_task(tmp_path, files={"instruction.md": text.encode(encoding)}))
    assert task.steps[0].prompt == "# Café\nFeed the canary."


def test_a_setting_can_be_left_out_and_a_host_value_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    harbor_task(tmp_path, environment='tpu = {type = "v4"}\nenv.A = "${TOKEN}"')
    (task,) = read(tmp_path, ignore_settings="environment.tpu", allow_variables="TOKEN")
    assert task.environment.filled(task.environment.variables) == {"A": "hush"}
    assert "hush" not in task.model_dump_json()


def test_tests_honour_the_ignore_file_and_links_within_the_task(tmp_path):
    task = harbor_task(tmp_path / "task", files={".harborignore": "*.tmp\n", "tests/a.tmp": "", "data": "shared"})
    (task / "tests/data").symlink_to("../data")
    files = dict(read(task)[0].steps[0].verifier.script.files[0].files())
    assert (files.keys(), files["data"].data) == ({"data", "test.sh"}, b"shared")
    (task / "tests/out").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="leads out of the task"):
        read(task)


def test_a_dataset_must_hold_the_tasks_that_it_lists(tmp_path):
    harbor_task(tmp_path / "one")
    write_files(tmp_path, {"dataset.toml": '[[tasks]]\nname = "org/one"\n[[tasks]]\nname = "org/two"'})
    with pytest.raises(BadInput, match="lists org/two,"):
        read(tmp_path)


def test_a_refused_task_keeps_its_tags_and_its_listed_name(tmp_path):
    harbor_task(tmp_path / "one", 'task.name = "org/other"\nmetadata.tags = ["easy"]', environment="cpu = 1")
    write_files(tmp_path, {"dataset.toml": '[[tasks]]\nname = "org/other"'})
    (task,) = open_suite(tmp_path, tmp_path).load(HarborOptions()).tasks
    assert task.tags == ("easy",)
    assert "unknown key 'cpu'" in task.steps[0].graders[0].settings["refusal"]
