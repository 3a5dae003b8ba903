"""Estimate how long a running step still needs, from its progress and from how long it has run."""

import math
from collections.abc import Sequence

from chainflow.deadlines.estimates import MIN_SECONDS, Estimate, t_quantile
from chainflow.deadlines.history import volume_of
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED

# The share of a step after which its live rate counts as much as its history.
_EQUAL_WEIGHT_SHARE = 0.15
# Below this share, a rate reflects start-up time more than the work.
_MIN_SHARE = 0.01
# The margin of a pace over a whole step. That over a stretch of it, seen or still to come, is wider.
_MIN_PACE_MARGIN, _MAX_PACE_MARGIN, _MAX_STRETCH_MARGIN = 0.12, 0.35, 1.5
# However long a step took to start up, it is taken to work for this share of its usual time.
_MIN_WORKING_SHARE = 0.5
# After its last item, a step may need this share of its time to commit, to close and to end.
_CLOSING_SHARE = 0.05


def share_done(step: StepRecord) -> float:
    progress = step.progress
    return max(0, min(1, progress.done / progress.total)) if progress and progress.total else 0


def total_volume(step: StepRecord, parts: Sequence[StepRecord] = ()) -> float | None:
    """Return the volume that the step has or is heading for, or None if it has not shown that yet."""
    volume = volume_of(step.counters)
    if step.state in COMPLETED or not volume:
        return volume
    if step.counters and "volume" in step.counters:
        # The parts that have not begun are taken to be like the others.
        told = sum(part.state in COMPLETED or "volume" in (part.counters or ()) for part in parts)
        return volume * len(parts) / told if told else volume
    return volume / share if (share := share_done(step)) >= _MIN_SHARE else None


def remaining_by_pace(
    step: StepRecord, parts: Sequence[StepRecord], whole: Estimate | None
) -> Estimate | None:
    """Estimate the time that was left at the last report. The further the step has come, the less history counts."""
    pace = _pace(step, parts)
    if not (pace and step.progress and step.progress.total):
        return None
    seen = min(1, (step.progress.done - step.progress.first_done) / step.progress.total)
    if seen < _MIN_SHARE:
        return None
    rest = 1 - share_done(step)
    # A step whose runs vary widely also keeps no even pace.
    usual = min(max(math.log(whole.likely / whole.low) if whole else 0, _MIN_PACE_MARGIN), _MAX_PACE_MARGIN)
    margin = min(usual * math.sqrt(1 / seen + 1 / max(rest, _MIN_SHARE)), _MAX_STRETCH_MARGIN)
    low, likely, high = live = Estimate.around(rest / pace, margin, margin)
    if whole:
        whole = whole.times(max(1 - _start_up(step, parts) / whole.likely, _MIN_WORKING_SHARE))
        weight = seen**2 / (seen**2 + _EQUAL_WEIGHT_SHARE**2)
        low, likely, high = (a**weight * (rest * b) ** (1 - weight) for a, b in zip(live, whole, strict=True))
    if parts:
        # Parts that compete for something speed up as others end, so a straggler may yet catch up.
        low = min(low * min(1, pace / (_pace(step) or pace)), rest * whole.low if whole else low)
    return Estimate(min(low, live.likely), likely, max(high, live.likely) + _CLOSING_SHARE * seen / pace)


def remaining_after(expected: Estimate, elapsed: float) -> Estimate:
    """Return the time that is left of work which has not ended after `elapsed` seconds.

    Durations are taken to follow Student's t with 2 degrees. Its tail is so long that the longer a step is overdue,
    the longer it is expected to go on.
    """
    low, likely, high = expected
    below, above = (max(margin / t_quantile(2), MIN_SECONDS) for margin in (likely - low, high - likely))

    def left(longer_share: float, scale_above: float) -> float:
        beyond = longer_share * _share_beyond(
            (elapsed - likely) / (scale_above if elapsed > likely else below)
        )
        t = (1 - 2 * beyond) / math.sqrt(2 * beyond * (1 - beyond))
        return max(0, likely + t * (scale_above if t > 0 else below) - elapsed)

    if elapsed < low:  # It says next to nothing that the work has lasted this long.
        return Estimate(low - elapsed, likely - elapsed, max(left(0.05, above), high - elapsed))
    # Rare outliers stretch the high end, but say nothing of how an ordinary run ends.
    ordinary = min(below, above)
    middle = max(left(0.5, ordinary), (elapsed - likely) / 2)
    # Where the range reaches down to nothing, so does what is left.
    least = left(0.95, ordinary) * (low / likely if likely else 0)
    return Estimate(least, middle, max(left(0.05, above), middle))


def _share_beyond(t: float) -> float:
    root = math.sqrt(2 + t * t)
    return 1 / (root * (root + t)) if t > 0 else (root - t) / (2 * root)


def _pace(step: StepRecord, parts: Sequence[StepRecord] = ()) -> float:
    """Return the share of the step that gets done in a second, or 0 if that is unknown."""
    progress = step.progress
    overall = progress.rate / progress.total if progress and progress.rate and progress.total else 0
    if not (unfinished := [part for part in parts if part.state not in COMPLETED]):
        return max(0, overall)
    # The parts' own paces leave out their starting up, and show a straggler. But one that has only just got its turn
    # says nothing yet.
    together = sum(map(_pace, unfinished)) / len(parts)
    is_settled = all(_pace(part) and _measured_for(part) >= _measured_for(step) / 2 for part in unfinished)
    return together if is_settled else max(together, overall)


def _start_up(step: StepRecord, parts: Sequence[StepRecord]) -> float:
    """Return the seconds before the first progress of a first attempt, which the rest of the work will not repeat."""
    firsts = [each.progress.first_at for each in parts or [step] if each.progress]
    return (
        max(0, min(firsts) - step.started_at.timestamp())
        if firsts and step.started_at and step.attempts == 1
        else 0
    )


def _measured_for(step: StepRecord) -> float:
    return step.progress.at - step.progress.first_at if step.progress else 0
