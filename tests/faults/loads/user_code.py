"""The Python that the chains of a random load call. It is copied into the workspace."""

import json
import os
import pickle
import time
from pathlib import Path


def hold(row, context):
    """Passes each row on as it is, but waits at those that the file `hold` lists until that changes."""
    order = Path("hold").read_text()
    if int(row["n"]) in json.loads(order)["rows"]:
        Path(f"held-{json.loads(order)['number']}-{os.getpid()}").touch()
        while Path("hold").read_text() == order and not context.stop_requested:
            time.sleep(0.02)
    with open("passed", "a") as file:
        file.write(f"{row['n']}\n")
    return row


def names():
    return {"stem": "product"}


def report(context):
    Path("report.json").write_text(json.dumps(context.output_of("load")))


def _all_rows():
    return pickle.loads(Path("rows.pickle").read_bytes())


def rows(context):
    part = context.partition
    for row in _all_rows():
        if part in (None, row["region"]) or (
            isinstance(part, dict) and part["low"] <= row["n"] < part["high"]
        ):
            yield row


class Rows:
    def __init__(self, context):
        self._rows, self._next = list(rows(context)), 0

    def read(self):
        self._next += 1
        return self._rows[self._next - 1] if self._next <= len(self._rows) else None

    def position(self):
        return self._next

    def seek(self, position):
        self._next = position


def _ranges(parts):
    count = len(_all_rows())
    return [{"low": count * part // parts, "high": count * (part + 1) // parts} for part in range(parts)]


def _regions(first):
    """The parts have the same names whichever region comes first, so a name does not tell what a part loads."""
    regions = sorted({row["region"] for row in _all_rows()})
    return {f"part{place}": region for place, region in enumerate(regions[first:] + regions[:first])}


def ranges_2():
    return _ranges(2)


def ranges_3():
    return _ranges(3)


def ranges_4():
    return _ranges(4)


def regions_2():
    return _regions(2)


def regions_3():
    return _regions(3)


def regions_4():
    return _regions(4)
