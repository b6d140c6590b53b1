"""Tasks that set no environment are cheap to hold and to hash, and a program can still change their variables."""

from proctor.core.environment import default_environment
from proctor.plugin import Environment, Step, Task
from proctor.store.hashes import content_hash


def task(**fields):
    return Task(id="t", steps=(Step(prompt="Go.", graders=()),), **fields)


def test_a_variable_set_on_one_task_reaches_no_other():
    first, second = task(), task()
    first.environment.variables["MODE"] = "fast"
    assert second.environment.variables == {}
    assert content_hash(first) == content_hash(task(environment=Environment(variables={"MODE": "fast"})))


def test_a_variable_set_on_a_suites_shared_environment_is_hashed(monkeypatch):
    shared = task(environment=default_environment())
    assert content_hash(shared) == content_hash(task(environment=Environment()))
    monkeypatch.setitem(shared.environment.variables, "MODE", "fast")
    assert content_hash(shared) == content_hash(task(environment=Environment(variables={"MODE": "fast"})))
