"""Ask the solver for runs of a chain, and for the simplest of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from chainflow.analysis.encoding.order import FINISH
from chainflow.analysis.encoding.run import EncodingOptions, RunEncoding
from chainflow.analysis.encoding.smt import (
    FALSE,
    TRUE,
    Formula,
    OutOfBudget,
    Solution,
    Term,
    all_of,
    and_,
    at_most,
    constant,
    not_,
    or_,
)
from chainflow.analysis.encoding.termination import TerminationEncoding
from chainflow.analysis.model import ChainModel
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.unhandled import UnhandledResult, unhandled_results
from chainflow.rules.syntax import Condition, End

# Looking for a simpler run is a courtesy, so it gets a few tries of a fraction of a second each.
_MAX_SIMPLIFIED_DEVIATIONS = 8
_SIMPLIFYING_EFFORT = 2_000_000


class SolverQuery:
    """One formula, and a solver that has read it. Every question can raise OutOfBudget."""

    def __init__(self, model: ChainModel, time_left: Callable[[], float], options: EncodingOptions) -> None:
        if time_left() <= 0:
            raise OutOfBudget.timed_out()
        # Loading the solver takes longer than most proofs do, so it waits until the easy answers have failed.
        from chainflow.analysis.encoding.solver import Solver

        self.runs = RunEncoding(model, Formula(), time_left, options)
        solver = Solver(self.runs.formula, time_left)
        self.find, self.is_possible = solver.find, solver.is_possible

    @cached_property
    def termination(self) -> TerminationEncoding:
        return TerminationEncoding(self.runs)

    @cached_property
    def nothing_stops(self) -> Term:
        return self.runs.formula.define(all_of(not_(o.stopped) for o in self.runs.outcomes.values()))

    @cached_property
    def may_succeed(self) -> Term:
        """True of every run that ends with code 0, and of some others. It needs no times."""
        runs = self.runs
        by_rule = (
            and_(runs.ever_held(rule), self.is_zero(end)) for rule, end in runs.model.end_rules.items()
        )
        by_otherwise = (and_(runs.never_ends, self.is_zero(end)) for end in runs.model.otherwise)
        return or_(*by_rule, *by_otherwise)

    def holds_at_finish(self, condition: Condition) -> Term:
        return self.runs.states.holds(condition, FINISH)

    def witness(self, wanted: Term) -> Replay | None:
        """The simplest run of which this is true, or None if there provably is none."""
        solution = self.find(wanted)
        return None if solution is None else self.runs.replay(self.simplest(solution, wanted))

    def simplest(self, solution: Solution, wanted: Term) -> Solution:
        """This solution or one with fewer mishaps, in which outside facts change only if they must."""
        outcomes = self.runs.outcomes.values()
        deviations = [
            t for o in outcomes for t in (o.failed, o.stopped, o.stalled, o.has_exit_status) if t != FALSE
        ]
        count = sum(solution[deviation] for deviation in deviations)
        for allowed in range(min(count, _MAX_SIMPLIFIED_DEVIATIONS)):
            if (simpler := self._try(and_(wanted, at_most(allowed, deviations)))) is not None:
                solution, count = simpler, allowed
                break
        if self.runs.has_constant_facts == TRUE:
            return solution
        steady = self._try(
            and_(wanted, self.runs.has_constant_facts, at_most(count, deviations) if deviations else TRUE)
        )
        return solution if steady is None else steady

    def _try(self, wanted: Term) -> Solution | None:
        try:
            return self.find(wanted, effort=_SIMPLIFYING_EFFORT)
        except OutOfBudget:
            return None

    def is_zero(self, end: End) -> Term:
        return constant(end.code == 0) if end.code_of is None else self.runs.outcomes[end.code_of].succeeded


@dataclass
class _Budget:
    """Stands between a study and its solvers, so that they form no cycle and their memory is freed at once."""

    time_left: Callable[[], float]

    def __call__(self) -> float:
        return self.time_left()


class AnalysisSession:
    """What the questions about one chain share. `may_time` can be changed between them."""

    def __init__(self, model: ChainModel, time_left: Callable[[], float]) -> None:
        self.model = model
        self.time_left = _Budget(time_left)
        # Whether to search through the orders of all completions, which is what takes long in a large chain.
        self.allows_timed = True

    def set_budget(self, time_left: Callable[[], float]) -> None:
        self.time_left.time_left = time_left

    @cached_property
    def unhandled(self) -> list[UnhandledResult]:
        return unhandled_results(self.model)

    @cached_property
    def coarse(self) -> SolverQuery:
        """Cheap, since it times only what the rules compare. It cannot tell where a run ends."""
        return self.new_query(EncodingOptions())

    @cached_property
    def timed(self) -> SolverQuery:
        return self.new_query(EncodingOptions(is_timed=True))

    def new_query(self, options: EncodingOptions) -> SolverQuery:
        if options.is_timed and not self.allows_timed:
            raise OutOfBudget("the chain is too large to try its steps in every order")
        return SolverQuery(self.model, self.time_left, options)
