from types import SimpleNamespace

from chainflow.engine.runtime.blocked_runs import BlockedRuns


class Run:
    def __init__(self, chain, instance):
        self.record = SimpleNamespace(chain_name=chain, instance_id=instance)


def test_a_poll_checks_few_runs_however_many_chains_wait_and_none_is_passed_over():
    blocked, chains = BlockedRuns(), [[Run(f"c{n}", 2), Run(f"c{n}", 1)] for n in range(20)]
    for second, first in chains:
        blocked.add(second)
        blocked.add(first)
    polls = [blocked.next_to_check() for _ in range(10)]
    assert max(map(len, polls)) == 3
    assert {run for poll in polls for run in poll} >= {first for _, first in chains}
    second, first = chains[12]
    blocked.on_run_gone(first)
    assert second in blocked.next_to_check()
