"""These are the results that the analysis of a chain reports."""

from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.states import Verdict


class Severity(StrEnum):
    """A severity says how much a finding matters."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


@dataclass(frozen=True)
class ChainFinding:
    """A finding is one problem in a chain.

    `line` is the rule to blame. If it is 0, `key` may give the path of the key to blame in the file.
    `run` shows the problem, `contrast` is a run that goes the other way, and `fix` holds rules to add.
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


class TimeBound(NamedTuple):
    """This proves the property `ends_within`: no run takes longer than `at_most`, as long as all of `assumes` holds."""

    ends_within: timedelta
    at_most: timedelta
    assumes: tuple[str, ...]


@dataclass(frozen=True)
class AnalysisResult:
    """An analysis gives a verdict on whether the chain can stall, and its findings."""

    verdict: Verdict
    findings: tuple[ChainFinding, ...]
    time_bound: TimeBound | None = None
