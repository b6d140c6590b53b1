"""Real CLIs, recorded against a scripted model, and replayed with no model in their network and no key."""

import re

import pytest

from support import clis, needs
from support.cli import statuses
from support.model import Say, ScriptedModel, in_turn
from support.suites import write_files, write_suite

MODELS = {"claude-code": "anthropic/claude-sonnet-4-6", "codex": "openai/gpt-5.5"}
SKILL = "---\nname: adding\ndescription: How to add.\n---\nWait 5s, then use a plus sign.\n"
VOLATILE = "date; date -Ins; mktemp -d; cat /proc/sys/kernel/random/uuid; env | grep -E 'BASE_URL|API_KEY' | sort"


@pytest.mark.parametrize("name", MODELS)
def test_a_real_cli_replays_until_its_prompt_or_skill_changes(name, proctor, tmp_path):
    needs.bubblewrap()
    suite = write_suite(tmp_path / "suite")
    skill = write_files(tmp_path / "skill", {"SKILL.md": SKILL})
    install = 'install=[{source="skill", target=".claude/skills/adding"}]'
    flags = (*clis.flags(name), "--sandbox", "bubblewrap", "--timeout", 400, "--set", install)

    def script(request):
        made = re.findall(r"/tmp/tmp\.\w{10}", str(request["messages"]))
        use = clis.shell(name, f"ls -d {made and made[0]}; cat .claude/skills/adding/SKILL.md")
        return in_turn(clis.shell(name, VOLATILE), use, clis.edit(name), Say("Done."))(request)

    with ScriptedModel(script) as model, clis.Offline(model) as offline:
        live = proctor.run(suite, *flags, "--model", MODELS[name], out="live", env=model.env, prefix=offline.prefix)

    with clis.Offline() as offline:

        def replay(out, expect):
            return proctor.run(suite, *flags, "--replay", "live", out=out, expect=expect, prefix=offline.prefix)

        same = replay("same", 0)
        write_files(skill, {"SKILL.md": SKILL.replace("5s", "9s")})
        (new_skill,) = replay("new-skill", 3)["trials"]
        write_files(skill, {"SKILL.md": SKILL})
        write_files(suite, {"task-0/prompt.md": "Mend add in calc.py.\n"})
        (new_prompt,) = replay("new-prompt", 3)["trials"]

    assert statuses(same) == statuses(live) == ["passed"]
    assert live["trials"][0]["cost_usd"] > 0 == same["trials"][0]["cost_usd"]
    assert (new_skill["status"], new_prompt["status"]) == ("error", "error")
    assert re.search(r"recorded: .*Wait 5s.*\n.*now: .*Wait 9s", new_skill["error"])
    assert re.search(r"recorded: .*Fix add.*\n.*now: .*Mend add", new_prompt["error"])
