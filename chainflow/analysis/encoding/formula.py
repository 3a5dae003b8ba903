"""Collect the variables and constraints of a formula."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count

from chainflow.analysis.encoding.smt import TRUE, Term, implies

# The value of each variable, with 1 for true. One that does not matter reads as 0, which is also false.
Solution = defaultdict[Term, int]


class Formula:
    """A formula is a growing list of declarations and constraints. A variable is named for its `role`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._serials = count()
        # Constraints that are costly to build, and that a proof of impossibility can often do without.
        self.postponed: Callable[[], Iterable[Term]] | None = None

    def add_postponed(self) -> bool:
        """Add the postponed constraints, and return whether there were any."""
        terms = list(self.postponed()) if self.postponed else []
        self.postponed = None
        for term in terms:
            self.require(term)
        return bool(terms)

    def take_new_text(self) -> str:
        """Return the text that was added since the last call."""
        lines, self._lines = self._lines, []
        return "\n".join(lines)

    def new_bool(self, role: str) -> Term:
        return self._declare(role, "Bool")

    def new_int(self, role: str) -> Term:
        return self._declare(role, "Int")

    def define(self, term: Term) -> Term:
        """Return a variable that equals the term, to use in its place many times or to read in a solution."""
        if not term.startswith("("):
            return term
        name = self.new_bool("term")
        self.require(f"(= {name} {term})")
        return name

    def assumption(self, term: Term) -> Term:
        """Return a variable that requires the term for as long as the solver is told to assume it."""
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
    """Return the value of a constant or a variable, such as `Formula.define` gives."""
    return term == TRUE or bool(solution[term])
