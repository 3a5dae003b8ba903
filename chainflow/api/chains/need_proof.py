"""Run the proof of needs on a workspace's files, and make the fixes that are safe."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cache
from pathlib import Path

from chainflow.api.chains.fix import set_need_keys
from chainflow.definitions.chain import Chain
from chainflow.needs.proof.horizon import Horizon
from chainflow.needs.proof.prove import NeedsProof, prove_needs
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.workspace.files import Workspace


def prove_chains(
    workspace: Workspace, chains: Collection[Chain], horizon: Horizon, reported_invalid: Collection[str] = ()
) -> NeedsProof:
    """Prove the needs of valid chains. `reported_invalid` names the chains whose own errors are being shown."""
    resolver = resolver_of_valid_chains(workspace, chains, horizon.now)
    return prove_needs(resolver, [chain for chain in chains if chain.spec.needs], horizon, reported_invalid)


def resolver_of_valid_chains(workspace: Workspace, checked: Collection[Chain], now: datetime) -> NeedResolver:
    """Make a resolver that refuses a chain whose needs are wrong. Without a store, each job counts as new."""
    # These come first, so that a draft outside `chains/` stands in for the chain of its name.
    known = {chain.name.casefold(): chain for chain in checked}

    @cache
    def load(name: str) -> Chain | BadInput:
        try:
            chain = known.get(name) or workspace.chain_named(name)
        except BadInput as error:
            return error
        problems = [] if name in known else workspace.need_problems(chain)
        return InvalidDefinition(problems) if problems else chain

    def find_chain(name: str) -> Chain:
        if isinstance(found := load(name.casefold()), BadInput):
            raise found.with_traceback(None)
        return found

    return workspace.need_resolver(lambda _job: now, find_chain)


def fix_needs(proof: NeedsProof, files: Mapping[Path, Chain]) -> dict[Path, tuple[str, ...]]:
    """Make the first fix of each finding that has safe ones, and return what was set in each file."""
    changed = {}
    for file, chain in files.items():
        findings = [
            each for each in proof.findings.get(chain, ()) if each.chain is chain and each.has_safe_fixes
        ]
        if edits := [finding.fixes[0] for finding in findings if finding.fixes]:
            keys = {edit.link.id.number or 0: (edit.key, edit.value) for edit in edits}
            set_need_keys(file, chain.document.written, keys)
            changed[file] = tuple(f"the need of {edit.link.other.name} now has {edit}" for edit in edits)
    return changed
