import pytest

from support import clis, needs


@pytest.fixture
def run(proctor, model):
    """`run(name, suite, *flags)` gives the report of a real CLI in bubblewrap, with no network but the model."""
    needs.bubblewrap()
    with clis.Offline(model) as offline:

        def run(name, suite, *flags, **options):
            flags += ("--set", "edit_variant=replace") if name == "oh-my-pi" else ()
            fixed = ("--sandbox", "bubblewrap", "--retries", 0, "--timeout", 400)
            return proctor.run(suite, *clis.flags(name), *fixed, *flags, prefix=offline.prefix, **options)

        yield run
