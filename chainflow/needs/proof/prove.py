"""Prove that every planned run of some chains can start, or say why one cannot."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.needs.proof.checks.assumptions import broken_needs
from chainflow.needs.proof.findings import NeedFinding
from chainflow.needs.proof.fixes import with_checked_fixes
from chainflow.needs.proof.horizon import Horizon
from chainflow.needs.proof.matching import Matcher
from chainflow.needs.proof.search import NeedSearch
from chainflow.needs.resolver import NeedResolver


class NeedsProof(NamedTuple):
    """This is the result for the chains that were asked about."""

    until: date
    # One that lies in another chain's file is listed under a chain that waits for that one.
    findings: dict[Chain, list[NeedFinding]]
    # The chains with no finding, in their own file or further up, not even one that is silenced.
    proved: set[Chain]


def prove_needs(
    resolver: NeedResolver,
    chains: Collection[Chain],
    horizon: Horizon,
    reported_invalid: Collection[str] = (),
) -> NeedsProof:
    """Unroll the needs of these chains, which must have some. Needs on the `reported_invalid` get no note."""
    search = NeedSearch(resolver, chains, horizon, Matcher())
    findings: defaultdict[Chain, list[NeedFinding]] = defaultdict(list)
    for finding in [*with_checked_fixes(search), *broken_needs(search.chains, reported_invalid)]:
        owner = _owner(search, finding.chain)
        if finding.code not in (*finding.chain.spec.silence, *owner.spec.silence):
            findings[owner].append(finding)
    for each in findings.values():
        each.sort(key=lambda finding: (finding.position.file, finding.position.line, finding.position.column))
    doubtful = search.chains.downstream(
        [*(each.chain for each in search.findings), *(each.chain for each in search.chains.broken)]
    )
    return NeedsProof(horizon.last, dict(findings), set(filter(search.has_dates, chains)) - doubtful)


def _owner(search: NeedSearch, blamed: Chain) -> Chain:
    if blamed in search.scope:
        return blamed
    waiting = search.chains.downstream([blamed])
    return next(chain for chain in search.scope if chain in waiting)
