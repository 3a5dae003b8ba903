"""Format the text that both the terminal and the web pages show."""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo

from chainflow.protocols.approvals import HASHING_NOTE
from chainflow.protocols.formats import write_duration, zoned_time
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.protocols.text import displayable

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_codes(text: str) -> str:
    """Remove whatever in a step's or a file's text could move the cursor or retitle the terminal."""
    if text.isprintable():
        return text
    return displayable(_CONTROL.sub(" ", _ESCAPE_SEQUENCE.sub("", text)))


def one_line(text: str | None, limit: int = 200) -> str:
    """Return the text as one safe line of at most `limit` characters."""
    line = " ".join(strip_control_codes(text).split()) if text else ""
    return line if len(line) <= limit else line[: limit - 3] + "..."


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def time_writer(zone: tzinfo | None) -> Callable[[datetime | None], str]:
    """Return what writes the times of one block of text: all in this zone, or else the machine's, and naming it."""
    return lambda moment: zoned_time(moment.astimezone(zone)) if moment else ""


def elapsed(start: datetime | None, end: datetime | None) -> str:
    """Write the time between two moments, or nothing if the clock was set back between them."""
    return write_duration(end - start) if start and end and start <= end else ""


def step_note(step: StepRecord, now: datetime | None, *, with_counters: bool = True) -> str:
    """Describe what a step is doing or has done, for the note beside its state. With no `now`, it is doing nothing."""
    if step.state is StepState.NOT_STARTED:
        return ", ".join(
            flag.replace("_", " ") for flag in ("skip", "pause", "pause_before") if getattr(step, flag)
        )
    if not (step.kept_from or step.attempts > 1 or step.note or step.counters or step.error):
        return _activity(step, now)
    notes = [f"kept from run {step.kept_from}"] if step.kept_from else []
    notes += [f"attempt {step.attempts}"] if step.attempts > 1 else []
    notes += [_activity(step, now), one_line(step.note), _counters(step) if with_counters else ""]
    notes += [one_line(step.error)] if step.state is not StepState.RUNNING else []
    return "; ".join(filter(None, notes))


def _activity(step: StepRecord, now: datetime | None) -> str:
    if now is None:
        return "its run has lost its process"
    left = elapsed(now, max(now, step.due_at)) if step.due_at else None
    match step.state:
        case _ if step.stopping:
            return "stopping"
        case StepState.PAUSED:
            return "its result is held back" if step.pending_result else "it has not begun"
        case _ if step.note == HASHING_NOTE:
            return ""
        case StepState.SCHEDULED:
            return f"starts in {left}" if left else "waiting for a slot"
        case StepState.RETRY_SCHEDULED:
            return f"retries in {left}" if left else "waiting for a slot"
        case StepState.RUNNING:
            return f"times out in {left}" if left else _progress(step)
    return ""


def _progress(step: StepRecord) -> str:
    if not step.progress:
        return ""
    done, total, rate = step.progress.done, step.progress.total, step.progress.rate
    facts = [f"{min(1, done / total):.0%}" if total else f"{done:,.0f} done"]
    if rate:
        # Progress may count bytes or parts, but people think in items.
        read = (step.counters or {}).get("read", 0)
        items = read if abs(read) < 2**63 else 0
        facts.append(
            f"{rate * (items / done if items and done else 1):,.{0 if items or rate >= 10 else 1}f}/s"
        )
    if rate and total and 0 < (seconds := (total - done) / rate) < 1e9:
        facts.append(f"about {write_duration(timedelta(seconds=math.ceil(seconds)))} left")
    return ", ".join(facts)


def _counters(step: StepRecord) -> str:
    return one_line(", ".join(f"{name} {count:,}" for name, count in (step.counters or {}).items() if count))
