"""What has happened to a run since it was last saved."""

from dataclasses import dataclass, field

from chainflow.protocols.records import AttemptRecord, LogEntry, StepRecord


@dataclass
class Changes:
    """What the next commit must hold."""

    run: bool = False
    parts: list[StepRecord] = field(default_factory=list)
    steps: dict[str, StepRecord] = field(default_factory=dict)
    begun: dict[tuple[str, int], AttemptRecord] = field(default_factory=dict)
    ended: list[AttemptRecord] = field(default_factory=list)
    log: list[LogEntry] = field(default_factory=list)
