"""The file that holds a server's token."""

import os
import secrets
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_text


def token_in(path: Path) -> str:
    """Read a token. If the file is missing, make it first, with a new token that only its owner can read."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    except OSError as error:
        if not path.exists():
            raise BadInput(f"{path}: cannot be created ({error.strerror}). Choose another token file.") from None
    if not (token := read_text(path).strip()):
        raise BadInput(f"{path}: holds no token. Delete it, and a new one is made.")
    return token
