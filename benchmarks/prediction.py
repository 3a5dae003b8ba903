"""How far off the predicted finish is, part of the way through real runs of the commissions example.

Each run has a number of sellers of its own. Its states are recorded as they are committed, and then replayed against
the history that there was before it. The error is a share of the run's whole duration.
"""

import argparse
import copy
import random
import re
import shutil
import tempfile
from datetime import datetime
from pathlib import Path
from statistics import median

from chainflow.api.context import Context
from chainflow.api.runs.progress import RunUpdate
from chainflow.api.runs.start import ExecutionOptions, StartOptions, build_run_request, start_run
from chainflow.deadlines.history import read_history
from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.status import parallel_limits
from chainflow.protocols.environment import utc_now
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import RunState
from chainflow.store.database import Store
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

EXAMPLES = Path(__file__).parent.parent / "chains"
SHARES = (0.25, 0.5, 0.75, 0.9)
FIRST_RUNS = 3


def lay_out(root: Path, sellers: int) -> Workspace:
    shutil.rmtree(root / "data", ignore_errors=True)
    shutil.rmtree(root / "chains", ignore_errors=True)
    (root / "chains").mkdir()
    (root / "chainflow.yaml").write_text("connections: {dwh: 'sqlite:///data/dwh.db'}\n")
    shutil.copy(EXAMPLES / "commissions.yaml", root / "chains")
    code, count = re.subn(
        r"(?m)^SELLERS = .*", f"SELLERS = {sellers}", (EXAMPLES / "commissions.py").read_text()
    )
    assert count == 1
    (root / "chains" / "commissions.py").write_text(code)
    return Workspace(Folder(root))


def replay(workspace: Workspace, month: str) -> tuple[float, float, dict[float, tuple[float, bool]]]:
    """The run's seconds, those of the usual run before it, and by share the error and whether the range held."""
    context = Context(workspace.folder)
    launch = build_run_request(context, "commissions", StartOptions(params={"month": month}))
    with Store.open(workspace.folder.store) as store, store.read() as tx:
        history = read_history(tx, launch.chain)
    states: list[tuple[datetime, dict[str, StepRecord]]] = []

    def note(update: RunUpdate) -> None:
        states.append((utc_now(), {step.name: copy.deepcopy(step) for _, step in update.all_steps()}))

    run = start_run(context, launch, ExecutionOptions(warn=print, listener=note)).run
    if not (run.state is RunState.SUCCEEDED and run.started_at and run.ended_at):
        raise SystemExit(f"run {run.id} is {run.state}: {run.reason}")
    took, results = run.ended_at - run.started_at, {}
    for share in SHARES:
        now = run.started_at + took * share
        steps = [steps for at, steps in states if at <= now][-1]
        prospect = RunPredictor(
            launch.chain, run, steps, history, parallel_limits(launch.chain, run, {}), now
        )
        if history.instances and (finish := prospect.predict().finish):
            results[share] = (
                (finish.likely - run.ended_at) / took,
                finish.earliest <= run.ended_at <= finish.latest,
            )
    before = [sum(sample.seconds for sample in past.steps.values()) for past in history.instances]
    return took.total_seconds(), median(before or [0]), results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--sellers", type=int, default=150_000, help="in the first month")
    parser.add_argument("--growth", type=float, default=0.4, help="by the year")
    options = parser.parse_args()
    chance, measured, naive = random.Random(1), [], []
    with tempfile.TemporaryDirectory() as root:
        for number in range(options.runs):
            sellers = round(
                options.sellers * (1 + options.growth) ** (number / 12) * chance.uniform(0.95, 1.05)
            )
            month = f"{2020 + number // 12}-{number % 12 + 1:02}-01"
            seconds, usual, results = replay(lay_out(Path(root), sellers), month)
            errors = "".join(f"{error:+8.0%}" for error, _ in results.values())
            print(f"{sellers:>9,} sellers {seconds:6.1f} s{errors}", flush=True)
            if number >= FIRST_RUNS:
                measured.append(results)
                naive.append(abs(usual / seconds - 1))
    for share in SHARES:
        error, held = median(abs(r[share][0]) for r in measured), sum(r[share][1] for r in measured)
        print(f"at {share:.0%} of the way: median error {error:.1%}; in range {held} of {len(measured)}")
    print(f"the median of the earlier runs, for comparison: median error {median(naive):.1%}")


if __name__ == "__main__":
    main()
