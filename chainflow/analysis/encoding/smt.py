"""Build terms as SMT-LIB text, which is far quicker than making the solver's own objects."""

from collections.abc import Callable, Iterable

Term = str
TRUE: Term = "true"
FALSE: Term = "false"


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
