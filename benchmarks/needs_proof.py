"""How long `chainflow validate` takes on chains that need one another, against the same chains without needs.

python -m benchmarks.needs_proof [CHAINS [ESTATE ...]]
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.validate import measure

NEEDS_EACH = 3
SETTINGS = "timezone: Europe/Berlin\ncalendars: {bavaria: {holidays: DE-BY}, nyse: {holidays: NYSE}}"
SCHEDULES = [
    "{minute} {hour} * * *",
    "{minute} {hour} * * MON-FRI",
    "FREQ=DAILY;BYHOUR={hour};BYMINUTE={minute}",
    "FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=bavaria;BYHOUR={hour};BYMINUTE={minute}",
    "FREQ=DAILY;EXCLUDE=nyse;BYHOUR={hour};BYMINUTE={minute}",
]
DATES = [
    "same",
    "latest",
    "previous",
    "{{ day | add_days(-1) }}",
    {"from": "{{ day | add_days(-6) }}", "to": "{{ day }}"},
    "week",
    "month",
]

Keys = dict[str, Any]


def alike(number: int, random: Random) -> Keys:
    """One schedule for all, and needs for the same date."""
    return {"needs": earlier_chains(number, random), "jobs": {f"j{number}": {"schedule": "0 2 * * *"}}}


def varied(number: int, random: Random) -> Keys:
    """A time of day for each chain, five calendars, three zones, triggers, `serial`, and every kind of need."""
    needs = [
        {"chain": name, "date": random.choice(DATES), "if_unplanned": "skip"}
        for name in earlier_chains(number, random)
    ]
    job: Keys = {
        "schedule": random.choice(SCHEDULES).format(hour=random.randrange(24), minute=random.randrange(60)),
        "timezone": random.choice(["Europe/Berlin", "America/New_York", "Asia/Tokyo"]),
    }
    if random.random() < 0.3:
        job["params"] = {"day": "{{ planned.date() | add_days(-1) }}"}
    if needs and random.random() < 0.3:
        needs[-1] = {"chain": f"c{number}", "date": "previous"}
    keys = {"needs": needs, "jobs": {f"j{number}": job}, "serial": random.random() < 0.1}
    if needs[1:] and random.random() < 0.2:
        needs[0]["date"] = "same"
        keys["jobs"] = {f"j{number}": {"trigger": "needs"}}
    return keys


def deadlines(number: int, random: Random) -> Keys:
    """As `varied`, and each chain has a deadline, so that the start of every run must be worked out."""
    keys = varied(number, random)
    for need in keys["needs"]:
        if need["date"] in ("week", "month"):  # These reach ahead, and would be too late.
            need["date"] = "previous"
    return keys | {"deadline": {"within": "3d"}}


def mistaken(number: int, random: Random) -> Keys:
    """As `deadlines`, with a mistake in one chain of ten, whose fixes must be checked."""
    keys = deadlines(number, random)
    if keys["needs"] and number % 20 == 0:
        keys["needs"][0] = {"chain": keys["needs"][0]["chain"]}
    if number % 20 == 10:
        keys["deadline"] = {"at": f"{random.randrange(24)}:30"}
    return keys


ESTATES = {estate.__name__: estate for estate in (alike, varied, deadlines, mistaken)}


def earlier_chains(number: int, random: Random) -> list[str]:
    return [f"c{each}" for each in random.sample(range(number), min(number, NEEDS_EACH))]


def write(root: Path, estate: Callable[[int, Random], Keys], size: int, *, with_needs: bool) -> None:
    (root / "chains").mkdir(parents=True)
    (root / "chainflow.yaml").write_text(SETTINGS)
    random = Random(1)
    for number in range(size):
        keys = estate(number, random)
        if not with_needs:
            del keys["needs"]
            if "trigger" in (job := keys["jobs"][f"j{number}"]):
                job["trigger"] = {"event": "go"}
        keys["params"] = {"day": {"type": "date", "default": "{{ planned.date() }}"}}
        keys["steps"] = {"work": {"run": "true"}}
        keys["rules"] = ["TRUE -> START work", "work COMPLETED -> END work.ERROR_CODE"]
        (root / "chains" / f"c{number}.yaml").write_text(json.dumps(keys, indent=1))


def report(folder: Path, name: str, size: int) -> None:
    roots = [folder / f"{name} without", folder / f"{name} with"]
    for root, with_needs in zip(roots, (False, True), strict=True):
        write(root, ESTATES[name], size, with_needs=with_needs)
    command = ["-m", "chainflow", "validate", "--format", "json", "--workspace"]
    before, (seconds, megabytes, output), after = (
        measure([*command, str(roots[side])]) for side in (0, 1, 0)
    )
    without = (before[0] + after[0]) / 2
    codes = Counter(each["code"] for chain in json.loads(output)["chains"] for each in chain["findings"])
    print(
        f"{name:<10} {seconds:5.1f} s, against {without:4.1f} s: {seconds / without:4.2f}x"
        f" {megabytes:4.0f} MB  {dict(codes) or 'no finding'}",
        flush=True,
    )


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or ESTATES:
            report(Path(folder), name, size)


if __name__ == "__main__":
    main()
