"""What a chain file, with those nested in it, says that bears on secrets."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from chainflow.connections.secrets import may_hold_secret
from chainflow.definitions.chain import Chain
from chainflow.rules.sql_expressions import Attribute, Subquery, walk
from chainflow.rules.syntax import And, Condition, ExitStatusIn, Not, Or, Otherwise, OutsideFact

_T = TypeVar("_T")


def _once_per_chain(function: Callable[[Chain], _T]) -> Callable[[Chain], _T]:
    """Remember the result for as long as the chain lives, so that no step pays for a pass over all the others."""
    results: WeakKeyDictionary[Chain, _T] = WeakKeyDictionary()

    @wraps(function)
    def remembered(chain: Chain) -> _T:
        if chain not in results:
            results[chain] = function(chain)
        return results[chain]

    return remembered


@_once_per_chain
def env_with_secrets(chain: Chain) -> frozenset[tuple[str, str]]:
    """Return the names and values under `env` that may hold a reference or a password."""
    own = {entry for step in chain.steps.values() for entry in step.env.items() if may_hold_secret(entry[1])}
    return frozenset(own).union(*map(env_with_secrets, chain.children.values()))


@_once_per_chain
def named_statuses(chain: Chain) -> frozenset[str]:
    """Return the exit statuses that rules and notifications wait for, in upper case."""
    own = {text for test in _tests(chain) if isinstance(test, ExitStatusIn) for text in test.texts}
    for section in (chain.spec.notify, *(job.notify for job in chain.spec.jobs.values())):
        own.update(map(str.upper, section.exit_status) if section else ())
    return frozenset(own).union(*map(named_statuses, chain.children.values()))


def statuses_in_facts(chain: Chain) -> set[str]:
    """Return the steps whose exit status a rule computes with, as in LIKE, or binds in a query."""
    parts = [part for test in _tests(chain) if isinstance(test, OutsideFact) for part in walk(test.test)]
    parts += [source for part in parts if isinstance(part, Subquery) for _, source in part.binds]
    return {part.step for part in parts if isinstance(part, Attribute) and part.name == "exit_status"}


def _tests(chain: Chain) -> Iterator[Condition]:
    pending = [rule.condition for rule in chain.rule_set.rules if not isinstance(rule.condition, Otherwise)]
    while pending:
        match condition := pending.pop():
            case Not():
                pending.append(condition.operand)
            case And() | Or():
                pending += condition.operands
            case _:
                yield condition
