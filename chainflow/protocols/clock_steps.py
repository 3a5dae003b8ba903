"""Notice that the wall clock was set forward or back."""

import time
from datetime import timedelta

# Unlike CLOCK_MONOTONIC on Linux, it goes on while the machine is suspended, as the wall clock does.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
# A time server's gradual corrections stay far below this between two ticks.
_LEAST_STEP_SECONDS = 1


class ClockStepDetector:
    """Notices that the wall clock was set, by holding it against a clock that cannot be."""

    def __init__(self) -> None:
        self._offset = _wall_clock_offset()

    def take_step(self) -> timedelta:
        """Return by how much the clock was set forward since the last call. It is negative if it was set back."""
        before, self._offset = self._offset, _wall_clock_offset()
        step = self._offset - before
        return timedelta(seconds=step if abs(step) >= _LEAST_STEP_SECONDS else 0)


def _wall_clock_offset() -> float:
    while True:
        steady, wall = time.clock_gettime(_STEADY_CLOCK), time.time()
        # The process may have been stopped between the two readings.
        if time.clock_gettime(_STEADY_CLOCK) - steady < _LEAST_STEP_SECONDS / 10:
            return wall - steady
