"""Telling a provider that hung from an agent that was slow, when a step ends with a call still open."""

import time

from proctor.core.errors import Fault
from proctor.core.records import Stop
from proctor.gateway.protocols import Exchange

_LONG_SILENCE = 60
_SHARE_OF_STEP = 1 / 4
_TIMES_THE_SLOWEST = 3


class Stalls:
    def __init__(self) -> None:
        self._ever_heard = False
        self._slowest = 0.0
        self._last_answer = 0.0
        self._silence: float | None = None
        self._outage: str | None = None
        self._queued = False
        self._thinking = False

    def begin_step(self) -> None:
        self._silence, self._outage, self._queued = None, None, False
        self._thinking = False

    def answered(self, exchange: Exchange) -> None:
        self._ever_heard, self._last_answer = True, time.monotonic()
        self._slowest = max(self._slowest, exchange.longest_silence)

    def failed(self, exchange: Exchange, *, cut_off: bool) -> None:
        self._ever_heard |= exchange.heard
        if cut_off:
            # A call that the agent gave up on, and asked again with success, has not held it up since.
            since = exchange.silent_since
            silence = 0 if since is None else time.monotonic() - max(since, self._last_answer)
            self._thinking |= exchange.thinking
            self._silence = max(self._silence or 0, silence)
            if exchange.began > self._last_answer:
                self._outage = exchange.outage or self._outage
                self._queued |= exchange.unbilled and not exchange.heard

    def judge(self, stop: Stop, step_seconds: float) -> str | None:
        """Raise `Fault` if the provider hung or the agent gave up waiting for it. In doubt, return a caveat."""
        silence = self._silence
        if silence is None or stop.reason not in ("timeout", "crashed", "finished"):
            return None
        timed_out = stop.reason == "timeout"
        # Waits stop the agent's clock but not its HTTP client's, and some agents exit with 0 when that runs out.
        if self._outage and not timed_out:
            raise Fault(f"the agent gave up during an outage: {self._outage}", stop_reason=stop.reason)
        if self._queued and stop.reason == "crashed":
            raise Fault("the agent crashed while its call was waiting to be sent", stop_reason=stop.reason)
        if timed_out and not self._ever_heard:
            raise Fault("the provider never began a reply within the time limit", stop_reason="timeout")
        if timed_out and self._thinking:
            # Providers send little or nothing of a model's reasoning, so this silence is no sign of a hang.
            return "The time ran out while the model was thinking, by the provider's last event."
        long = min(_LONG_SILENCE, step_seconds * _SHARE_OF_STEP) if timed_out else _LONG_SILENCE
        if silence > max(long, self._slowest * _TIMES_THE_SLOWEST):
            raise Fault(f"the provider hung: it had sent nothing for {silence:.1f} s", stop_reason=stop.reason)
        if timed_out and silence > max(self._slowest, 1):
            return "The time ran out while the provider was slower to answer than it had been before."
        return None
