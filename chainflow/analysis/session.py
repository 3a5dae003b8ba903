"""Ask the solver for runs of a chain, and for the simplest of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from chainflow.analysis.encoding.order import FINISH
from chainflow.analysis.encoding.run import Detail, Runs
from chainflow.analysis.encoding.smt import (
    FALSE,
    TRUE,
    Formula,
    Model,
    OutOfBudget,
    Term,
    all_of,
    and_,
    at_most,
    not_,
    or_,
    truth,
)
from chainflow.analysis.encoding.termination import Course
from chainflow.analysis.model import Subject
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.unhandled import Gap, gaps_in
from chainflow.rules.syntax import Condition, End

# Looking for a simpler run is a courtesy, so it gets a few tries of a fraction of a second each.
_SIMPLE_MISHAPS = 8
_SIMPLIFYING_EFFORT = 2_000_000


class Inquiry:
    """One formula, and a solver that has read it. Every question can raise OutOfBudget."""

    def __init__(self, subject: Subject, time_left: Callable[[], float], detail: Detail) -> None:
        if time_left() <= 0:
            raise OutOfBudget.of_time()
        # Loading the solver takes longer than most proofs do, so it waits until the easy answers have failed.
        from chainflow.analysis.encoding.solver import Solver

        self.runs = Runs(subject, Formula(), time_left, detail)
        solver = Solver(self.runs.formula, time_left)
        self.find, self.is_possible = solver.find, solver.is_possible

    @cached_property
    def course(self) -> Course:
        return Course(self.runs)

    @cached_property
    def nothing_stops(self) -> Term:
        return self.runs.formula.named(all_of(not_(o.stopped) for o in self.runs.outcomes.values()))

    @cached_property
    def may_succeed(self) -> Term:
        """True of every run that ends with code 0, and of some others. It needs no times."""
        runs = self.runs
        by_rule = (and_(runs.ever_held(rule), self.is_zero(end)) for rule, end in runs.subject.ends.items())
        by_otherwise = (and_(runs.never_ends, self.is_zero(end)) for end in runs.subject.otherwise)
        return or_(*by_rule, *by_otherwise)

    def holds_at_finish(self, condition: Condition) -> Term:
        return self.runs.history.holds(condition, FINISH)

    def witness(self, wanted: Term) -> Replay | None:
        """The simplest run of which this is true, or None if there provably is none."""
        model = self.find(wanted)
        return None if model is None else self.runs.replay(self.simplest(model, wanted))

    def simplest(self, model: Model, wanted: Term) -> Model:
        """This solution or one with fewer mishaps, in which outside facts change only if they must."""
        outcomes = self.runs.outcomes.values()
        mishaps = [t for o in outcomes for t in (o.failed, o.stopped, o.stalled, o.reported) if t != FALSE]
        count = sum(model[mishap] for mishap in mishaps)
        for allowed in range(min(count, _SIMPLE_MISHAPS)):
            if (simpler := self._try(and_(wanted, at_most(allowed, mishaps)))) is not None:
                model, count = simpler, allowed
                break
        if self.runs.is_steady == TRUE:
            return model
        steady = self._try(and_(wanted, self.runs.is_steady, at_most(count, mishaps) if mishaps else TRUE))
        return model if steady is None else steady

    def _try(self, wanted: Term) -> Model | None:
        try:
            return self.find(wanted, effort=_SIMPLIFYING_EFFORT)
        except OutOfBudget:
            return None

    def is_zero(self, end: End) -> Term:
        return truth(end.code == 0) if end.code_of is None else self.runs.outcomes[end.code_of].succeeded


@dataclass
class _Clock:
    """Stands between a study and its solvers, so that they form no cycle and their memory is freed at once."""

    reading: Callable[[], float]

    def __call__(self) -> float:
        return self.reading()


class Study:
    """What the questions about one chain share. `may_time` can be changed between them."""

    def __init__(self, subject: Subject, time_left: Callable[[], float]) -> None:
        self.subject = subject
        self.time_left = _Clock(time_left)
        # Whether to search through the orders of all completions, which is what takes long in a large chain.
        self.may_time = True

    def change_clock(self, time_left: Callable[[], float]) -> None:
        self.time_left.reading = time_left

    @cached_property
    def gaps(self) -> list[Gap]:
        return gaps_in(self.subject)

    @cached_property
    def outline(self) -> Inquiry:
        """Cheap, since it times only what the rules compare. It cannot tell where a run ends."""
        return self.inquiry(Detail())

    @cached_property
    def timed(self) -> Inquiry:
        return self.inquiry(Detail(is_timed=True))

    def inquiry(self, detail: Detail) -> Inquiry:
        if detail.is_timed and not self.may_time:
            raise OutOfBudget("the chain is too large to try its steps in every order")
        return Inquiry(self.subject, self.time_left, detail)
