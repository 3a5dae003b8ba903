"""The command line, noting for how long each of its transactions holds the store's lock.

python -m benchmarks._timed_store FILE ARGUMENT...

Each line of FILE has the seconds of one transaction, by the clock and of CPU time.
"""

import runpy
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from sqlalchemy import Connection

from chainflow.store.database import Store

_write = Store.write


@contextmanager
def _timed_write(store: Store) -> Iterator[Connection]:
    with _write(store) as tx:
        clock, cpu = time.monotonic(), time.thread_time()
        yield tx
    print(time.monotonic() - clock, time.thread_time() - cpu, file=notes, flush=True)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "w") as notes, patch.object(Store, "write", _timed_write):
        runpy.run_module("chainflow", run_name="__main__")
