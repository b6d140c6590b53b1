"""The suite and experiment that `proctor init` writes."""

_EXPERIMENT = """\
# proctor run experiment.toml
# The model is simulated, so this needs no key. For a real answer, add --model provider/name --max-cost 1.
suite = "suite"
model = "sim/sloppy"
repeats = 3

[[variants]]
name = "replace"
tools = "read,ls,replace"

[[variants]]
name = "patch"
tools = "read,ls,patch"
"""
_DEFAULTS = """\
# Defaults for every task. A task's own task.toml replaces them key by key.
timeout = "5m"

# The work must equal the task's expected/ folder, apart from line ends and trailing blanks.
[[grade]]
type = "files"
compare = "lines"

# To accept any answer that works, put tests in the task's tests/ folder and use this grader instead:
# [[grade]]
# type = "command"
# run = "python3 -m unittest"
"""
_PAGES = '''\
def page_count(items, per_page):
    """The last page may be partly filled."""
    return (items + per_page - 1) {} per_page
'''
_GREETING = """\
def {0}(name):
    return f"Hello, {{name}}!"


def greet_all(names):
    return [{0}(name) for name in names]
"""
FILES = {
    "experiment.toml": _EXPERIMENT,
    "suite/suite.toml": _DEFAULTS,
    "suite/fix-page-count/prompt.md": "`page_count` in `pages.py` must return an integer. Change one operator so that "
    "it does, and nothing else.\n",
    "suite/fix-page-count/metadata.json": '{"category": "bug-fix", "difficulty": "easy"}\n',
    "suite/fix-page-count/input/pages.py": _PAGES.format("/"),
    "suite/fix-page-count/expected/pages.py": _PAGES.format("//"),
    "suite/rename-greet/prompt.md": "In `greetings.py`, rename the function `greet` to `greeting` and update its "
    "caller. Change nothing else.\n",
    "suite/rename-greet/metadata.json": '{"category": "rename", "difficulty": "easy"}\n',
    "suite/rename-greet/input/greetings.py": _GREETING.format("greet"),
    "suite/rename-greet/expected/greetings.py": _GREETING.format("greeting"),
}
