"""What a run records of a suite that was fetched."""

from proctor.core.values import Value


class Revision(Value):
    """The commit at which a remote suite was read."""

    address: str
    """The suite's address as the user gave it, without a login."""
    commit: str

    def __str__(self) -> str:
        return f"{self.address} at commit {self.commit}"
