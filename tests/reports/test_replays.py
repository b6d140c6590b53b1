"""What is said of a replay, and what may be made from one."""

from support.model import FIX, Say, ScriptedModel, in_turn


def test_a_replay_costs_nothing_and_is_no_training_data(proctor, suite, tmp_path):
    with ScriptedModel(in_turn(FIX, Say("Done."))) as model:
        proctor.run(suite, "--model", "openai/m", out="live", env=model.env)
    assert "A replay costs nothing" in proctor("run", suite, "--replay", "live", "--dry-run").stdout
    proctor.run(suite, "--replay", "live", out="again")

    compared = proctor("compare", "live", "again").stdout
    assert "is a replay: it cost nothing" in compared
    assert f"run {proctor.report('live')['run']}, variant" in compared
    refused = proctor("export", "again", "--format", "openai", "--out", "data", expect=2)

    assert "is a replay" in refused.stderr
    assert not (tmp_path / "data").exists()
