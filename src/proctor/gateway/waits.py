"""How long to wait before a call is tried again, and when to give up."""

import math
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from proctor.gateway.errors import UpstreamError

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_STATED_WAIT = 600
RATE_LIMIT_PATIENCE = 90
"""The seconds for which a rate-limited call keeps retrying, since most limits are counted by the minute."""

_SECONDS_PER_UNIT = {"ms": 0.001, "m": 60, "h": 3600, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?) ?(milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|h)(?![a-z])"
_SPANS = rf"(?:{_SPAN}(?:,? (?:and )?)?)+"
_WAIT_IN_TEXT = re.compile(
    rf"(?:(?:again|retry|resets?|available) (?:in|after)|wait(?: for)?|retry_?delay\W+) ?(?:about |~)?({_SPANS})"
)
_WAIT_IN_FIELD = re.compile(r'"(?:retry[-_]?after(?:_seconds)?|x-ratelimit-reset)\\?": ?\\?"?(\d+(?:\.\d+)?)')
_RESET_HEADER = re.compile(r"rate-?limit.*reset")
_RATE_LIMIT = re.compile(r"rate.?limit|throttl|too many requests|per min", re.IGNORECASE)


class Retries:
    """Counts one call's failures, and decides how long to wait after each."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self._failures = 0
        self._waited = 0.0

    def wait_after(self, error: UpstreamError) -> float | None:
        """Count a failure, and return the seconds until the next try. None means that there is to be none."""
        self._failures += 1
        stated = error.retry_after
        if not self._allowed or (stated or 0) > LONGEST_STATED_WAIT:
            return None
        is_spent = self._failures > self._allowed
        may_end_soon = is_rate_limit(error) and stated != 0 and self._waited < RATE_LIMIT_PATIENCE
        if is_spent and not may_end_soon:
            return None
        backoff = min(FIRST_WAIT * 2.0 ** min(self._failures - 1, 16), LONGEST_BACKOFF) * random.uniform(0.5, 1)
        # By now the stated waits have proved too short, as they do when many calls share a limit.
        wait = max(stated or 0, backoff) if stated is None or is_spent else stated
        self._waited += wait
        return wait


def is_rate_limit(error: UpstreamError) -> bool:
    return error.trouble == "outage" and (error.status == 429 or bool(_RATE_LIMIT.search(str(error))))


def stated_wait(error: UpstreamError, headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a provider asks for, in a header or in the error itself."""
    lowered = {name.lower(): value for name, value in headers.items()}
    return next((max(wait, 0) for wait in _statements(error, lowered) if wait is not None), None)


def _statements(error: UpstreamError, headers: Mapping[str, str]) -> Iterator[float | None]:
    """Yield the wait that each header or part of the error states, from the most exact to the least."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        yield _seconds_until(headers.get(name, "") + "ms")
    yield _seconds_until(headers.get("retry-after", ""))
    text = error.body[:20_000].decode(errors="replace").lower()
    for pattern in (_WAIT_IN_TEXT, _WAIT_IN_FIELD):
        if match := pattern.search(text):
            yield _seconds_until(match[1])
    yield error.retry_after
    if is_rate_limit(error):
        yield _reset_of_limits(headers)


def _reset_of_limits(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until the exhausted rate limits reset, or else until the nearest reset."""
    resets = {name: _seconds_until(value) for name, value in headers.items() if _RESET_HEADER.search(name)}
    ahead = {name: seconds for name, seconds in resets.items() if seconds is not None and seconds > 0}
    used_up = [seconds for name, seconds in ahead.items() if headers.get(name.replace("reset", "remaining")) == "0"]
    if used_up:
        return max(used_up)
    return min((seconds for seconds in ahead.values() if seconds <= LONGEST_STATED_WAIT), default=None)


def _seconds_until(text: str) -> float | None:
    """Read seconds, a span such as `1m30s`, a Unix time in seconds or milliseconds, or a date."""
    text = text.strip()
    with suppress(ValueError):
        if not math.isfinite(number := float(text)):
            return None
        if number > 1e12:
            return number / 1000 - time.time()
        return number - time.time() if number > 1e9 else number
    if re.fullmatch(rf"{_SPANS},?", text):
        spans = re.findall(_SPAN, text.replace("milliseconds", "ms").replace("millisecond", "ms"))
        return sum(float(count) * _SECONDS_PER_UNIT["ms" if unit == "ms" else unit[0]] for count, unit in spans)
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return parse(text).timestamp() - time.time()
    return None
