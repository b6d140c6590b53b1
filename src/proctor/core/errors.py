"""Every error that Proctor raises on purpose."""


class ProctorError(Exception):
    """The base of Proctor's errors. Its message is written for the user, and needs no traceback."""


class BadInput(ProctorError):
    """A file, flag or setting is wrong. Nothing has been started."""


class Fault(ProctorError):
    """The infrastructure failed, so the trial is an error and says nothing about the agent."""

    def __init__(self, message: str, *, retry: bool = True, stop_reason: str = "error") -> None:
        super().__init__(message)
        self.retry = retry
        self.stop_reason = stop_reason


class DamagedJournal(Fault):
    """An attempt's journal has a bad line or has lost one. The message names the file and the cause."""


class RunStopped(ProctorError):
    """No trial can go on, as with a bad key or a full disk. Unfinished trials stay pending."""


class WorkspaceError(ProctorError):
    """A path cannot be used: it is missing, of the wrong kind, or outside the workspace."""


class WorkspaceTooLarge(ProctorError):
    """The agent left more behind than Proctor stores."""
