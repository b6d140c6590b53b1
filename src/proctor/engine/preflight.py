"""What is checked before any clock starts, so that nobody loses hours to a typo."""

from pathlib import Path

from proctor.engine.plan import Plan


async def preflight(plan: Plan, scratch: Path) -> None:
    """Raises `BadInput` with every problem and its mend."""
