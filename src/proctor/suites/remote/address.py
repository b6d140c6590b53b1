"""Reading the text that names a remote suite."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote

from proctor.core.errors import BadInput
from proctor.core.git import Remote

FORMS = "URL[@REF][#FOLDER], or hf://datasets/OWNER/NAME[@REF][#FOLDER]"
_HUB = "hf://datasets/"
_HUB_PAGE = re.compile(r"^https://(huggingface\.co|hf\.co)/datasets/")
_SERVER = r"[\w+]+://([\w.-]+@)?(\[[\w:.]+\]|[\w.-]*)(:\d+)?/|[\w.-]+@[\w.-]+:"
_REST = r"(@(?P<ref>\w[^#?*:^~\s]*))?(#(?P<folder>.*))?"
_GIT_FORM = re.compile(rf"(?P<url>({_SERVER})[^@#?]+){_REST}")
_HUB_FORM = re.compile(rf"(?P<url>{_HUB}[\w.-]+/[\w.-]+)/?{_REST}")
_COMMIT = re.compile(r"[0-9a-fA-F]{40}([0-9a-fA-F]{24})?")


@dataclass(frozen=True)
class Address:
    remote: Remote
    ref: str | None
    """The branch, tag or commit. None means the default branch."""
    folder: PurePosixPath
    """The suite's folder or file in the repository."""

    @classmethod
    def parse(cls, text: str) -> "Address":
        given = Remote.named(text.strip().removeprefix("git+"))
        text = _HUB_PAGE.sub(_HUB, given.url)
        # The text is not shown, as a login that is written wrongly cannot be told from the rest.
        if not (match := (_HUB_FORM if text.startswith("hf:") else _GIT_FORM).fullmatch(text)):
            raise BadInput(f"the suite's URL cannot be read. Write {FORMS}. In a password, write / as %2F.")
        folder = PurePosixPath((match["folder"] or "").replace("\\", "/").strip("/"))
        if ".." in folder.parts:
            raise BadInput(
                f"{text}: the folder after # leaves the repository. Give a path from its root, without `..`."
            )
        return cls(Remote(match["url"].rstrip("/"), given.login), match["ref"] and unquote(match["ref"]), folder)

    def __str__(self) -> str:
        """Return the address as text, without the login."""
        return self.at(self.ref)

    def at(self, ref: str | None) -> str:
        return self.remote.url + (f"@{ref}" if ref else "") + (f"#{self.folder}" if self.folder.parts else "")

    @property
    def commit(self) -> str | None:
        """The ref, if it is a full commit hash."""
        return self.ref.lower() if self.ref and _COMMIT.fullmatch(self.ref) else None

    @property
    def data_set(self) -> str | None:
        """The data set's id on the Hub, or None for a git repository."""
        return self.remote.url.removeprefix(_HUB) if self.remote.url.startswith(_HUB) else None

    @property
    def name(self) -> str:
        """The name that a clone's folder would have."""
        names = (name.removesuffix(".git") for name in reversed(re.split("[/:]", self.remote.url)))
        return next(name for name in names if name.strip("."))
