"""The routes that an agent calls, with NatureBench's replies. None of them names the task."""

import hmac
import json
from collections.abc import Callable, Iterable
from typing import Any

from aiohttp import web

from proctor.core.scored import best_score
from proctor.core.text import clip
from proctor.scored.scorer import NotAccepted, Scorer

CONTROL_PATHS = ("/register", "/start_timer", "/pause_timer", "/resume_timer")
_AGENT_ROUTES = {"/health": "GET", "/evaluate": "POST", "/best_score": "GET", "/time_remaining": "GET"}
PATHS = (*_AGENT_ROUTES, *CONTROL_PATHS, "/submit")
"""The paths that belong to the score service. A request to any other path may be a model call."""

_ERROR_CHARACTERS = 200
_NAMED_FILES = 20


def error(status: int, text: str, /, **further: object) -> web.Response:
    return web.json_response({"error": text, **further}, status=status)


def is_same(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


async def body_of(http: web.BaseRequest) -> dict[str, Any]:
    try:
        body = json.loads(await http.read() or b"{}")
    except (ValueError, RecursionError, web.HTTPException):
        body = None
    if not isinstance(body, dict):
        raise NotAccepted(400, "the body is not a JSON object")
    return body


async def answer(http: web.BaseRequest, scorers: Callable[[], Iterable[Scorer]]) -> web.Response:
    if _AGENT_ROUTES.get(http.path) != http.method:
        return error(404, "unknown endpoint")
    if http.path == "/health":
        return web.json_response({"status": "ok"})
    try:
        token = (await body_of(http) if http.method == "POST" else http.query).get("eval_token")
        if not token:
            return error(400, "missing eval_token")
        if (scorer := next((scorer for scorer in scorers() if is_same(token, scorer.token)), None)) is None:
            return error(404, "eval_token not registered")
        if http.path == "/evaluate":
            return await _evaluate(scorer)
    except NotAccepted as refusal:
        return error(refusal.status, str(refusal))
    return web.json_response(best_score(scorer.submissions) if http.path == "/best_score" else _time(scorer))


async def _evaluate(scorer: Scorer) -> web.Response:
    found, snapshot = await scorer.submit()
    left_out = {"left_out": snapshot.left_out[:_NAMED_FILES]} if snapshot.left_out else {}
    if found.error is not None:
        # A traceback shows the evaluator's code, and may show answers.
        said = clip(found.error.rpartition("\n")[2], _ERROR_CHARACTERS)
        return error(500, said, traceback="", attempt=found.number, **left_out)
    best = best_score(scorer.submissions)
    reply = {
        "attempt": found.number,
        "raw_scores": found.raw_scores,
        "per_instance_improvement": found.improvements,
        "aggregate_improvement": found.aggregate,
        "best_aggregate_improvement": best["best_aggregate_improvement"],
        "best_attempt": best["best_attempt"],
    }
    return web.json_response(reply | left_out)


def _time(scorer: Scorer) -> dict[str, object]:
    remaining = scorer.remaining
    return {
        "elapsed_seconds": round(scorer.clock.elapsed, 1),
        "remaining_seconds": None if remaining is None else round(remaining, 1),
        "timeout_seconds": scorer.budget,
        "is_paused": scorer.is_paused,
        "total_paused_seconds": round(scorer.total_paused, 1),
        "should_skip": scorer.should_skip,
        "consecutive_failures": scorer.failures_in_a_row,
    }
