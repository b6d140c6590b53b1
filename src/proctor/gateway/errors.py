"""How a model call can end without a reply."""

import json
import re
from typing import Literal

from proctor.core.errors import ProctorError
from proctor.core.records import Stop
from proctor.core.text import clip, storable

Trouble = Literal["outage", "overflow", "rejected", "credentials", "unknown_model"]

CUT_OFF = "cut off"
"""The recorded error of a call that was still open when its step ended."""

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|too many (input )?tokens"
    r"|exceeds? the maximum number of tokens|input is too long|maximum prompt length",
    re.IGNORECASE,
)
_ANOTHER_LIMIT = re.compile(r"rate.?limit|throttl|per (minute|day)|please wait|<html", re.IGNORECASE)
"""An account's quota or a proxy's cap on a request's size, which may be worded like a full context."""
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.IGNORECASE)
_BAD_KEY = re.compile(r"API_KEY_INVALID|api key not valid|invalid_api_key|incorrect api key", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|not a valid model|invalid model|unknown model|model .{0,100}(not found|does not exist)",
    re.IGNORECASE,
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')


class Refused(ProctorError):
    """A guard or router ends the agent's work."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.stop = Stop(reason=reason, detail=detail)


class MalformedRequest(ProctorError):
    """A client sent what its protocol does not allow, or what cannot be translated."""


class UpstreamError(ProctorError):
    """A provider failed or refused. `billed` says that it may have charged for the call."""

    def __init__(
        self,
        trouble: Trouble,
        message: str,
        *,
        status: int = 502,
        body: bytes = b"",
        retry_after: float | None = None,
        billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.trouble = trouble
        self.status = status
        self.body = body
        self.retry_after = retry_after
        self.billed = billed
        self.protocol: str | None = None
        """The one that `body` is in."""

    @classmethod
    def from_response(cls, status: int, body: bytes, retry_after: float | None = None) -> "UpstreamError":
        text = body.decode(errors="replace")
        message = f"HTTP {status}: {clip(storable(_message_in(text)), 600)}"
        # Google says how long to wait in the body, and not in a header.
        if retry_after is None and (delay := _RETRY_DELAY.search(text)):
            retry_after = float(delay[1])
        return cls(_classify(status, text), message, status=status, body=body, retry_after=retry_after)


def _classify(status: int, text: str) -> Trouble:
    if status in (401, 402, 403) or (status < 500 and (_NO_CREDIT.search(text) or _BAD_KEY.search(text))):
        return "credentials"
    if status in (408, 409, 425, 429):
        return "outage"
    if status == 413 or _OVERFLOW.search(text):
        return "outage" if _ANOTHER_LIMIT.search(text) else "overflow"
    if status >= 500:
        return "outage"
    return "unknown_model" if status == 404 or _NO_MODEL.search(text) else "rejected"


def _message_in(text: str) -> str:
    try:
        error = json.loads(text)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, LookupError, TypeError):
        return " ".join(text.split())
