"""The models that the help's examples name. Change them here when one retires."""

SMALL_MODEL = "openai/gpt-5.6-luna"
LARGE_MODEL = "openai/gpt-5.5"


def with_models(help_text: str) -> str:
    """Replace `<small model>` and `<large model>` in a command's help."""
    return help_text.replace("<small model>", SMALL_MODEL).replace("<large model>", LARGE_MODEL)
