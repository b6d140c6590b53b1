import pytest

from proctor import api

from support.inprocess import experiment, in_own_folder, planned, refusal  # noqa: F401
from support.suites import write_files, write_suite

RULES = '[factors.rules]\noff = {}\non = { system_prompt = "Rules." }\n'


def test_factors_are_crossed_with_models_and_variants():
    write_suite("suite", 1)
    write_files(".", {"a.md": "A", "b.md": "B"})
    source = experiment(
        'model = ["sim/perfect", "sim/sloppy"]\nsystem_prompt = "Plain."\n'
        '[[variants]]\nname = "short"\nmax_turns = 3\ninstall = [{ source = "a.md", target = "a.md" }]\n'
        '[[variants]]\nname = "long"\n'
        f'{RULES}[factors.notes]\nno = {{}}\nyes = {{ install = [{{ source = "b.md", target = "b.md" }}] }}'
    )
    variants = {p.variant.name: p for p in planned(source).variants}
    assert len(variants) == 16
    both, neither = variants["short sim/sloppy rules=on notes=yes"], variants["long sim/perfect rules=off notes=no"]
    assert both.levels == {"variant": "short", "rules": "on", "notes": "yes"}
    assert [item.target for item in both.variant.install] == ["a.md", "b.md"] and not neither.variant.install
    assert [p.variant.options["system_prompt"] for p in (both, neither)] == ["Rules.", "Plain."]


def test_chosen_variants_keep_their_names_and_resume():
    write_suite("suite", 1)
    source = experiment(f'model = ["sim/perfect", "sim/sloppy"]\n[models."sim/sloppy"]\ntemperature = 1\n{RULES}')
    run = api.run(source, variant="*perfect*").resume()
    assert [variant.name for variant in run.variants] == ["sim/perfect rules=off", "sim/perfect rules=on"]
    assert [p.variant.name for p in planned(source, model="sim/perfect").variants] == ["rules=off", "rules=on"]
    assert "Did you mean 'sim/sloppy rules=on'?" in refusal(planned, source, variant="sim/slopy rules=on")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RULES + '[factors.tone]\nflat = {}\nkind = { system_prompt = "Be kind." }', "rules=on and tone=kind both set"),
        ("[factors.rules]\non = { fuzzy = true }", "needs two levels"),
        ("[factors.rules]\noff = {}\non = { fuzy = true }", "rules=on: unknown key 'fuzy'. Did you mean 'fuzzy'?"),
        ("[factors.rules]\noff = {}\non = { repeats = 2 }", "a setting of the whole run"),
        ('[factors.rules]\noff = {}\non = "AGENTS.md"', "factors.rules.on: must be a table"),
        ("[factors.model]\na = {}\nb = { fuzzy = true }", "must set `model`"),
        ("".join(f"[factors.f{n}]\na = {{}}\nb = {{}}\n" for n in range(40)), "a run holds 256"),
    ],
)
def test_bad_factors_are_refused(text, cause):
    write_suite("suite", 1)
    assert cause in refusal(planned, experiment(f'model = "sim/perfect"\n{text}'))


def test_a_flag_that_replaces_a_factors_setting_gets_a_note():
    write_suite("suite", 1)
    source = experiment(f'model = "sim/perfect"\n{RULES}')
    assert planned(source, max_turns=3).notes == ()
    [note] = planned(source, system_prompt="Other.").notes
    assert note.startswith("A flag sets `system_prompt` for every variant, so the levels of the factor rules")
