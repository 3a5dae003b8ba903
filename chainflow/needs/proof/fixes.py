"""Check the edits that might cure findings, by making them and searching again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from chainflow.definitions.chain import Chain
from chainflow.definitions.need_checks import own_need_problems
from chainflow.needs.chain_graph import LinkId
from chainflow.needs.checks import need_problems
from chainflow.needs.proof.findings import NeedEdit, NeedFinding
from chainflow.needs.proof.search import NeedSearch
from chainflow.needs.resolver import NeedResolver

# Each search can take as long as the proof itself. An edit that is still untried after these is not offered.
_MOST_SEARCHES = 8

_Trial = tuple[NeedFinding, NeedEdit]


def with_checked_fixes(search: NeedSearch) -> list[NeedFinding]:
    """Return the findings with only those edits that cure them on every date, and lead to no other error."""
    untried = [(finding, edit) for finding in search.findings for edit in finding.fixes]
    cures: list[_Trial] = []
    for _ in range(_MOST_SEARCHES):
        if not untried:
            break
        trials = _independent(untried)
        cured, failed = _try(search, trials)
        cures += cured
        decided = {id(edit) for _, edit in [*cured, *failed]}
        untried = [trial for trial in untried if id(trial[1]) not in decided]
    good = {id(edit) for _, edit in cures}
    return [
        replace(each, fixes=[edit for edit in each.fixes if id(edit) in good]) for each in search.findings
    ]


def _independent(untried: Iterable[_Trial]) -> list[_Trial]:
    """Choose edits that one search can judge together, since none touches a link of another's finding."""
    trials: list[_Trial] = []
    edited: set[LinkId] = set()
    involved: set[LinkId] = set()
    for finding, edit in untried:
        if edit.link.id not in involved and edited.isdisjoint(links := _links_of(finding)):
            trials.append((finding, edit))
            edited.add(edit.link.id)
            involved |= links
    return trials


def _try(search: NeedSearch, trials: Sequence[_Trial]) -> tuple[list[_Trial], list[_Trial]]:
    """Return the trials that succeed and those that fail. The rest must be tried again, without the failures."""
    edited = _edited_chains(edit for _, edit in trials)
    planner = search.chains.planner
    resolver = NeedResolver(
        planner.for_chains(lambda name: edited.get(chain := planner.find_chain(name), chain))
    )
    if invalid := {old for old, new in edited.items() if _becomes_invalid(old, new, resolver)}:
        return [], [trial for trial in trials if trial[1].link.chain in invalid]

    # A late run further up stands for those below it, so it must be searched again too.
    affected = search.chains.upstream(search.chains.downstream(edited))
    scope = [edited.get(chain, chain) for chain in search.scope if chain in affected]
    errors = NeedSearch(resolver, scope, search.horizon, search.matcher).errors
    before = {mark for finding in search.errors for mark in _marks(finding)}
    suspects = [_suspects(search, trials, error) for error in errors if before.isdisjoint(_marks(error))]
    if suspects:
        return [], [trial for each in suspects for trial in each]
    after = {mark for error in errors for mark in _marks(error)}
    cured = [trial for trial in trials if after.isdisjoint(_marks(trial[0]))]
    return cured, [trial for trial in trials if not after.isdisjoint(_marks(trial[0]))]


def _becomes_invalid(old: Chain, new: Chain, resolver: NeedResolver) -> bool:
    # The loader gives a triggered job its date afterwards, which these checks would take for a mistake.
    return bool(set(own_need_problems(new)) - set(own_need_problems(old))) or any(
        need_problems(new, resolver)
    )


def _suspects(search: NeedSearch, trials: Sequence[_Trial], error: NeedFinding) -> list[_Trial]:
    """Return the trials to blame for a new error: those of its own links or, failing that, all above it."""
    links = _links_of(error)
    if direct := [trial for trial in trials if trial[1].link.id in links]:
        return direct
    above = search.chains.upstream(chain for chain in search.chains.links if chain.file == error.chain.file)
    return [trial for trial in trials if trial[1].link.chain in above] or list(trials)


def _edited_chains(edits: Iterable[NeedEdit]) -> dict[Chain, Chain]:
    by_chain = defaultdict(list)
    for edit in edits:
        by_chain[edit.link.chain].append(edit)
    return {chain: _edited(chain, each) for chain, each in by_chain.items()}


def _edited(chain: Chain, edits: Iterable[NeedEdit]) -> Chain:
    needs, is_serial = list(chain.spec.needs), chain.spec.serial
    for edit in edits:
        if (number := edit.link.id.number) is None:
            is_serial = False
        else:
            needs[number] = needs[number].model_copy(update={edit.key: edit.value})
    return replace(chain, spec=chain.spec.model_copy(update={"needs": tuple(needs), "serial": is_serial}))


def _links_of(finding: NeedFinding) -> set[LinkId]:
    return {*finding.blamed, *(link.id for link in finding.links)}


def _marks(finding: NeedFinding) -> set[tuple[str, LinkId]]:
    """Return what the same finding is known by in another search."""
    return {(finding.code, link) for link in finding.blamed}
