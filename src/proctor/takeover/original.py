"""Proctor's receipts, turned into those of the takeover proxy that it replaces.

The proxy names triggers by letters and hashes the workspace with git. That hash is a receipt's `git_state`. Where
there is none, its figures are None: Proctor's own hash never stands in for it.
"""

from collections.abc import Iterable

from proctor.core.values import Json
from proctor.core.variant import TRIGGER_LETTERS

_LETTERS = {name: letter for letter, name in TRIGGER_LETTERS.items()}
_NOT_STORED: Json = {"sha256": None, "tracked_diff_bytes": None, "untracked_files": None}
_OWN_KEYS = ("git_state", "only_tests")


def state(receipt: Json) -> Json:
    """Convert takeover-state.json."""
    stop = receipt["stop"]
    return receipt | {"stop": stop and stop | {"pending_triggers": _kinds(stop["pending_triggers"])}}


def evaluation(row: Json) -> Json:
    """Convert one row of takeover-evaluations.jsonl."""
    converted = _with_git_state(row)
    return converted | {"triggers": [_trigger(trigger, converted["workspace_state"]) for trigger in row["triggers"]]}


def evaluations(rows: Iterable[Json]) -> list[Json]:
    """Convert takeover-evaluations.jsonl, to one row for each request.

    Proctor writes a second row when the reply sets off a trigger, and numbers from 1 again when the first requests
    turn out to be side requests.
    """
    merged: list[Json] = []
    for row in map(evaluation, rows):
        index = row["request_index"]
        if merged and merged[-1]["request_index"] == index:
            row["triggers"] = merged[-1]["triggers"] + row["triggers"]
        while merged and merged[-1]["request_index"] >= index:
            merged.pop()
        merged.append(row)
    return merged


def handoff(receipt: Json) -> Json:
    """Convert handoff.json."""
    converted = _with_git_state(receipt)
    workspace = converted["workspace_state"]
    return converted | {
        "trigger": _trigger(receipt["trigger"], workspace),
        "other_triggers": _kinds(receipt["other_triggers"]),
        "workspace_state_sha256": workspace["sha256"],
    }


def _with_git_state(receipt: Json) -> Json:
    shared = {key: value for key, value in receipt.items() if key not in _OWN_KEYS}
    return shared | {"workspace_state": dict(receipt.get("git_state") or _NOT_STORED)}


def _kinds(names: Iterable[str]) -> list[str]:
    """Return each trigger's letter. One that the proxy lacks keeps its name."""
    return [_LETTERS.get(name, name) for name in names]


def _trigger(trigger: Json, workspace: Json) -> Json:
    evidence = dict(trigger["evidence"])
    if trigger["kind"] == "stall":
        evidence = {"decisions_without_file_change": evidence.pop("decisions"), **evidence}
    if "workspace_state_sha256" in evidence:
        evidence["workspace_state_sha256"] = workspace["sha256"]
    return trigger | {"kind": _LETTERS.get(trigger["kind"], trigger["kind"]), "evidence": evidence}
