"""Turning whatever went wrong in a trial into its recorded error."""

import errno
import traceback

from proctor.core.errors import Fault, ProctorError
from proctor.core.journal import Journal
from proctor.core.text import clip, storable

_MESSAGE_CHARACTERS = 2000


def explain(error: BaseException, journal: Journal) -> Fault:
    """Turn an exception into a `Fault`. An unexpected one also leaves its traceback in the attempt's error.log."""
    message = str(error)
    if not isinstance(error, ProctorError):
        message = f"{type(error).__name__}: {error}"
        with journal.log("error.log") as log:
            log.write(storable("".join(traceback.format_exception(error))).encode())
    message = clip(storable(message), _MESSAGE_CHARACTERS)
    if isinstance(error, Fault):
        return Fault(message, retry=error.retry, stop_reason=error.stop_reason)
    return Fault(message, retry=isinstance(error, OSError) and error.errno != errno.ENOENT)
