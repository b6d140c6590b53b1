"""How a model call can end without a reply."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from proctor.core.conversation import Trouble, Usage
from proctor.core.errors import ProctorError
from proctor.core.records import Stop
from proctor.core.text import clip, storable
from proctor.gateway.servers import SIGNS, STATUS_OF_CODE, Sign

CUT_OFF = "cut off"
"""The recorded error of a call that was still open when its step ended."""

_QUOTED = re.compile(
    r"""(\b(raw|input_value)=|\b(last read|failed generation|at pos \d+):).*|(?<!\w)(['"`]).*?(\4(?!\w)|$)""",
    re.IGNORECASE | re.DOTALL,
)
"""Matches the parts of an error message that quote the model or the task."""
_FORWARDED = re.compile(r"(?:[\w.: ]{0,200}(?:Exception|Error) - )?(?=[\[{])")
"""Matches what a proxy puts before the error that it got from the provider."""
_SEARCHED_CHARACTERS = 2000
_DEEPEST = 8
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
        """The protocol that `body` is in."""
        self.usage: Usage | None = None
        """The tokens that the call used, if the provider reported them with the error."""

    @classmethod
    def from_response(cls, status: int, body: bytes, retry_after: float | None = None) -> "UpstreamError":
        text = body.decode(errors="replace")
        said = _ErrorBody.parse(text)
        message = f"HTTP {status}: {clip(storable(said.message or ' '.join(text.split())), 600)}"
        if said.generation:
            message += f" The model wrote: {clip(storable(said.generation), 600)}"
        # Google says how long to wait in the body, and not in a header.
        if retry_after is None and (delay := _RETRY_DELAY.search(text)):
            retry_after = float(delay[1])
        sign = said.sign(status)
        return cls(sign.trouble if sign else "rejected", message, status=status, body=body, retry_after=retry_after)

    @classmethod
    def from_reply(cls, error: Any) -> "UpstreamError":
        """Read a failure that was sent with status 200."""
        text = json.dumps({"error": error or "the reply failed"})
        said = _ErrorBody.parse(text)
        stated = (int(code) for code in said.codes if re.fullmatch(r"[45][0-9][0-9]", code))
        implied = (
            status for code in said.codes for known, status in STATUS_OF_CODE.items() if re.fullmatch(known, code)
        )
        sign = said.sign(400)
        status = next(stated, None) or next(implied, None) or (400 if sign and sign.trouble != "outage" else 502)
        return cls.from_response(status, text.encode())


@dataclass
class _ErrorBody:
    """The parts of an error that the server itself wrote, however it and any proxies have wrapped them."""

    messages: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)
    generation: str = ""

    @classmethod
    def parse(cls, text: str) -> "_ErrorBody":
        body = cls()
        body._add(text, _DEEPEST)
        return body

    @property
    def message(self) -> str:
        return ": ".join(dict.fromkeys(self.messages))

    def sign(self, status: int) -> Sign | None:
        own_words = [_QUOTED.sub(r"\3", message[:_SEARCHED_CHARACTERS]) for message in self.messages]
        return next((sign for sign in SIGNS if self._fits(sign, status, own_words)), None)

    def _fits(self, sign: Sign, status: int, own_words: list[str]) -> bool:
        return (
            (not sign.statuses or status in sign.statuses)
            and (not sign.field or sign.field in self.fields)
            and (not sign.code or any(re.fullmatch(sign.code, code, re.IGNORECASE) for code in self.codes))
            and (not sign.words or any(re.search(sign.words, words, re.IGNORECASE) for words in own_words))
        )

    def _add(self, value: Any, depth: int) -> None:
        if not depth:
            return
        if isinstance(value, str):
            if start := _FORWARDED.match(value.strip()):
                with suppress(ValueError, RecursionError):
                    self._add(json.JSONDecoder().raw_decode(value.strip(), start.end())[0], depth - 1)
                    return
            self.messages += filter(None, [value.strip()])
        elif isinstance(value, list):
            for item in value[:5]:
                self._add(item, depth - 1)
        elif isinstance(value, dict):
            self.fields.update(name for name, inner in value.items() if inner is not None)
            named = (value.get(name) for name in ("code", "type", "status", "status_code", "reason"))
            self.codes += [str(code)[:100] for code in named if isinstance(code, str | int)]
            self.generation = self.generation or str(value.get("failed_generation") or "")
            for name in ("message", "Message", "msg", "error", "errors", "detail", "innererror", "metadata", "raw"):
                self._add(value.get(name), depth - 1)
            if isinstance(details := value.get("details"), list):
                self.codes += [str(item["reason"]) for item in details if isinstance(item, dict) and "reason" in item]
