"""Records whether the student or the teacher got each call, and enforces the caps on what each spends."""

from proctor.core.errors import RunStopped
from proctor.core.journal import CallAsked, CallEnded, Journal, Noted
from proctor.core.records import NO_SPEND, Spend
from proctor.core.takeover import ROUTED, Phase, Routed, authors
from proctor.core.transcript import Transcript
from proctor.core.variant import TakeoverRules
from proctor.gateway.errors import Refused
from proctor.gateway.guards import COST_LIMIT, TURN_LIMIT


class Ledger:
    """Tracks each phase's spend. It reads the journal, so the phases always add up to the attempt."""

    def __init__(self, rules: TakeoverRules, journal: Journal) -> None:
        self._journal = journal
        self._limits = {
            "student": (rules.max_student_turns, rules.max_student_cost),
            "teacher": (rules.max_teacher_turns, rules.max_teacher_cost),
        }
        self._under_way: dict[int, Phase] = {}
        self._spent: dict[Phase, Spend] = {"student": NO_SPEND, "teacher": NO_SPEND}
        # A scored trial that is resumed begins with the events of its earlier attempts.
        earlier = journal.events()
        self._read, given = len(earlier), authors(earlier)
        for call in Transcript.from_events(earlier).calls:
            if author := given.get(call.asked.call):
                self._charge(author, call.spend)

    def latest_call(self) -> int:
        return next(event.call for event in reversed(self._journal.events()) if isinstance(event, CallAsked))

    def admit(self, call: int, phase: Phase) -> None:
        """Assign a call to a phase, or raise `Refused` if that phase has reached its cap."""
        spent, (turns, cost) = self.spent(phase), self._limits[phase]
        if turns and spent.calls + list(self._under_way.values()).count(phase) >= turns:
            raise Refused(TURN_LIMIT, f"the {phase}'s limit of {turns} turns is reached")
        if cost and spent.calls and not spent.usage:
            raise RunStopped(
                f"the {phase}'s provider reports no token usage, so its cost cap cannot be enforced. "
                f"Remove max_{phase}_cost."
            )
        if cost and (spent.cost_usd or 0) >= cost:
            raise Refused(COST_LIMIT, f"the {phase}'s limit of ${cost:g} is reached")
        self._under_way[call] = phase
        self._journal.append(Noted(topic=ROUTED, data=Routed(call=call, author=phase).model_dump()))

    def spent(self, phase: Phase) -> Spend:
        events = self._journal.events()
        for event in events[self._read :]:
            if isinstance(event, CallEnded) and (author := self._under_way.pop(event.call, None)):
                self._charge(author, event.spend)
        self._read = len(events)
        return self._spent[phase]

    def _charge(self, phase: Phase, spend: Spend) -> None:
        self._spent[phase] = Spend.total([self._spent[phase], spend])
