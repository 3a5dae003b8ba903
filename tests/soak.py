"""Kill real drivers at random moments, disturb random loads, do mixed faults to two schedulers, and play estates.

python -m tests.soak
"""

import argparse
import logging
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache
from itertools import count
from pathlib import Path

from tests.engine.needs.estates.play import play_in_process, play_with_real_schedulers
from tests.fake_clock import running_clock
from tests.faults.crashes import Trial
from tests.faults.daemons import Daemons
from tests.faults.loads.scenario import choose
from tests.faults.loads.trial import play
from tests.faults.mixed import MixedFaults
from tests.project import Project
from tests.servers import running_mariadb, running_postgres, running_s3, running_sftp

KILLS_AN_INSTANCE = 8
MOVES_AN_ESTATE = 120
# Long enough for PostgreSQL to cut off a scheduler that is frozen in a transaction.
LONGEST_FAULT_SECONDS = 12
SERVERS = {"postgresql": running_postgres, "mariadb": running_mariadb, "sftp": running_sftp, "s3": running_s3}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, help="kill drivers until there have been this many kills")
    parser.add_argument("--loads", type=int, help="play this many loads; needs PostgreSQL, MariaDB and sshd")
    parser.add_argument("--mixed", type=int, help="do this many rounds of mixed faults on each kind of store")
    parser.add_argument("--estates", type=int, help="play this many random estates; needs PostgreSQL")
    parser.add_argument("--seed", type=int, default=1, help="of the first instance; the others count up")
    parser.epilog = "With none of --kills, --loads, --mixed and --estates, it does 200, 200, 20 and 200."
    arguments = parser.parse_args()
    if {arguments.kills, arguments.loads, arguments.mixed, arguments.estates} == {None}:
        arguments.kills, arguments.loads, arguments.mixed, arguments.estates = 200, 200, 20, 200
    if arguments.kills is not None:
        kill_drivers(arguments.seed, arguments.kills)
    if arguments.loads is not None:
        disturb_loads(range(arguments.seed, arguments.seed + arguments.loads))
    if arguments.mixed is not None:
        mix_faults(arguments.seed, arguments.mixed)
    if arguments.estates is not None:
        play_estates(range(arguments.seed, arguments.seed + arguments.estates))


def kill_drivers(first_seed, wanted):
    kills = Counter()
    for seed in count(first_seed):
        with project_for(seed) as project:
            trial = Trial(project, seed)
            trial.play(KILLS_AN_INSTANCE)
        kills += trial.kills
        print(f"seed {seed}: finished after {trial.kills.total()} kills; {kills.total()} in all", flush=True)
        if kills.total() >= wanted:
            break
    print("Every promise held. Kills:", ", ".join(f"{n} of {way}" for way, n in kills.most_common()))


def disturb_loads(seeds):
    events = Counter()
    with ExitStack() as servers:
        server_for = cache(lambda kind: servers.enter_context(SERVERS[kind]()))
        for seed in seeds:
            with project_for(seed) as project:
                happened = play(project, choose(seed), server_for)
            events += happened
            print(f"seed {seed}: the rows are right after {', '.join(happened.elements())}", flush=True)
    print("Every load was right:", ", ".join(f"{n} of {event}" for event, n in events.most_common()))


def mix_faults(seed, rounds):
    for kind, serving in {"SQLite": nullcontext, "PostgreSQL": running_postgres}.items():
        with project_for(seed) as project, serving() as server, ExitStack() as stack:
            (folder := project.root / ".clock").mkdir()
            clock = stack.enter_context(running_clock(folder))
            location = server and server.new_database()
            daemons = stack.enter_context(closing(Daemons(project, location, clock.environment())))
            happened = MixedFaults(daemons, clock, server, seed, LONGEST_FAULT_SECONDS).play(rounds)
        counts = ", ".join(f"{n} {what}" for what, n in happened.most_common())
        print(f"{kind}: each step of each healthy run was executed once. {counts}", flush=True)


def play_estates(seeds):
    """Odd seeds are on PostgreSQL, and two in ten have real schedulers."""
    events = Counter()
    logging.getLogger("chainflow").addHandler(logging.NullHandler())
    with running_postgres() as server:
        for seed in seeds:
            play_estate = play_with_real_schedulers if seed % 10 >= 8 else play_in_process
            with project_for(seed) as project:
                happened = play_estate(
                    project, seed, MOVES_AN_ESTATE, server.new_database() if seed % 2 else None
                )
            events += happened
            print(f"seed {seed}: the model agrees after {happened['start']} runs", flush=True)
    print("The model agreed throughout:", ", ".join(f"{n} of {event}" for event, n in events.most_common()))


@contextmanager
def project_for(seed):
    root = Path(tempfile.mkdtemp(prefix=f"chainflow-soak-{seed}-")).resolve()
    try:
        yield Project(root)
    except AssertionError as error:
        error.add_note(f"Seed {seed} broke a promise. Its workspace is kept: {root}")
        raise
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
