"""Merge the exit statuses of steps, and find those that a chain's rules must recognise even if they are masked."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary

from chainflow.definitions.chain import Chain
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.rules.sql_expressions import Attribute, Subquery, walk
from chainflow.rules.syntax import And, Condition, ExitStatusIn, Not, Or, Otherwise, OutsideFact

# So that no step pays for a pass over all the rules.
_NAMED: WeakKeyDictionary[Chain, frozenset[str]] = WeakKeyDictionary()


def merged_exit_status(steps: Iterable[StepRecord], sort_key: Callable[[str], str]) -> str:
    """Merge those of the steps that succeeded. As in Spring Batch, any status of a step's own outranks COMPLETED."""
    own = (step.exit_status for step in steps if step.state is StepState.SUCCEEDED)
    return max((text for text in own if text and text != "COMPLETED"), key=sort_key, default="COMPLETED")


def named_statuses(chain: Chain) -> frozenset[str]:
    """Return, in upper case, the exit statuses that rules and notifications wait for, here or in a nested chain."""
    if chain not in _NAMED:
        own = {text for test in _tests(chain) if isinstance(test, ExitStatusIn) for text in test.texts}
        for section in (chain.spec.notify, *(job.notify for job in chain.spec.jobs.values())):
            own.update(map(str.upper, section.exit_status) if section else ())
        _NAMED[chain] = frozenset(own).union(*map(named_statuses, chain.children.values()))
    return _NAMED[chain]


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
