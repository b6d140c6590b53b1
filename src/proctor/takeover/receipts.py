"""The three files that tell how an attempt was routed, and let an export prove that it has the true prefix."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from proctor.core.journal import Journal
from proctor.core.takeover import FORCED, Handoff, Phase, Trigger
from proctor.core.values import Json, now
from proctor.core.variant import Takeover
from proctor.takeover.probe import WorkspaceState

STATE = "takeover-state.json"
EVALUATIONS = "takeover-evaluations.jsonl"
HANDOFF = "handoff.json"

Routing = Literal["student", "handoff", "stop_prefix_limit"]


class Measurement(NamedTuple):
    """What was measured at one request. The token figures are None without a tokenizer."""

    request_index: int
    workspace: WorkspaceState | None
    view_sha256: str
    tokens: int | None = None
    ids_sha256: str | None = None

    @property
    def workspace_state(self) -> Json | None:
        return self.workspace.model_dump() if self.workspace else None

    @property
    def git_state(self) -> Json | None:
        return self.workspace.git.model_dump() if self.workspace and self.workspace.git else None


class Receipts:
    def __init__(self, takeover: Takeover, identity: Mapping[str, object], journal: Journal, phase: Phase) -> None:
        self._takeover = takeover
        self._identity = identity
        self._journal = journal
        self._rows: list[str] = []
        self._state: Json = {
            "trajectory_kind": takeover.kind,
            "phase": phase,
            "student_prefix_limit": takeover.prefix_limit,
            "forced_takeover_at": takeover.rules.force_takeover_at,
            "handoff_request_index": None,
            "stop": None,
            "terminal": None,
        }
        self._update()

    def evaluated(self, measured: Measurement, triggers: Sequence[Trigger], action: Routing) -> None:
        row = {
            "request_index": measured.request_index,
            "prefix_tokens": measured.tokens,
            "prefix_limit": self._takeover.prefix_limit,
            "workspace_state": measured.workspace_state,
            "triggers": [trigger.model_dump() for trigger in triggers if trigger.kind != FORCED],
            "forced_smoke": any(trigger.kind == FORCED for trigger in triggers),
            "at": now().isoformat(),
            "action": action,
            "git_state": measured.git_state,
            "only_tests": measured.workspace.only_tests if measured.workspace else None,
        }
        self._rows.append(json.dumps(row, ensure_ascii=False) + "\n")
        self._journal.save(EVALUATIONS, "".join(self._rows).encode())
        self._update()

    def handed_off(self, measured: Measurement, handoff: Handoff) -> None:
        receipt = {
            "schema_version": 1,
            "trajectory_kind": self._takeover.kind,
            "trigger": handoff.trigger.model_dump(),
            "other_triggers": handoff.other_triggers,
            "boundary_request_index": measured.request_index,
            "student_decisions": measured.request_index - 1,
            "prefix_tokens": measured.tokens,
            "prefix_ids_sha256": measured.ids_sha256,
            "prefix_view_sha256": measured.view_sha256,
            "workspace_state_sha256": measured.workspace.sha256 if measured.workspace else None,
            "workspace_state": measured.workspace_state,
            "git_state": measured.git_state,
            **self._identity,
            "call": handoff.call,
            "tokenizer_files": self._takeover.tokenizer_files,
            "at": now().isoformat(),
        }
        self._save(HANDOFF, receipt)
        self._update(phase="teacher", handoff_request_index=measured.request_index)

    def stopped(self, reason: str, measured: Measurement, triggers: Sequence[Trigger]) -> None:
        self._update(
            stop={
                "reason": reason,
                "request_index": measured.request_index,
                "prefix_tokens": measured.tokens,
                "prefix_limit": self._takeover.prefix_limit,
                "pending_triggers": [trigger.kind for trigger in triggers if trigger.kind != FORCED],
            }
        )

    def ended(self, reason: str, detail: str, phase: Phase) -> None:
        """Record how the attempt ended. Only the first report is kept."""
        if not self._state["terminal"]:
            self._update(terminal={"reason": reason, "phase": phase, "detail": detail, "at": now().isoformat()})

    def _update(self, **changes: object) -> None:
        self._state |= changes | {"updated_at": now().isoformat()}
        self._save(STATE, self._state)

    def _save(self, name: str, content: Json) -> None:
        self._journal.save(name, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())
