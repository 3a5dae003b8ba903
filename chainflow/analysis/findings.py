"""What the analysis of a chain reports."""

from dataclasses import dataclass, field
from enum import StrEnum

from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.states import Verdict


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


@dataclass(frozen=True)
class ChainFinding:
    """`line` is 0 if no rule is to blame. Then `key` may give the path of a key in the file that is.

    `run` is a run that shows it, `contrast` one that goes the other way, and `fix` the rules to add.
    """

    code: str
    severity: Severity
    line: int
    message: str
    run: Replay | None = field(default=None, compare=False)
    fix: tuple[str, ...] = ()
    contrast: Replay | None = field(default=None, compare=False)
    key: tuple[str | int, ...] = ()

    @property
    def trace(self) -> tuple[Completion, ...]:
        return self.run.trace if self.run else ()


@dataclass(frozen=True)
class AnalysisResult:
    verdict: Verdict
    findings: tuple[ChainFinding, ...]
