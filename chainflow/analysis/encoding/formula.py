"""Collect the variables and constraints of a formula."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count

from chainflow.analysis.encoding.smt import TRUE, Term, implies

# The value of each variable, with 1 for true. One that does not matter reads as 0, which is also false.
Solution = defaultdict[Term, int]


class Formula:
    """Variables, and what is required of them."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._serials = count()
        # Requirements that are costly to spell out, and that a proof of impossibility can often do without.
        self.postponed: Callable[[], Iterable[Term]] | None = None

    def add_postponed(self) -> bool:
        """Add the postponed requirements. False if there were none."""
        terms = list(self.postponed()) if self.postponed else []
        self.postponed = None
        for term in terms:
            self.require(term)
        return bool(terms)

    def take_new_text(self) -> str:
        """What was added since the last call."""
        lines, self._lines = self._lines, []
        return "\n".join(lines)

    def new_bool(self, role: str) -> Term:
        return self._declare(role, "Bool")

    def new_int(self, role: str) -> Term:
        return self._declare(role, "Int")

    def define(self, term: Term) -> Term:
        """A short stand-in for a term that will be used many times."""
        if not term.startswith("("):
            return term
        name = self.new_bool("term")
        self.require(f"(= {name} {term})")
        return name

    def assumption(self, term: Term) -> Term:
        """A variable that requires the term for as long as the solver is told to assume it."""
        name = self.new_bool("switch")
        self.require(implies(name, term))
        return name

    def require(self, term: Term) -> None:
        if term != TRUE:
            self._lines.append(f"(assert {term})")

    def _declare(self, role: str, sort: str) -> Term:
        name = f"{role}{next(self._serials)}"
        self._lines.append(f"(declare-const {name} {sort})")
        return name


def is_true(term: Term, solution: Solution) -> bool:
    """For a constant or a variable, as `Formula.named` gives."""
    return term == TRUE or bool(solution[term])
