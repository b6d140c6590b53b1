"""Fetching a data set from the Hugging Face Hub."""

import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.git import shown
from proctor.core.threads import output_of
from proctor.sandboxes.scratch import remove_tree
from proctor.suites.remote.address import Address


def resolve(address: Address) -> str:
    """Ask the Hub for the commit that an address's ref points to now."""
    return _ask(address, address.ref or "main")


def download(address: Address, commit: str, target: Path) -> list[str]:
    """Write the suite's files to a new folder. The rest of the data set is not fetched."""
    target.mkdir()
    _ask(address, commit, str(target), "/".join(address.folder.parts))
    remove_tree(target / ".cache/huggingface")
    with suppress(OSError):
        (target / ".cache").rmdir()
    return []


def _ask(address: Address, *arguments: str) -> str:
    if not find_spec("huggingface_hub"):
        raise BadInput(needs_extra("the Hub", "hub"))
    variables = dict(os.environ)
    if token := address.remote.login.rpartition(":")[2]:
        variables["HF_TOKEN"] = unquote(token)
    if not os.isatty(2):
        variables["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    line = [sys.executable, "-P", str(Path(__file__).with_name("hub_client.py")), str(address.data_set), *arguments]
    process = subprocess.Popen(line, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    said = " ".join(output_of(process)[0].decode(errors="replace").split())
    if process.returncode:
        raise BadInput(shown(said) or f"the Hub's client ended with code {process.returncode}.")
    return said
