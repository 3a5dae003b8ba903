"""Formulas as SMT-LIB text, which is far quicker to build than the solver's own objects."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Self

Term = str
# A solution, by variable. A variable that does not matter reads as 0, which is also false.
Solution = defaultdict[Term, int]

TRUE: Term = "true"
FALSE: Term = "false"


class OutOfBudget(Exception):
    """The question was left open. The message says what ran out."""

    @classmethod
    def timed_out(cls) -> Self:
        return cls("the time allowed for the proof ran out")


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


def constant(value: bool) -> Term:
    return TRUE if value else FALSE


def not_(term: Term) -> Term:
    return FALSE if term == TRUE else TRUE if term == FALSE else f"(not {term})"


def _connective(operator: str, neutral: Term, absorbing: Term) -> Callable[[Iterable[Term]], Term]:
    def join(terms: Iterable[Term]) -> Term:
        kept = [term for term in terms if term != neutral]
        if absorbing in kept:
            return absorbing
        return f"({operator} {' '.join(kept)})" if len(kept) > 1 else kept[0] if kept else neutral

    return join


all_of = _connective("and", neutral=TRUE, absorbing=FALSE)
any_of = _connective("or", neutral=FALSE, absorbing=TRUE)


def and_(*terms: Term) -> Term:
    return all_of(terms)


def or_(*terms: Term) -> Term:
    return any_of(terms)


def implies(premise: Term, conclusion: Term) -> Term:
    return or_(not_(premise), conclusion)


def equal(first: Term, second: Term) -> Term:
    return TRUE if first == second else f"(= {first} {second})"


def at_most(limit: int, terms: Iterable[Term]) -> Term:
    return f"((_ at-most {limit}) {' '.join(terms)})"


def is_true(term: Term, solution: Solution) -> bool:
    """For a constant or a variable, as `Formula.named` gives."""
    return term == TRUE or bool(solution[term])
