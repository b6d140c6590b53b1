"""Experiment files, flags and dry runs."""

import pytest

import proctor

from support.inprocess import experiment, in_own_folder, planned, refusal  # noqa: F401
from support.suites import write_files, write_suite

pytestmark = pytest.mark.usefixtures("suite")


def variants(source, **settings):
    return {item.variant.name: item.variant for item in planned(source, **settings).variants}


def test_flags_win_over_variants_over_models_over_the_top_of_the_file():
    file = experiment("""
        model = "openai/m"
        temperature = 0.1
        timeout = "15m"
        [models."openai/m"]
        temperature = 0.2
        [[variants]]
        name = "top"
        model = "openai/other"
        [[variants]]
        name = "model"
        [[variants]]
        name = "own"
        temperature = 0.3
    """)
    assert [(v.model.temperature, v.timeout) for v in variants(file).values()] == [(0.1, 900), (0.2, 900), (0.3, 900)]
    assert [v.model.temperature for v in variants(file, temperature=0).values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"model": "sim/perfect"}, ["builtin sim/perfect"]),
        (
            {"agent": ["builtin", "noop"], "model": ["openai/a", "openai/b"]},
            ["builtin openai/a", "builtin openai/b", "noop"],
        ),
        (
            {"model": ["openai/a", "openai/b"], "tools": ["read,replace", "read,write"]},
            ["openai/a replace", "openai/a write", "openai/b replace", "openai/b write"],
        ),
        ({"model": "openai/a", "tools": ["read,write", "read,write,ls"]}, ["read+write", "read+write+ls"]),
    ],
)
def test_the_cross_product_is_named_by_what_differs(settings, names):
    assert list(variants("suite", **settings)) == names


def test_variants_are_interleaved_in_an_order_that_the_seed_fixes():
    write_suite("suite", 8)
    first, again, other = (list(planned("suite", agent=["noop", "oracle"], seed=n).trials()) for n in (1, 1, 2))
    assert first == again != other
    assert all(a.task == b.task and a.variant != b.variant for a, b in zip(first[::2], first[1::2], strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("repeats = ", "not valid TOML"),
        ("", "needs a model"),
        ('command = "true"', "add --agent command"),
        ('agent = "noop"\nrepeat = 2', "Did you mean 'repeats'"),
        ('modle = "sim/perfect"', "unknown key 'modle'. Did you mean 'model'"),
        ('[[variant]]\nmodel = "sim/perfect"', "Did you mean 'variants'"),
        ('[variants]\nmodel = "sim/perfect"', "write [[variants]] above each"),
        ('models = ["sim/perfect"]', "models: must be a table"),
        ('agent = "noop"\nrepeats = 0', "repeats: Input should be greater"),
        ('agent = "noop"\nfuzzy = false', "a setting of the builtin agent"),
        ('agent = "noop"\ntasks = "x"', "unknown task 'x'"),
        ('[[variants]]\nagent = "noop"\nrepeats = 2', "variant 1: 'repeats' is a setting of the whole run"),
        ('[[variants]]\nagent = "noop"\ntimeot = 2', "variant 1: unknown key 'timeot'. Did you mean 'timeout'"),
        ('agent = "noop"\n[[variants]]\n[[variants]]', "2 variants are called 'noop'"),
        ('model = "sim/perfect"\ntools = "read,replac"', "Did you mean 'replace'"),
        ('[providers.x]\napi_key = "k"', "providers.x: unknown key 'api_key'. Did you mean 'api_key_env'"),
        ('model = "openai/m"\n[models."openai/n"]\nstream = true', "which no variant uses"),
    ],
)
def test_a_bad_experiment_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    message = refusal(proctor.run, experiment(text))
    assert message.startswith(f"{tmp_path}/experiment.toml: ") and cause in message
    assert not (tmp_path / "proctor-runs").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "gpt"}, "provider/name"),
        ({"model": "openai/a,openai/b"}, "repeat --model"),
        ({"model": "opnai/m"}, "Did you mean 'openai'"),
        ({"model": "openai/m"}, "OPENAI_API_KEY is not set"),
        ({"model": "openai/m", "max_cost": 1}, "no known price"),
        ({"model": "sim/perfect", "tools": "read,write", "require_edit": True}, "has no edit tool"),
        ({"agent": "orcale"}, "Did you mean 'oracle'"),
        ({"agent": "noop", "repeats": 10**9}, "a run holds 1 to"),
        ({"agent": "noop", "max_cost": float("nan")}, "finite numbers"),
    ],
)
def test_bad_settings_are_refused_by_a_dry_run_too(settings, cause):
    try:
        problems = " ".join(proctor.dry_run("suite", **settings).obstacles)
    except proctor.BadInput as error:
        problems = str(error)
    assert cause in problems


def test_a_dry_run_names_the_key_that_a_judge_lacks():
    write_files("suite", {"task-0/task.toml": '[[grade]]\ntype = "judge"\nmodel = "openai/m"\nrubric = "It adds."'})
    assert "the judge openai/m needs it" in proctor.dry_run("suite", agent="noop").obstacles[0]


def test_a_blank_system_prompt_file_is_refused():
    write_files(".", {"system.md": "\ufeff\r\n"})
    assert "system.md: is blank" in refusal(proctor.run, "suite", model="sim/perfect", system_prompt_file="system.md")


def test_paths_start_at_the_experiment_file(tmp_path):
    write_files("deep", {"e.toml": 'suite = "../suite"\nagent = "oracle"\nout = "o"'})
    assert proctor.run("deep/e.toml").path == tmp_path / "deep/o"


def test_a_keyless_provider_gets_the_models_settings(model):
    file = experiment(f"""
        model = "local/m"
        [providers.local]
        base_url = "{model.url}"
        [models."local/m"]
        temperature = 0.5
        extra = {{ top_k = 3 }}
        price = {{ input = 1e6, output = 2e6 }}
    """)
    [variant] = proctor.run(file).variants
    assert [(request["temperature"], request["top_k"]) for request in model.requests] == [(0.5, 3)] * 2
    assert variant.cost_usd == pytest.approx(model.tokens.total() + model.tokens["output"])


def test_a_dry_run_shows_the_plan_and_starts_nothing(proctor, model, tmp_path):
    flags = ["--agent", "command", "--agent", "builtin", "--command", "touch ran", "--model", "openai/m"]
    flags += ["--sandbox", "none", "--repeats", 3, "--set", "max-turns=7", "--no-fuzzy", "--out", "out"]
    shown = " ".join(proctor("run", "suite", *flags, "--dry-run").stdout.split())
    assert all(part in shown for part in ("6 trials planned", "touch ran", "max_turns 7", "fuzzy false", "jobs 8"))
    assert "pass" not in shown.lower()
    assert not model.requests and not (tmp_path / "out").exists()


def test_bad_input_exits_2_before_any_model_call(proctor, model):
    write_files("suite", {"task-1/input/a": ""})
    result = proctor("run", "suite", "--model", "openai/m", expect=2)
    assert "task-1/prompt.md: is missing" in result.stderr
    assert not result.stdout and not model.requests


def test_a_judge_without_a_price_is_found_beside_one_with_a_price(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    judge = {"type": "judge", "model": "openai/j", "rubric": "It is tidy."}
    grade = [judge, judge | {"price": {"input": 1.0, "output": 4.0}}]
    (obstacle,) = proctor.dry_run("suite", agent="noop", grade=grade, max_cost=1).obstacles
    assert "openai/j has no known price" in obstacle
