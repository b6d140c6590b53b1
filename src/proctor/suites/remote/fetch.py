"""Resolving a remote suite's address to a commit, and downloading that commit into the cache."""

import os
from functools import partial
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.logs import TrialLogger
from proctor.core.text import printable, some
from proctor.suites.cache import SuiteSlot
from proctor.suites.remote import hub, repositories
from proctor.suites.remote.address import Address

_log = TrialLogger(__name__)


def resolve(address: Address) -> str:
    """Return the commit that an address names now. The server is asked unless the ref is a full commit hash."""
    try:
        return address.commit or (hub if address.data_set else repositories).resolve(address)
    except BadInput as error:
        # The ref may have moved since, so the user must choose the older commit.
        cached = [item.entry.source for item in SuiteSlot.listing() if item.entry.first_named == str(address)]
        offer = f"\nAn earlier fetch is in the cache. To use it offline, name this suite: {cached[0]}" if cached else ""
        raise BadInput(f"{address}: cannot be fetched: {error}{offer}") from None


def fetch(address: Address, commit: str) -> tuple[Path, tuple[str, ...]]:
    """Return the local path of a suite at a commit, and notes on what it lacks. It is downloaded unless cached."""
    slot = SuiteSlot.of(exact := address.at(commit))
    try:
        entry = slot.filled(exact, str(address), partial(_download, address, commit))
    except (BadInput, OSError) as error:
        raise BadInput(f"{exact}: cannot be fetched: {error}") from None
    return (slot.files / address.name / address.folder).resolve(), entry.notes


def _download(address: Address, commit: str, folder: Path) -> tuple[str, ...]:
    _log.warning("Fetching %s", printable(address.at(commit)))
    root = folder / address.name
    left_out = (hub if address.data_set else repositories).download(address, commit, root)
    suite = Path(os.path.realpath(root / address.folder))
    if not (suite.exists() and suite.is_relative_to(root)):
        raise BadInput(f"it has no {str(address.folder)!r}. After #, name a folder or file from its root.")
    if pointers := [str(path.relative_to(root)) for path in repositories.pointers_in(suite)]:
        raise BadInput(
            f"it has Git LFS pointers in place of {some(pointers)}. "
            "If the tasks do not need those files, download the suite "
            "yourself, and name its folder."
        )
    note = f"Submodules and Git LFS files outside {address.folder} were not fetched: {some(left_out)}."
    return (note,) if left_out else ()
