"""The command line, altered as its environment asks: python altered_cli.py ARGUMENTS

BUSY_SECONDS shortens the wait for SQLite's lock, and LOAD_SECONDS slows down the reading of each run.
PLANTED names a chain whose runs meet an error whenever their step `b` is saved as begun.
MISHAPS is a seed. With it, the answer to a commit is now and then lost, and a run meets an error that passes.
"""

import os
import random
import runpy
import time
from contextlib import contextmanager

from chainflow.engine.runtime import repository
from chainflow.engine.runtime.driver import Driver
from chainflow.store.backends import sqlite
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store

_load, _save, _write, _tick = repository.load, repository.save, Store.write, Driver.tick
_random = random.Random(os.environ.get("MISHAPS"))
_tripped_runs = set()


def _has_mishap():
    return "MISHAPS" in os.environ and _random.random() < 0.05


def _load_slowly(*arguments):
    time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))
    return _load(*arguments)


def _save_or_trip(tx, run):
    if run.chain.name == os.environ.get("PLANTED") and ("b", 1) in run.changes.begun:
        raise RuntimeError("a planted error")
    if run.root.id not in _tripped_runs and _has_mishap():
        _tripped_runs.add(run.root.id)
        raise RuntimeError("a passing error")
    return _save(tx, run)


@contextmanager
def _write_unreliably(store):
    with _write(store) as tx:
        yield tx
    if _has_mishap():
        raise StoreOutage("the answer to a commit was lost.")


def _tick_with_mishaps(*arguments):
    # Only from the first tick on, since a command that has not begun anything gives up.
    Store.write = _write_unreliably
    _tick(*arguments)


if __name__ == "__main__":
    sqlite.BUSY_SECONDS = float(os.environ.get("BUSY_SECONDS", sqlite.BUSY_SECONDS))
    repository.load, repository.save, Driver.tick = _load_slowly, _save_or_trip, _tick_with_mishaps
    runpy.run_module("chainflow", run_name="__main__")
