"""What the rules see at each moment of a run, as terms over the steps' variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product

from chainflow.analysis.encoding.facts import Readings
from chainflow.analysis.encoding.order import FINISH, START, Moment, Timeline
from chainflow.analysis.encoding.outcomes import Outcome
from chainflow.analysis.encoding.smt import FALSE, Term, all_of, and_, any_of, not_, or_, truth
from chainflow.analysis.monotonicity import Trend, holds_until_completion, literals, reads_progress
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StepTest

# As in `rules.polling`, whose answer `could_hold` must match.
MOST_TORN_FACTS = 10


@dataclass(frozen=True, slots=True)
class Progress:
    """What a step goes through before it completes. Only steps that a rule watches or stops have this."""

    started: Moment  # The evaluation that starts it, and that still sees it as NOT_STARTED.
    delayed: Term
    delay_over: Moment


@dataclass(frozen=True)
class History:
    """`completions` holds the timed steps. The others can be asked about only at the finish."""

    timeline: Timeline
    outcomes: Mapping[str, Outcome]
    completions: Mapping[str, Moment]
    progress: Mapping[str, Progress]
    # Each moment after the start at which the rules may be evaluated, and whether they are.
    evaluations: Mapping[Moment, Term]
    readings: Readings

    def holds(self, condition: Condition, at: Moment) -> Term:
        return self._has_value(condition, True, at, just_before=False)

    def could_hold(self, condition: Condition) -> Term:
        """At the finish, some reading of the polled facts would make the condition true."""
        wishes = {
            (f, wanted): None
            for f, wanted in literals(condition)
            if isinstance(f, OutsideFact) and f.is_polled
        }
        torn = [fact for fact, wanted in wishes if wanted and (fact, False) in wishes][:MOST_TORN_FACTS]
        return any_of(
            self.holds(_supposing(condition, True, dict(zip(torn, values, strict=True))), FINISH)
            for values in product((True, False), repeat=len(torn))
        )

    def held_before(self, condition: Condition, trend: Trend, limit: Moment) -> Term:
        """The condition was true at some evaluation before the limit."""
        if trend.is_volatile:
            edge, turns, just_before = START, self.evaluations, False
        elif len(trend.dropped_by) <= len(trend.raised_by):
            # Look where a spell of truth could end. For a monotone condition that is only the limit.
            edge, turns, just_before = limit, self._completions_of(trend.dropped_by), True
        else:
            # Look where one could begin.
            edge, turns, just_before = START, self._completions_of(trend.raised_by), False
        at_edge = self._has_value(condition, True, edge, just_before)
        at_turns = (
            and_(
                happens,
                self.timeline.before(turn, limit),
                self._has_value(condition, True, turn, just_before),
            )
            for turn, happens in turns.items()
        )
        return or_(and_(self.timeline.before(START, limit), at_edge), *at_turns)

    def is_evaluation(self, moment: Moment) -> Term:
        later = (
            and_(happens, self.timeline.same(moment, turn)) for turn, happens in self.evaluations.items()
        )
        return or_(self.timeline.same(moment, START), *later)

    def has_result(self, step: str, at: Moment) -> Term:
        return and_(self.outcomes[step].ran, self._is_due(step, at, just_before=False))

    def _completions_of(self, steps: Iterable[str]) -> Mapping[Moment, Term]:
        # The order of a set differs from process to process, and the solver's answer would follow it.
        moments = sorted((self.completions[step] for step in steps), key=lambda moment: moment.rank)
        return {moment: self.evaluations[moment] for moment in moments}

    def _has_value(self, condition: Condition, wanted: bool, at: Moment, just_before: bool) -> Term:
        # Asking for a value, and not for truth, is all that three-valued logic takes: unknown is neither.
        match condition:
            case Constant(value):
                return truth(value is wanted)
            case OutsideFact():
                reading = self.readings.at(condition, at)
                return reading if wanted else not_(reading)
            case Not(operand):
                return self._has_value(operand, not wanted, at, just_before)
            case And(operands) | Or(operands):
                join = all_of if isinstance(condition, And) is wanted else any_of
                return join([self._has_value(operand, wanted, at, just_before) for operand in operands])
            case _:
                outcome = self.outcomes[condition.step]
                in_time = self._is_due(condition.step, at, just_before)
                once_completed = and_(outcome.gives(condition, wanted), in_time)
                until_then = self._while_incomplete(condition, wanted, at)
                if until_then == FALSE:
                    return once_completed
                return or_(once_completed, and_(not_(and_(outcome.ran, in_time)), until_then))

    def _is_due(self, step: str, at: Moment, just_before: bool) -> Term:
        """If the step runs at all, it has completed by then."""
        if at is FINISH or at is START:
            return truth(at is FINISH)
        precedes = self.timeline.before if just_before else self.timeline.no_later
        return precedes(self.completions[step], at)

    def _while_incomplete(self, test: StepTest, wanted: bool, at: Moment) -> Term:
        if not reads_progress(test):
            return truth(holds_until_completion(test, wanted))
        progress = self.progress[test.step]
        started = and_(self.outcomes[test.step].ran, self.timeline.before(progress.started, at))
        waiting = and_(progress.delayed, self.timeline.before(at, progress.delay_over))
        states = {
            StepState.NOT_STARTED: not_(started),
            StepState.SCHEDULED: and_(started, waiting),
            StepState.RUNNING: and_(started, not_(waiting)),
        }
        return any_of(term for state, term in states.items() if test.holds(StepStatus(state)) is wanted)


def _supposing(condition: Condition, wanted: bool, tried: Mapping[OutsideFact, bool]) -> Condition:
    """The condition with each polled fact as tried, or else as suits the place where it stands."""
    match condition:
        case OutsideFact() if condition.is_polled:
            return Constant(tried.get(condition, wanted))
        case Not(operand):
            return Not(_supposing(operand, not wanted, tried))
        case And(operands) | Or(operands):
            return type(condition)(tuple(_supposing(operand, wanted, tried) for operand in operands))
    return condition
