import shutil
from pathlib import Path

import pytest

from proctor.core.conversation import Message, ToolCall, ToolSpec
from proctor.takeover.tokenizer import TemplateRefusal, Tokenizer
from proctor.takeover.view import view_of

from support.inprocess import experiment, in_own_folder, planned, refusal  # noqa: F401
from support.suites import write_files
from support.takeover import write_tokenizer

PAIR = {"model": "openai/small", "teacher": "openai/big", "prefix_limit": 0}


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"prefix_limit": None}, "needs the student's tokenizer"),
        ({"takeover": "P4"}, "takeover"),
        ({"teacher": None, "takeover": "P1"}, "needs a teacher"),
        ({"teacher": None}, "'prefix_limit' has no effect"),
        ({"teacher": "big"}, "provider/name"),
        ({"force_takeover_at": 1}, "greater than or equal to 2"),
        ({"force_takeover_at": 2, "takeover": "P3"}, "never hands off"),
        ({"triggers": "lop"}, "Did you mean 'loop'"),
        ({"triggers": "near_limit"}, "needs a prefix limit"),
        ({"triggers": "turn"}, "Set takeover_turn"),
        ({"takeover_turn": [5, 3]}, "a range such as"),
        ({"teacher_thinking": "hard"}, "teacher: thinking"),
        ({"max_teacher_cost": 1}, "openai/big has no known price"),
        ({"tokenizer": "./nowhere"}, "neither the folder"),
        ({"tokenizer": "suite"}, "tokenizer_config.json: no such file"),
        ({"agent": "command", "command": "true", "model": None}, "has no effect"),
    ],
)
def test_bad_settings(suite, settings, says):
    assert says in refusal(planned, suite, **PAIR | settings)


def test_a_variant_without_takeover_stores_nothing_of_it(suite):
    assert "takeover" not in planned(suite, model="sim/perfect").model_dump_json(include={"variants"})


def test_an_experiment_gives_each_variant_its_part(suite):
    write_tokenizer("tok")
    tables = "".join(f'[[variants]]\ntakeover = "{kind}"\n' for kind in ("P1", "P2", "P3", "off"))
    top = 'model = "openai/small"\nteacher = "openai/big"\ntokenizer = "tok"\nthinking = "low"\n'
    file = experiment(top + '[models."openai/big"]\ntemperature = 0.2\n' + tables)
    variants = [entry.variant for entry in planned(file).variants]
    assert [[model.name for model in v.models] for v in variants] == [["big"], ["small", "big"], ["small"], ["small"]]
    assert [v.takeover and v.takeover.prefix_limit for v in variants] == [None, 15_000, 15_000, None]
    assert variants[1].name == "builtin openai/small P2 openai/big"
    assert [(model.thinking, model.temperature) for model in variants[1].models] == [("low", None), (None, 0.2)]


def test_the_example_plans():
    example = Path(__file__).parents[2] / "examples/takeover/experiment.toml"
    variants = planned(example, tokenizer=write_tokenizer("tok"), sandbox="none").variants
    assert [entry.variant.takeover.kind for entry in variants] == ["P2", "P3"]


def test_resume_refuses_another_tokenizer(proctor, suite):
    flags = ("--model", "sim/perfect", "--takeover", "P3", "--tokenizer", write_tokenizer("tok"))
    proctor("run", suite, *flags, "--out", "out")
    write_tokenizer("tok", "another")
    assert "tokenizer_config.json was" in proctor("resume", "out", expect=2).stderr


def test_a_template_is_rendered_as_servers_do(tmp_path):
    template = (
        "  {% for m in messages %}\n{% generation %}"
        "{{ m.tool_calls[0].function.arguments | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ tools[0].function.name }} {{ enable_thinking }} "
        "{{ add_generation_prompt }}{{ eos_token }}"
    )
    made = ToolCall(id="c", name="f", arguments='{"z":"<é>","a":1}')
    view = view_of([Message(role="assistant", parts=(made,))] * 2, [ToolSpec(name="f")])
    ids = Tokenizer(str(write_tokenizer(tmp_path, template))).prefix(view, {"enable_thinking": True})
    assert bytes(ids).decode() == '{"z": "<é>", "a": 1}f True True<end>'


@pytest.mark.parametrize("template", ["{{ raise_exception('no') }}", "{{ messages.clear() }}"])
def test_a_template_may_refuse_but_not_meddle(tmp_path, template):
    with pytest.raises(TemplateRefusal):
        Tokenizer(str(write_tokenizer(tmp_path, template))).prefix(view_of([]), {})


def test_tokenizer_files_as_windows_saves_them(tmp_path):
    clean = write_files(write_tokenizer(tmp_path / "clean"), {"chat_template.jinja": "é\nb"})
    saved = shutil.copytree(clean, tmp_path / "mon modèle")
    for file in saved.iterdir():
        file.write_text(file.read_text("utf-8"), "utf-16", newline="\r\n")
    assert bytes(Tokenizer(str(saved)).prefix(view_of([]), {})).decode() == "é\nb"


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"tokenizer.json": "version https://git-lfs"}, "tokenizer.json: is not a tokenizer"),
        ({"tokenizer_config.json": "{}"}, "holds no chat template"),
        ({"chat_template.jinja": "\n{% if %}"}, "line 2 of the chat template"),
    ],
)
def test_damaged_tokenizers(tmp_path, files, says):
    assert says in refusal(Tokenizer, str(write_files(write_tokenizer(tmp_path), files)))
