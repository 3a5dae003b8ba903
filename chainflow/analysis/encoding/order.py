"""Encode the order of the moments in a run.

Steps complete one at a time. Requiring all their times to differ would take a constraint for each pair, so
times may be equal and a rank breaks the tie.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, and_, constant, not_, or_
from chainflow.analysis.model import ChainModel

# The solver needs a kilobyte or two for each, and would not finish with more in any case.
MAX_COMPARISONS = 400_000


class Moment(NamedTuple):
    """A moment is a point in a run. Moments are ordered by `time`, an integer variable, and then by `rank`."""

    time: Term
    rank: Term | int

    def position(self, solution: Solution) -> tuple[int, int]:
        return solution[self.time], self.rank if isinstance(self.rank, int) else solution[self.rank]


START = Moment("0", 0)
# This comes after every completion. The solver never compares it, so it needs no variable.
FINISH = Moment("finish", 0)


class OrderEncoding:
    """This declares moments, and encodes how two of them compare."""

    def __init__(self, formula: Formula, time_left: TimeLeft) -> None:
        self._formula = formula
        self._time_left = time_left
        self._ranks = 0
        self._comparisons = 0

    def distinct_moment(self, role: str) -> Moment:
        """Declare a moment after the start, which its fixed rank keeps apart from every other distinct moment."""
        self._ranks += 1
        time = self._formula.new_int(role)
        self._formula.require(f"(> {time} 0)")
        return Moment(time, self._ranks)

    def free_moment(self, role: str) -> Moment:
        """Declare a moment whose rank is a variable, so that it may coincide with another or with the start."""
        moment = Moment(self._formula.new_int(role), self._formula.new_int("rank"))
        self._formula.require(self.no_later(START, moment))
        return moment

    def before(self, first: Moment, second: Moment) -> Term:
        if first == second or first is FINISH:
            return FALSE
        if second is FINISH:
            return TRUE
        if isinstance(first.rank, int) and isinstance(second.rank, int):
            if first is START or second is START:
                return constant(first is START)
            self.count_comparisons(1)
            return f"({'<' if first.rank > second.rank else '<='} {first.time} {second.time})"
        self.count_comparisons(1)
        tie_is_won = and_(f"(<= {first.time} {second.time})", f"(< {first.rank} {second.rank})")
        return or_(f"(< {first.time} {second.time})", tie_is_won)

    def no_later(self, first: Moment, second: Moment) -> Term:
        return not_(self.before(second, first))

    def same(self, first: Moment, second: Moment) -> Term:
        return and_(self.no_later(first, second), self.no_later(second, first))

    def count_comparisons(self, comparisons: int) -> None:
        """Count comparisons against the budget, since they alone can grow faster than the chain does."""
        before, self._comparisons = self._comparisons, self._comparisons + comparisons
        if self._comparisons > MAX_COMPARISONS:
            raise OutOfBudget("too much of this chain depends on the order in which steps complete")
        if before // 1_000 != self._comparisons // 1_000 and self._time_left() <= 0:
            raise OutOfBudget


def untimed_steps(model: ChainModel, compared: Collection[str]) -> list[str]:
    """Return the steps that need no moment, each after those that can start it (a partial-order reduction).

    They lead neither to a `compared` step nor to a cycle, so any run can be rearranged to let them complete
    last and in this order, with the same rules firing. They are removed from the far end of the graph: a step
    once every rule that reads it has gone, and a rule once every step that it starts has.
    """
    start_rules, monotonicity = model.start_rules, model.monotonicity
    targets = Counter(rule for rules in start_rules.values() for rule in rules)
    readers = Counter(step for rule in targets for step in monotonicity[rule].steps)
    position = {step: index for index, step in enumerate(start_rules)}
    removed = [step for step in reversed(position) if not readers[step] and step not in compared]
    for step in removed:
        for rule in start_rules[step]:
            targets[rule] -= 1
            if targets[rule]:
                continue
            for read in sorted(monotonicity[rule].steps, key=position.__getitem__, reverse=True):
                readers[read] -= 1
                if not readers[read] and read not in compared:
                    removed.append(read)
    return removed[::-1]
