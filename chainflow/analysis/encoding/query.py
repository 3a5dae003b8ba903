"""Ask the solver for a run that meets some conditions, and for the simplest such run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.encoding import smt
from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.run import EncodingOptions, RunEncoding
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, all_of, and_, any_of, at_most, not_
from chainflow.analysis.encoding.termination import TerminationEncoding
from chainflow.analysis.model import ChainModel
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.states import StepState, Verdict
from chainflow.rules.syntax import End, Rule, step_tests

# Steps, each with the state in which it deviates from a plain success.
Deviations = Collection[tuple[str, StepState]]

# A simpler run is only nicer to read, so the search for one gets a few tries of a fraction of a second each.
_SIMPLIFYING_TRIES = 8
_SIMPLIFYING_EFFORT = 2_000_000


class SolverQuery:
    """A query holds a chain's formula, a solver that has read it, and terms to ask about.

    `find`, `is_possible` and `witness` take terms that must all hold, and can raise OutOfBudget.
    """

    def __init__(self, model: ChainModel, time_left: TimeLeft, options: EncodingOptions) -> None:
        if time_left() <= 0:
            raise OutOfBudget
        # Loading the solver takes longer than most proofs do, so it waits until the easy answers have failed.
        from chainflow.analysis.encoding.solver import Solver

        self.runs = RunEncoding(model, Formula(), time_left, options)
        self._model, self._outcomes = model, self.runs.outcomes
        solver = Solver(self.runs.formula, time_left)
        self.find, self.is_possible, self.define = solver.find, solver.is_possible, self.runs.formula.define

    def witness(self, *wanted: Term) -> Replay | None:
        """Return the simplest run in which the terms hold, or None if there provably is none."""
        solution = self.find_simplest(*wanted)
        return None if solution is None else self.runs.replay(solution)

    def find_simplest(self, *terms: Term) -> Solution | None:
        """Return a solution with few deviations, in which outside facts change only if they must."""
        if (solution := self.find(wanted := all_of(terms))) is None:
            return None
        variables = ((o.failed, o.stopped, o.stalled, o.has_exit_status) for o in self._outcomes.values())
        deviations = [variable for each in variables for variable in each if variable != FALSE]
        count = sum(solution[deviation] for deviation in deviations)
        for allowed in range(min(count, _SIMPLIFYING_TRIES)):
            if (simpler := self._try(wanted, at_most(allowed, deviations))) is not None:
                solution, count = simpler, allowed
                break
        if self.runs.has_constant_facts == TRUE:
            return solution
        no_more = at_most(count, deviations) if deviations else TRUE
        simpler = self._try(wanted, self.runs.has_constant_facts, no_more)
        return solution if simpler is None else simpler

    @cached_property
    def termination(self) -> TerminationEncoding:
        return TerminationEncoding(self.runs)

    @cached_property
    def nothing_stops(self) -> Term:
        return self.define(all_of(not_(outcome.stopped) for outcome in self._outcomes.values()))

    @cached_property
    def may_succeed(self) -> Term:
        """Encode what is true of every run that ends with code 0, and of some others. It needs no moments."""
        runs = self.runs
        by_rule = (and_(runs.ever_held(r), self._is_zero(end)) for r, end in self._model.end_rules.items())
        by_otherwise = (and_(runs.never_ends, self._is_zero(end)) for end in self._model.otherwise)
        return any_of([*by_rule, *by_otherwise])

    @property
    def may_fail(self) -> Term:
        """Encode that an END rule with a code other than 0 holds at some evaluation."""
        ends = self._model.end_rules.items()
        return any_of(and_(self.runs.ever_held(rule), not_(self._is_zero(end))) for rule, end in ends)

    def any_held(self, rules: Iterable[Rule]) -> Term:
        return any_of(map(self.runs.ever_held, rules))

    def stalls(self, known: Iterable[Deviations] = ()) -> Term:
        """Encode that the run neither ends nor polls, and lacks some deviation of each `known` cause."""
        repeats = (all_of(self._outcomes[step].deviates(state) for step, state in cause) for cause in known)
        return and_(self.runs.never_ends, not_(self.runs.is_polling), not_(any_of(repeats)))

    def stops_only(self, allowed: Mapping[str, Term]) -> Term:
        """Encode that only these steps are stopped, each only if its term holds, and none in a nested chain."""
        stops = (smt.implies(o.stopped, allowed.get(step, FALSE)) for step, o in self._outcomes.items())
        return and_(*stops, self.no_nested_stop)

    @property
    def no_nested_stop(self) -> Term:
        """Encode that no nested chain stalls that needs a stop to do so."""
        steps = (s for s, step in self._model.step_models.items() if step.nested is Verdict.STALLS_IF_STOPPED)
        return not_(any_of(self._outcomes[step].stalled for step in steps))

    def has_results(self, results: Sequence[Completion]) -> Term:
        """Encode that these steps have these results, as far as the rules can tell."""
        outcomes, statuses = self._outcomes, dict(results)
        tests = (t for c in self._model.conditions.values() for t in step_tests(c) if t.step in statuses)
        return and_(
            *(outcomes[step].ran for step in statuses),
            *(smt.equal(outcomes[step].succeeded, smt.constant(not code)) for step, (_, code, _) in results),
            *(outcomes[t.step].test_has_value(t, bool(t.holds(statuses[t.step]))) for t in tests),
        )

    def complete_first(self, steps: Iterable[str]) -> Term:
        """Encode that these steps complete in this order, and before all others."""
        moments, done = self.runs.states.completions, dict.fromkeys(steps)
        pairs = [*pairwise(done), *((last, s) for last in list(done)[-1:] for s in moments if s not in done)]
        return all_of(self.runs.states.order.before(moments[a], moments[b]) for a, b in pairs)

    def _is_zero(self, end: End) -> Term:
        return self._outcomes[end.code_of].succeeded if end.code_of else smt.constant(end.code == 0)

    def _try(self, *wanted: Term) -> Solution | None:
        try:
            return self.find(*wanted, effort=_SIMPLIFYING_EFFORT)
        except OutOfBudget:
            return None
