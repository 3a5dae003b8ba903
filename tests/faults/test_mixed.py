from contextlib import closing

import pytest

from tests.faults.daemons import Daemons
from tests.faults.mixed import MixedFaults
from tests.servers import running_postgres


def test_two_schedulers_on_sqlite_carry_every_healthy_run_through_mixed_faults(fake_clock, daemons_on):
    MixedFaults(daemons_on("sqlite", fake_clock.environment()), fake_clock, None, seed=1, longest=1).play(
        rounds=1
    )


@pytest.mark.slow
def test_two_schedulers_on_postgresql_carry_every_healthy_run_through_mixed_faults(project, fake_clock):
    # A server of its own, since it is restarted.
    with (
        running_postgres() as server,
        closing(Daemons(project, server.new_database(), fake_clock.environment())) as daemons,
    ):
        MixedFaults(daemons, fake_clock, server, seed=2, longest=1).play(rounds=1)
