"""Reading Harbor's files, which needs no engine."""

import pytest

from proctor.core.errors import BadInput
from proctor.suites import open_suite
from proctor.suites.harbor import HarborOptions

from support.containers import harbor_task
from support.suites import write_files


def read(path, **options):
    tasks = open_suite(path, path).load(HarborOptions(**options)).tasks
    for task in (task for task in tasks if task.problem):
        raise BadInput(task.problem)
    return tasks


def compose(text):
    return {"environment/docker-compose.yaml": f"services: {text}"}


@pytest.mark.parametrize(
    ("environment", "files", "named"),
    [
        ('tpu = {type = "v4"}', {}, "tpu is not supported"),
        ('os = "Windows"', {}, "environment.os"),
        ('mcp_servers = [{name = "a"}]', {}, "sse needs a url"),
        ('mcp_servers = [{name = "a", url = "http://a", headers.Key = "is ${HOME}"}]', {}, "allow_variables=HOME"),
        ('env = {A = "${NOT_SET_A}", B = "${NOT_SET_B}"}', {}, "NOT_SET_A, NOT_SET_B, which is not set"),
        ("", compose("{a: {deploy: {resources: {reservations: {devices: []}}}}}"), "reservations.devices"),
        ("", compose("{a: {volumes: ['../tests:/tests:ro']}}"), "mounts ../tests, which is outside"),
        ("", compose("{a: {volumes: ['${HOST_VERIFIER_LOGS_PATH}:/logs']}}"), "which is outside"),
        ("", compose("{a: {env_file: ../task.toml}}"), "env_file names ../task.toml"),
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
    harbor_task(tmp_path / "one", 'task.name = "org/other"\nmetadata.tags = ["easy"]', environment="cpus = 0")
    write_files(tmp_path, {"dataset.toml": '[[tasks]]\nname = "org/other"'})
    (task,) = open_suite(tmp_path, tmp_path).load(HarborOptions()).tasks
    assert task.tags == ("easy",)
    assert "environment.cpus" in task.problem


def test_unknown_keys_are_named_and_change_nothing(tmp_path):
    harbor_task(tmp_path / "known", 'artifacts = ["a"]')
    harbor_task(tmp_path / "unknown", 'mood = 1\nartifacts = [{source = "a", why = 2}]', environment='base_image = "b"')
    known, unknown = read(tmp_path)
    assert known.content_hash() == unknown.content_hash() and not known.notes
    for key, note in zip(["artifacts.why", "environment.base_image", "mood"], unknown.notes, strict=True):
        assert f"the key {key}, which is ignored" in note


def test_withheld_variables_are_named(tmp_path, monkeypatch):
    for name in ("JUDGE", "BARE", "GIVEN"):
        monkeypatch.setenv(name, "hush")
    toml = 'verifier.env = {A = "${JUDGE:-}", B = "${GIVEN:-}", C = "${NOT_SET:-}"}'
    harbor_task(tmp_path, toml, compose("{a: {image: a, environment: [BARE]}}"))
    (task,) = read(tmp_path, allow_variables="GIVEN")
    (note,) = task.notes
    assert "your variable BARE, JUDGE." in note and note.endswith("allow_variables=GIVEN,BARE,JUDGE")


def test_time_limits_are_multiplied_and_resources_replaced(tmp_path):
    toml = "agent.timeout_sec = 10\nverifier = {timeout_sec = 20, environment.cpus = 8}"
    harbor_task(tmp_path, toml, environment="build_timeout_sec = 30\ncpus = 4\nmemory_mb = 64\ngpus = 1")
    options = {"timeout_multiplier": 2, "verifier_timeout_multiplier": 0.5, "override_cpus": 1, "override_gpus": 0}
    suite = open_suite(tmp_path, tmp_path).load(HarborOptions(**options))
    (task,) = suite.tasks
    assert (task.steps[0].timeout, task.steps[0].verifier.timeout, task.environment.start_timeout) == (20, 10, 60)
    assert [(e.limits.cpus, e.limits.memory_mb, e.gpus) for e in task.environments()] == [(1, 64, 0), (1, None, 0)]
    assert all(f"{key} = {value}" in suite.notes[0] for key, value in options.items())


@pytest.mark.parametrize("inner", ["tasks", "datasets/core"])
def test_a_dataset_is_found_from_its_repositorys_top(tmp_path, inner):
    harbor_task(tmp_path / inner / "one", files={"environment/skills/greet/SKILL.md": ""})
    write_files(tmp_path, {"README.md": "", "dataset.toml": '[[tasks]]\nname = "org/one"'})
    assert [task.id for task in read(tmp_path)] == ["one"]


def test_a_skill_inside_a_task_leaves_the_repository_a_dataset(tmp_path):
    harbor_task(tmp_path / "tasks" / "one")
    skill = "tasks/one/environment/skills/tidy"
    write_files(tmp_path, {"README.md": "", f"{skill}/SKILL.md": "", f"{skill}/evals/evals.json": "[]"})
    assert [task.id for task in read(tmp_path)] == ["one"]


def test_other_folders_of_tasks_are_never_taken_in_silence(tmp_path):
    for name in ("a", "b"):
        harbor_task(tmp_path / "two" / name / "one")
    with pytest.raises(BadInput, match="several Harbor datasets"):
        read(tmp_path / "two")
    write_files(tmp_path / "two", {"SKILL.md": "", "evals/evals.json": "[]"})
    assert type(open_suite(tmp_path / "two", tmp_path)).__name__ == "SkillsReader"
