"""These are the results of the proof, and the phrases that they share."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from chainflow.analysis.findings import Severity
from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency, LinkId
from chainflow.needs.proof.instance_graph import Hop, Node, instance_of
from chainflow.needs.proof.matching import Key
from chainflow.protocols.errors import Position, counted

_MOST_CHAINS_LISTED = 5
_MOST_HOPS_SHOWN = 12


class NeedEdit(NamedTuple):
    """An edit sets one key of a need or, for `serial`, of the chain."""

    link: ChainDependency
    key: str
    value: str
    # What it leads to, in words.
    effect: str

    def __str__(self) -> str:
        return f"{self.key}: {self.value}"


@dataclass(frozen=True, kw_only=True)
class NeedFinding:
    """A finding is one cause for which runs cannot start in time, or cannot be proved to."""

    code: str
    severity: Severity
    # The chain whose file is to blame.
    chain: Chain
    position: Position
    message: str
    # The business dates that it affects, in order.
    dates: Sequence[date] = ()
    # Lines that explain it. Those that belong under a title are indented.
    story: Sequence[str] = ()
    # The links that take part in it.
    links: Sequence[ChainDependency] = ()
    # Those of them that are to blame. Two findings with one code and such a link in common are the same.
    blamed: frozenset[LinkId] = frozenset()
    # Edits of which any one cures it, the best first. Until they have been checked, they only might.
    fixes: Sequence[NeedEdit] = ()
    # Its fixes change no date that is sound, so they can be made without asking.
    has_safe_fixes: bool = False


def dates_of(keys: Iterable[Key]) -> list[date]:
    return sorted({day for day, _ in keys})


def run_name(node: Node) -> str:
    """Name an instance as the subject of a sentence: `report for 2027-01-06`."""
    name = node[0].name
    return f"{name} for{str(instance_of(node)).removeprefix(name)}"


def more_dates(dates: Sequence[date]) -> str:
    if len(dates) == 1:
        return "No other date is affected."
    verb = "is" if len(dates) == 2 else "are"
    return f"{counted(len(dates) - 1, 'more date')} {verb} affected, up to {dates[-1]}."


def file_and_line(position: Position) -> str:
    return f"{position.file}:{position.line}"


def hop_lines(hops: Sequence[Hop]) -> Iterator[str]:
    """Yield a numbered line for each hop, but leave out the middle of a long way."""
    kept = _MOST_HOPS_SHOWN // 2
    for number, (link, source, target) in enumerate(hops, 1):
        if len(hops) <= _MOST_HOPS_SHOWN + 1 or not kept < number <= len(hops) - kept:
            verb, why = ("comes after", ", as the chain is serial") if link.is_serial else ("needs", "")
            place = file_and_line(link.position)
            yield f"  {number}. {instance_of(source)} {verb} {instance_of(target)}{why} ({place})"
        elif number == kept + 1:
            yield f"  ... {len(hops) - 2 * kept:,} more"


def other_chains_line(title: str, nodes: Iterable[Node], named: Collection[Chain]) -> Iterator[str]:
    """Yield a line with one instance of each chain among these, if there is any that has not been `named`."""
    first: dict[Chain, Node] = {}
    for node in nodes:
        if node[0] not in named:
            first.setdefault(node[0], node)
            if len(first) > _MOST_CHAINS_LISTED:
                break
    if names := [str(instance_of(node)) for node in first.values()]:
        rest = " and more chains" if names[_MOST_CHAINS_LISTED:] else ""
        yield f"{title}: {', '.join(names[:_MOST_CHAINS_LISTED])}{rest}"
