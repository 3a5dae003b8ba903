"""Find the dates that need an instance which no job plans, and those for which a need cannot be worked out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from chainflow.analysis.findings import Severity
from chainflow.needs.chain_graph import ChainDependency
from chainflow.needs.instances import FurtherParams, further_param_names
from chainflow.needs.proof.findings import (
    NeedEdit,
    NeedFinding,
    dates_of,
    more_dates,
    other_chains_line,
    run_name,
)
from chainflow.needs.proof.instance_graph import InstanceGraph, instance_of
from chainflow.needs.proof.matching import Key
from chainflow.needs.proof.reasons import Reason, why_unplanned
from chainflow.protocols.errors import counted

_MOST_KINDS_SHOWN = 5


def unplanned_needs(graph: InstanceGraph) -> Iterator[NeedFinding]:
    for link, match in graph.matches.items():
        if match.unplanned and not link.bound.is_optional:
            yield _unplanned(graph, link, sorted(match.unplanned))
        if keys := sorted(key for key in match.errors if has_all_params(link, key)):
            yield _unresolved(graph, link, keys, match.errors[keys[0]])


def has_all_params(link: ChainDependency, key: Key) -> bool:
    """Tell whether an instance is fully known. It is not if a trigger or a person gives one of its parameters."""
    return len(key[1]) == len(further_param_names(link.chain))


def _unplanned(graph: InstanceGraph, link: ChainDependency, keys: Sequence[Key]) -> NeedFinding:
    node, dates, other = (link.chain, keys[0]), dates_of(keys), link.other.name
    first, last, _ = _wanted(graph, link, keys[0])
    reason = _reason(graph, link, keys[0])
    if first > last:
        needed, lead = f"{other} from {first} to {last}", ""
    elif first < last:
        needed, lead = f"{other} from {first} to {last}", f"{other} has no date from {first} to {last}: "
    else:
        needed, lead = (
            f"{other} {last}, a {last:%A}",
            "" if last == dates[0] else f"it needs {other} for {last}, and ",
        )
    steps = [f"{instance_of(node)} needs {needed}", *reason.steps]
    return NeedFinding(
        code="need-unplanned",
        severity=Severity.ERROR,
        chain=link.chain,
        position=link.position,
        message=f"{run_name(node)} will wait for ever, because {lead}{reason.this_date}. {more_dates(dates)}",
        dates=dates,
        story=[
            "Why it waits:",
            *(f"  {number}. {step}" for number, step in enumerate(steps, 1)),
            *_kinds_of_date(graph, link, keys),
            *_waiting_lines(graph, link, keys),
        ],
        links=[link],
        blamed=frozenset([link.id]),
        fixes=list(_edits(graph, link, keys)),
        has_safe_fixes=True,
    )


def _unresolved(graph: InstanceGraph, link: ChainDependency, keys: Sequence[Key], error: str) -> NeedFinding:
    dates, name = dates_of(keys), run_name((link.chain, keys[0]))
    return NeedFinding(
        code="bad-need",
        severity=Severity.ERROR,
        chain=link.chain,
        position=link.position,
        message=f"{name} cannot start, as this need cannot be worked out: {error.rstrip('.')}. {more_dates(dates)}",
        dates=dates,
        story=list(_waiting_lines(graph, link, keys)),
        links=[link],
        blamed=frozenset([link.id]),
    )


def _wanted(graph: InstanceGraph, link: ChainDependency, key: Key) -> tuple[date, date, FurtherParams]:
    """Return the first and the last date that an instance needs, and with which parameters."""
    instance = instance_of((link.chain, key))
    params = link.bound.wanted_params(instance)
    return *link.bound.date_range(instance, graph.planner.planned_dates(link.other, params)), params


def _reason(graph: InstanceGraph, link: ChainDependency, key: Key) -> Reason:
    first, last, params = _wanted(graph, link, key)
    if first > last:
        clause = "this need's 'from' is after its 'to'"
        return Reason(clause, clause)
    return why_unplanned(graph.chains, link.other, last, params)


def _kinds_of_date(graph: InstanceGraph, link: ChainDependency, keys: Sequence[Key]) -> Iterator[str]:
    """Yield a line for each reason, if the first date's is not the only one."""
    one_a_date = sorted({key[0]: key for key in reversed(keys)}.values())
    kinds = {key[0]: _reason(graph, link, key).such_dates for key in one_a_date}
    counts, first = Counter(kinds.values()), {kind: day for day, kind in reversed(kinds.items())}
    if len(counts) > 1:
        yield "The dates:"
        for kind in list(counts)[:_MOST_KINDS_SHOWN]:
            yield f"  {counts[kind]:,} from {first[kind]}: {kind}"
        if rest := sum(list(counts.values())[_MOST_KINDS_SHOWN:]):
            yield f"  {rest:,} for other reasons"


def _waiting_lines(graph: InstanceGraph, link: ChainDependency, keys: Sequence[Key]) -> Iterator[str]:
    chain = link.chain
    for own in (each for each in graph.chains.links[chain] if each.other is chain):
        if later := set(graph.matches[own].waiting_for.get(keys[0], ())).difference(keys):
            how = "is serial" if own.is_serial else "needs itself"
            yield f"As {chain.name} {how}, {instance_of((chain, min(later)))} and all that follow from it wait too."
            break
    waiting = graph.waiting_behind([(chain, key) for key in keys])
    yield from other_chains_line("Waiting behind it", waiting, named=[chain])


def _edits(graph: InstanceGraph, link: ChainDependency, keys: Sequence[Key]) -> Iterator[NeedEdit]:
    """Yield the edits that leave each sound date with the instances that it needs now."""
    day, dates = keys[0][0], graph.planner.planned_dates(link.other, _wanted(graph, link, keys[0])[2])
    word = (
        "latest" if link.bound.need.date == "same" else "previous" if _is_for_yesterday(graph, link) else None
    )
    if word and dates and (instead := dates.previous(day)):
        yield NeedEdit(link, "date", word, f"{day} then needs {link.other.name} {instead}")
    how_many = counted(len(dates_of(keys)), "date") if graph.matches[link].targets else "every date"
    yield NeedEdit(link, "if_unplanned", "skip", f"it then starts without {link.other.name} on {how_many}")


def _is_for_yesterday(graph: InstanceGraph, link: ChainDependency) -> bool:
    match = graph.matches[link]
    keys = [*match.targets, *match.unplanned]
    return not link.bound.need.uses_planned_dates and all(
        key[0] - _wanted(graph, link, key)[1] == timedelta(days=1) for key in keys
    )
