"""Small smoke suites, in a repository's usual layout."""

import json

from support.suites import write_files

FOLDER = "tests/open-prose/smoke"
PROGRAM = "### Returns\n\n- `answer`: a line with the exact phrase\n  `own-smoke-pass`\n"
SKILL = {
    "skills/open-prose/SKILL.md": "---\nname: open-prose\ndescription: Runs programs.\n---\nA stand-in.\n",
    "skills/open-prose/guidance/system-prompt.md": "The stand-in's guidance.\n",
}


def case(name="one", **keys):
    given = {"id": name, "tier": "required", "command": "run", "source": "a.prose.md", "expectedOutputs": ["answer"]}
    return given | keys


def write_smoke(root, cases, files=None, skill=True):
    """Returns the manifest's folder, where `files` go too."""
    write_files(root, SKILL if skill else {})
    manifest = json.dumps({"version": 1, "cases": cases})
    return write_files(root / FOLDER, {"manifest.json": manifest, "a.prose.md": PROGRAM} | (files or {}))
