"""How long `chainflow validate` takes, against importing the libraries that such a command could need.

python -m benchmarks.validate [STEPS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, median_low

from tests.analysis import shapes

BASELINE = ["-c", "import networkx, z3, pydantic, yaml, lark, click"]
HANDLINGS = ["failures and stops", "failures", "a rule for each step", "a code for each step", "nothing"]
ROUNDS = 3


def measure(arguments: list[str]) -> tuple[float, float, str]:
    """CPU seconds, peak megabytes and output."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit, output


def report(file: Path, shape: shapes.Shape, size: int, handling: str) -> None:
    steps, rules = shapes.written(shape, size, handling)
    lines = ["steps:", *(f"  {step}: {{run: 'true'}}" for step in steps), "rules: |"]
    file.write_text("\n".join([*lines, *(f"  {rule}" for rule in rules)]))
    command = ["-m", "chainflow", "validate", str(file), "--workspace", str(file.parent), "--format", "json"]
    baselines, validations = [measure(BASELINE)[0]], []
    for _ in range(ROUNDS):
        validations.append(measure(command))
        baselines.append(measure(BASELINE)[0])
    baseline = median(baselines)
    seconds, megabytes, output = median_low(validations)
    (chain,) = json.loads(output)["chains"]
    codes = " ".join(finding["code"] for finding in chain["findings"])
    print(
        f"{size:>6} {shape.__name__:<18} {handling:<20} {seconds:5.2f} s {seconds / baseline:5.1f}x"
        f" {megabytes:4.0f} MB  {chain['verdict']} {codes}",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for size in map(int, sys.argv[1:] or (3, 1000, 10_000)):
            for shape in shapes.SHAPES if size > 4 * shapes.WIDTH else [shapes.line]:
                for handling in HANDLINGS:
                    report(Path(folder, "chain.yaml"), shape, size, handling)


if __name__ == "__main__":
    main()
