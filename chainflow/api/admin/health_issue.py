"""Describe one thing that needs attention, and sum up those that a long list leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from chainflow.api.serialize import Hidden
from chainflow.protocols.errors import counted, listing


@dataclass(frozen=True, kw_only=True)
class HealthIssue:
    """Describes one thing that needs attention, and names the run, chain or job that it is about."""

    state: str
    subject: str
    detail: str
    since: datetime | None = None
    run: int | None = None
    chain: str | None = None
    job: str | None = None
    # The words, after "chainflow", of the command that its detail recommends, if a page may offer that.
    remedy: Hidden[tuple[str, ...]] = ()
    # How many things it stands for, if it sums up those that a long list leaves out.
    left_out: Hidden[int] = 0


def first_few(issues: Iterable[HealthIssue], most: int | None, noun: str) -> Iterator[HealthIssue]:
    remaining = iter(issues)
    yield from islice(remaining, most)
    yield from summaries(noun, [(issue.state, issue.chain or "", 1) for issue in remaining])


def summaries(noun: str, left_out: Iterable[tuple[str, str, int]]) -> Iterator[HealthIssue]:
    """Sum up, by state, what a list leaves out. Each entry of that has a state, a chain and a number."""
    by_state: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for state, chain, number in left_out:
        by_state[state][chain] += number
    for state, chains in by_state.items():
        subject, detail = counted(chains.total(), f"more {noun}"), f"Of {listing(list(chains))}."
        yield HealthIssue(state=state, subject=subject, detail=detail, left_out=chains.total())
