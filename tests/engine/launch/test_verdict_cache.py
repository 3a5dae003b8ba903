import pytest

from chainflow.engine.launch import verdict_cache
from chainflow.scheduler.workspace_snapshot import read_snapshot
from chainflow.store.database import Store
from chainflow.store.queries import catalog, definitions
from chainflow.workspace.files import Workspace

STALLS = """
    steps: {a: {run: 'true'}}
    rules: ['TRUE -> START a', 'a SUCCEEDED OR a ERROR_CODE = 3 -> END']
"""


@pytest.fixture
def store(project):
    with Store.open(project.folder.store) as store:
        yield store


@pytest.fixture
def chain(project):
    return Workspace(project.folder).chain(project.chain(STALLS))


def test_a_proof_that_ran_out_of_time_is_tried_again(store, chain, monkeypatch):
    with monkeypatch.context() as hurried:
        hurried.setattr(verdict_cache, "BUDGET_SECONDS", 0)
        assert verdict_cache.cached_verdict(store, chain).verdict == "undecided"
    assert verdict_cache.cached_verdict(store, chain).verdict == "stalls"


def test_only_this_releases_verdicts_are_believed(store, chain):
    with store.write() as tx:
        definitions.save_verdict(tx, chain.digest, "another", verdict_cache.Verdict.PROVED, None)
    assert verdict_cache.cached_verdict(store, chain).verdict == "stalls"
    with store.write() as tx:
        definitions.save_verdict(
            tx, chain.digest, verdict_cache.release(), verdict_cache.Verdict.PROVED, None
        )
    assert verdict_cache.cached_verdict(store, chain).verdict == "proved"


def test_a_chain_that_was_fired_while_undecided_does_not_stand_in_for_itself(project, store, chain):
    with store.write() as tx:
        definitions.pin(tx, chain)
        catalog.set_last_good_definitions(tx, {"c": catalog.LastGoodDefinition(chain.file, chain.digest)})
    assert "stalls" in read_snapshot(store, project.folder).obstacle("c")
