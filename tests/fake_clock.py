"""A wall clock that a test can step while real processes read it, through libfaketime.

    scheduler = project.spawn("scheduler", env=fake_clock.environment())
    fake_clock.set(timedelta(days=365))

The monotonic clock and the times of files stay true, and so does every clock of the test's own process.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from datetime import timedelta

import pytest

from tests.servers import unavailable

# libfaketime 0.9.10 makes Python's sleep fail with EINVAL while it leaves the monotonic clock alone.
_SITECUSTOMIZE = (
    "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds) and None\n"
)


class FakeClock:
    def __init__(self, folder, library, shared_memory):
        self._folder, self._library, self._shared_memory = folder, library, shared_memory
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self.set(timedelta())

    def set(self, offset):
        """Puts the clock this far ahead of the true one, at once and for every process that reads it."""
        (self._folder / "next").write_text(f"{offset.total_seconds():+f}\n")
        (self._folder / "next").replace(self._folder / "offset")

    def environment(self):
        """The whole environment of a process that is to read this clock, as its children then do."""
        return os.environ | {
            "LD_PRELOAD": self._library,
            "FAKETIME_TIMESTAMP_FILE": str(self._folder / "offset"),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # With this workaround, a thread that waits for Python's global lock spins.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "FAKETIME_SHARED": self._shared_memory,
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")])),
        }


@contextmanager
def running_clock(folder):
    if not shutil.which("faketime"):
        unavailable("libfaketime is not installed: there is no faketime")
    # The wrapper owns the library's shared memory. Else each process makes its own, and leaves it behind if killed.
    hold = ["faketime", "-m", "-f", "+0", "sh", "-c", "printenv LD_PRELOAD FAKETIME_SHARED; cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as wrapper:
        library, shared_memory = (wrapper.stdout.readline().strip() for _ in range(2))
        yield FakeClock(folder, library, shared_memory)


@pytest.fixture
def fake_clock(tmp_path_factory):
    with running_clock(tmp_path_factory.mktemp("clock")) as clock:
        yield clock
