"""Whenever an instance succeeds, its target holds exactly its source's rows. tests/soak.py tries many more seeds."""

from collections import Counter

import pytest

from tests.faults.loads.scenario import SQL_READERS, all_features, choose
from tests.faults.loads.trial import play

SERVERS = {
    "postgresql": "postgres_server",
    "mariadb": "mariadb_server",
    "sftp": "sftp_server",
    "s3": "s3_server",
}
# A change to `choose` changes what each seed means. The tests below then say what the sample has lost.
MORE_RANGES, DROPPED_READER = 19801, 16578
SEEDS = (1, 515, 723, 1068, 1505, 3176, MORE_RANGES, DROPPED_READER)
# A load takes several seconds, so these only add the rarer keys, edits and remedies.
SLOW_SEEDS = (2, 6, 7, 16, 20, 60, 692, 2764)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "seed", [*SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW_SEEDS)]
)
def test_a_disturbed_load_ends_with_exactly_the_rows_of_its_source(project, request, seed):
    scenario = choose(seed)
    events = play(project, scenario, lambda kind: request.getfixturevalue(SERVERS[kind]))
    assert events >= Counter(fault.kind for fault in scenario.faults), "a fault did not land"
    assert events["refused restart"] or not scenario.is_sure_to_be_refused


def test_the_sample_covers_every_dimension():
    left = all_features().difference(*(choose(seed).features() for seed in SEEDS))
    assert {dimension for dimension, _ in left} <= {"key", "edit", "remedy"}
    assert not left.difference(*(choose(seed).features() for seed in SLOW_SEEDS))


def test_the_sample_loads_a_file_by_copy():
    by_copy = {("reader", "csv"), ("writer", "insert"), ("target", "postgresql")}
    assert any(by_copy <= choose(seed).features() for seed in SEEDS)


def test_the_sample_splits_a_half_done_insert_into_more_ranges():
    scenario = choose(MORE_RANGES)
    load, fault = scenario.load, scenario.faults[0]
    assert (load.partition, scenario.writer) == ("ranges", "insert")
    assert fault.edited.parts > load.parts
    assert fault.recovery in ("run", "restart")


def test_the_sample_drops_the_connection_of_a_reader_that_has_no_retries():
    scenario = choose(DROPPED_READER)
    assert scenario.load.reader in SQL_READERS
    assert (scenario.source, scenario.faults[0].kind) == ("postgresql", "drop connections")
    assert not scenario.has_retries


def test_a_seed_always_means_the_same():
    assert choose(1) == choose(1) != choose(2)
    assert choose(1).rows() == choose(1).rows()
