"""What a saved change to a run leaves for the process that made it to do."""

from dataclasses import dataclass, field

from chainflow.protocols.records import RunRecord


@dataclass
class RunEffects:
    """Holds what follows from a run's events. It is in the store too, so a scheduler's poll finds what is left."""

    outbox_changed: bool = False
    # The runs that have waited for their needs or their turn, and now want a driver.
    released: list[RunRecord] = field(default_factory=list)
    # The jobs with `trigger: needs` that may now have a date to fire for.
    due_jobs: list[str] = field(default_factory=list)
