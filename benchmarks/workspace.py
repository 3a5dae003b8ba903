"""What 2,000 chains in a workspace cost `run`, `status` and a scheduler's reload, against a workspace of one.

python -m benchmarks.workspace [CHAINS]
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.validate import measure
from chainflow.engine.launch.verdict_cache import release
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import Verdict
from chainflow.scheduler.catalog_sync import sync_catalog
from chainflow.scheduler.workspace_watcher import WorkspaceWatcher
from chainflow.store.database import Store
from chainflow.store.queries import definitions
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

ROUNDS = 5
SETTINGS = """\
chains: ["chains/**/*.yaml"]
vars: {target: dev}
defaults:
  step: {retries: 2, timeout: 1h}
  chain: {params: {day: {type: date, default: "{{ planned.date() }}"}}}
"""
CHAIN = """\
owner: team_{team}
{needs}
steps:
  load: {{run: "true {{{{ vars.target }}}} {{{{ day }}}}"}}
rules: |
  TRUE           -> START load
  load COMPLETED -> END load.ERROR_CODE
jobs:
  daily_{number:04}: {{schedule: "0 2 * * *"}}
"""
COMMANDS = {
    "run of a chain": ["run", "chain_0000", "--again"],
    "run of a job": ["run", "daily_0000", "--again"],
    "status": ["status"],
}


def make_workspace(root: Path, size: int) -> Folder:
    """Write chains in 20 folders, of which every fourth needs the one before it."""
    for number in range(size):
        file = root / f"chains/team_{number % 20}/chain_{number:04}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        needs = f"needs: [chain_{number - 1:04}]" if number % 4 == 3 else ""
        file.write_text(CHAIN.format(number=number, team=number % 20, needs=needs))
    (root / "chainflow.yaml").write_text(SETTINGS)
    folder = Folder(root.resolve())
    workspace = Workspace(folder)
    # Each chain is proved once in its life, which is not what is measured here.
    with Store.open(folder.store) as store, store.write() as tx:
        for file in workspace.chain_files:
            definitions.save_verdict(tx, workspace.chain(file).digest, release(), Verdict.PROVED, None)
    return folder


def report_reloads(folder: Folder) -> None:
    with Store.open(folder.store) as store:
        began = time.process_time()
        watcher = WorkspaceWatcher(store, folder)
        first = watcher.latest()
        print(f"{'a scheduler reads all':<28} {time.process_time() - began:5.2f} s")
        with store.write() as tx:
            sync_catalog(tx, first, utc_now())
        for what, name in (("a chain", "chains/team_0/chain_0000.yaml"), ("the settings", "chainflow.yaml")):
            seconds = []
            for _ in range(3):
                before, file = watcher.latest(), folder.root / name
                file.write_text(file.read_text() + "# edited\n")
                began = time.process_time()
                after = watcher.latest()
                read = time.process_time()
                with store.write() as tx:
                    sync_catalog(tx, after, utc_now())
                seconds.append((read - began, time.process_time() - read))
            anew = sum(chain is not before.active[key] for key, chain in after.active.items())
            reading, storing = (median(each) for each in zip(*seconds, strict=True))
            print(
                f"{'after an edit of ' + what:<29} {reading:4.2f} s, and {storing:.2f} s to store; {anew} reread"
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        small = make_workspace(Path(home, "small"), 1)
        large = make_workspace(Path(home, "large"), int(sys.argv[1]) if sys.argv[1:] else 2000)
        report_reloads(large)
        for title, words in COMMANDS.items():
            commands = [["-m", "chainflow", *words, "--workspace", str(each.root)] for each in (small, large)]
            # The first round makes the store and the instance.
            rounds = [[measure(command)[0] for command in commands] for _ in range(ROUNDS + 1)][1:]
            one, many = (median(each) for each in zip(*rounds, strict=True))
            ratio = median(of_many / of_one for of_one, of_many in rounds)
            print(f"{title:<28} {many:5.2f} s against {one:.2f} s: {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
