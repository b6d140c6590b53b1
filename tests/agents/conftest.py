import pytest

from support import clis, needs


@pytest.fixture
def run(proctor, model):
    """`run(name, suite, *flags)` gives the report of a real CLI in bubblewrap, with no network but the model.

    `acp` is the command that starts the CLI as an ACP agent.
    """
    needs.bubblewrap()
    with clis.Offline(model) as offline:

        def run(name, suite, *flags, acp=None, **options):
            if acp:
                flags += ("--agent", "acp", "--command", acp)
            elif name == "oh-my-pi":
                flags += ("--set", "edit_variant=replace")
            own = clis.flags(name)[2 if acp else 0 :]
            fixed = ("--sandbox", "bubblewrap", "--retries", 0, "--timeout", 400)
            return proctor.run(suite, *own, *fixed, *flags, prefix=offline.prefix, **options)

        yield run
