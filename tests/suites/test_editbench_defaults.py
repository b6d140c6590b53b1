"""Editbench measures edit tools, whichever agent runs it."""

from proctor.agents import agent_for
from proctor.core.variant import Variant
from proctor.suites import open_suite

from support.suites import write_files


def test_ouroboros_keeps_only_its_file_tools(tmp_path):
    tasks = ("t2_surgical", "t3_blocks", "t4_move", "t5_overhaul")
    folders = [f"fixtures_v2/{task}/{side}" for task in tasks for side in ("workspace", "expected")]
    files = {f"{folder}/m.py": "" for folder in ("fixtures/toyproj", "fixtures/expected", *folders)}
    files |= {f"checks/t{number}_check.py": "" for number in (3, 4, 5)}
    files["run_editbench.py"] = "".join(f"{name}_PROMPT = 'Do.'\n" for name in ("TASK", "T2", "T3", "T4", "T5"))
    reader = open_suite(write_files(tmp_path, files), tmp_path)
    defaults = reader.load(reader.Options()).agent_defaults["ouroboros"]
    agent = agent_for(Variant(name="o", agent="ouroboros", options={"checkout": str(tmp_path), **defaults}))
    left = {
        name: tool.kind for name, tool in agent.own_profile().tools.items() if name not in defaults["disabled_tools"]
    }
    assert "shell" not in left.values() and not {"schedule_subagent", "advisory_review"} & left.keys()
    assert {"write_file", "edit_text", "apply_patch", "edit_batch", "read_file"} <= left.keys()
