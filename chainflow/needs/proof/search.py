"""Unroll the needs of some chains, and run the checks on them."""

from collections.abc import Collection, Iterator
from functools import cached_property

from chainflow.analysis.findings import Severity
from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainGraph
from chainflow.needs.proof.checks.assumptions import disabled_needs, unproved_needs
from chainflow.needs.proof.checks.cycles import cycles
from chainflow.needs.proof.checks.too_late import late_runs
from chainflow.needs.proof.checks.unplanned import unplanned_needs
from chainflow.needs.proof.findings import NeedFinding
from chainflow.needs.proof.horizon import Horizon
from chainflow.needs.proof.instance_graph import InstanceGraph
from chainflow.needs.proof.matching import Matcher
from chainflow.needs.proof.ordering import GroupOrder
from chainflow.needs.resolver import NeedResolver


class NeedSearch:
    """Looks for whatever keeps the runs of the chains in `scope` from starting, in their files or further up."""

    def __init__(
        self, resolver: NeedResolver, scope: Collection[Chain], horizon: Horizon, matcher: Matcher
    ) -> None:
        self.scope, self.horizon, self.matcher = dict.fromkeys(scope), horizon, matcher
        self.chains = ChainGraph(resolver, scope)
        self.graph = InstanceGraph(self.chains, list(filter(self.has_dates, scope)), horizon, matcher)

    @cached_property
    def findings(self) -> list[NeedFinding]:
        graph = self.graph
        orders = [GroupOrder(graph, group) for group in self.chains.groups]
        circles = [finding for order in orders for finding in cycles(graph, order, self.scope)]
        blamed = {link for finding in circles for link in finding.blamed}
        return [
            *unplanned_needs(graph),
            *circles,
            *(finding for finding in self._cycles_on_any_date() if blamed.isdisjoint(finding.blamed)),
            *late_runs(graph, orders, self.scope),
            *disabled_needs(graph),
            *unproved_needs(graph, self.scope),
        ]

    @property
    def errors(self) -> list[NeedFinding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]

    def _cycles_on_any_date(self) -> Iterator[NeedFinding]:
        """Find the circles among chains whose dates are unknown, such as two that are to trigger each other."""
        undated = [chain for chain in self.chains.links if not self.has_dates(chain)]
        chains = ChainGraph(
            self.chains.resolver,
            undated,
            lambda link: not self.has_dates(link.other) and self.chains.is_inner(link),
        )
        graph = InstanceGraph(
            chains, [chain for chain in undated if chains.links[chain]], self.horizon, self.matcher
        )
        for group in chains.groups:
            yield from cycles(graph, GroupOrder(graph, group), self.scope)

    def has_dates(self, chain: Chain) -> bool:
        return self.chains.planner.planned_dates(chain) is not None
