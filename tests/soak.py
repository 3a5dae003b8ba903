"""Kill real drivers at random moments, and disturb random loads, many times over: python -m tests.soak"""

import argparse
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path

from tests.faults.crashes import Trial
from tests.faults.loads.scenario import choose
from tests.faults.loads.trial import play
from tests.project import Project
from tests.servers import running_mariadb, running_postgres

KILLS_AN_INSTANCE = 8
SERVERS = {"postgresql": running_postgres, "mariadb": running_mariadb}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, help="kill drivers until there have been this many kills")
    parser.add_argument("--loads", type=int, help="play this many loads; needs PostgreSQL and MariaDB")
    parser.add_argument("--seed", type=int, default=1, help="of the first instance; the others count up")
    parser.epilog = "With neither --kills nor --loads, it does 200 of each."
    arguments = parser.parse_args()
    if arguments.kills is None and arguments.loads is None:
        arguments.kills = arguments.loads = 200
    if arguments.kills is not None:
        kill_drivers(arguments.seed, arguments.kills)
    if arguments.loads is not None:
        disturb_loads(range(arguments.seed, arguments.seed + arguments.loads))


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
