"""Encode the states that the rules see at each moment of a run, and so whether a condition holds there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from chainflow.analysis.encoding.facts import FactVars
from chainflow.analysis.encoding.order import FINISH, START, Moment, OrderEncoding
from chainflow.analysis.encoding.outcomes import OutcomeVars
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, all_of, and_, any_of, constant, not_, or_
from chainflow.analysis.monotonicity import Monotonicity, holds_until_completion, reads_progress
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.polling import best_cases
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StepTest


@dataclass(frozen=True, slots=True)
class ProgressVars:
    """These variables say when a step starts. Only a step whose progress matters to a rule or a check has them."""

    started: Moment  # The evaluation that starts it, and that still sees it as NOT_STARTED.
    delayed: Term  # It is started with AFTER, and so is SCHEDULED at first.
    delay_over: Moment  # If delayed, it turns RUNNING then.


@dataclass(frozen=True)
class StateEncoding:
    """This turns a condition into a term over the variables of the steps and the facts."""

    order: OrderEncoding
    outcomes: Mapping[str, OutcomeVars]
    # When each timed step completes, if it runs. The others can be asked about only at the finish.
    completions: Mapping[str, Moment]
    progress: Mapping[str, ProgressVars]
    # Each moment after the start at which the rules may be evaluated, and whether they are.
    evaluations: Mapping[Moment, Term]
    facts: FactVars

    def holds(self, condition: Condition, at: Moment = FINISH) -> Term:
        """Encode that the condition is true at this moment, after any completion that happens at it."""
        return self._has_value(condition, True, at, just_before=False)

    def could_hold(self, condition: Condition) -> Term:
        """Encode that some values of the polled facts would make the condition true at the finish."""
        return any_of(map(self.holds, best_cases(condition)))

    def held_before(self, condition: Condition, monotonicity: Monotonicity, limit: Moment) -> Term:
        """Encode that the condition was true at some evaluation before the limit."""
        if monotonicity.is_monotone:
            holds = self._has_value(condition, True, limit, just_before=True)
            return holds if limit is FINISH else and_(self.order.before(START, limit), holds)
        if monotonicity.is_volatile:
            boundary, changes, just_before = START, self.evaluations, False
        elif len(monotonicity.made_false_by) <= len(monotonicity.made_true_by):
            # Look where it could cease to be true.
            boundary, changes, just_before = limit, self._completions_of(monotonicity.made_false_by), True
        else:
            # Look where it could become true.
            boundary, changes, just_before = START, self._completions_of(monotonicity.made_true_by), False
        holds_at = partial(self._has_value, condition, True, just_before=just_before)
        terms = (and_(happens, self.order.before(at, limit), holds_at(at)) for at, happens in changes.items())
        return or_(and_(self.order.before(START, limit), holds_at(boundary)), *terms)

    def is_evaluation(self, moment: Moment) -> Term:
        later = (and_(happens, self.order.same(moment, at)) for at, happens in self.evaluations.items())
        return or_(self.order.same(moment, START), *later)

    def has_result(self, step: str, at: Moment) -> Term:
        return and_(self.outcomes[step].ran, self._completes_by(step, at, just_before=False))

    def _completions_of(self, steps: Iterable[str]) -> Mapping[Moment, Term]:
        # The order of a set differs from process to process, and the solver's answer would follow it.
        moments = sorted((self.completions[step] for step in steps), key=lambda moment: moment.rank)
        return {moment: self.evaluations[moment] for moment in moments}

    def _has_value(self, condition: Condition, wanted: bool, at: Moment, just_before: bool) -> Term:
        # Asking for a value, and not for truth, is all that three-valued logic takes: unknown is neither.
        if isinstance(condition, StepTest):
            return self._test_has_value(condition, wanted, at, just_before)
        match condition:
            case Constant(value):
                return constant(value is wanted)
            case OutsideFact():
                variable = self.facts.at(condition, at)
                return variable if wanted else not_(variable)
            case Not(operand):
                return self._has_value(operand, not wanted, at, just_before)
            case And(operands) | Or(operands):
                join = all_of if isinstance(condition, And) is wanted else any_of
                return join([self._has_value(operand, wanted, at, just_before) for operand in operands])

    def _test_has_value(self, test: StepTest, wanted: bool, at: Moment, just_before: bool) -> Term:
        outcome = self.outcomes[test.step]
        in_time, once_completed = TRUE, outcome.test_has_value(test, wanted)
        if at is not FINISH:
            in_time = self._completes_by(test.step, at, just_before)
            once_completed = and_(once_completed, in_time)
        until_then = self._while_incomplete(test, wanted, at)
        if until_then == FALSE:
            return once_completed
        return or_(once_completed, and_(not_(and_(outcome.ran, in_time)), until_then))

    def _completes_by(self, step: str, at: Moment, just_before: bool) -> Term:
        """Encode that the step, if it runs at all, has completed by then."""
        if at is FINISH or at is START:
            return constant(at is FINISH)
        precedes = self.order.before if just_before else self.order.no_later
        return precedes(self.completions[step], at)

    def _while_incomplete(self, test: StepTest, wanted: bool, at: Moment) -> Term:
        if not reads_progress(test):
            return constant(holds_until_completion(test, wanted))
        progress = self.progress[test.step]
        started = and_(self.outcomes[test.step].ran, self.order.before(progress.started, at))
        waiting = and_(progress.delayed, self.order.before(at, progress.delay_over))
        states = {
            StepState.NOT_STARTED: not_(started),
            StepState.SCHEDULED: and_(started, waiting),
            StepState.RUNNING: and_(started, not_(waiting)),
        }
        return any_of(term for state, term in states.items() if test.holds(StepStatus(state)) is wanted)
