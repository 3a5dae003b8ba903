"""Search, filter and page the steps of a run, with their parts and the steps of nested runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple, Self

from chainflow.api.lists.query import ListQuery, Paging, Search
from chainflow.api.numbered_pages import PagePosition
from chainflow.api.runs.failures import walk_steps
from chainflow.api.runs.report import RunReport, all_counters
from chainflow.api.serialize import Key, copy_as
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState

STEP_STATES = (*StepState, "DEAD")


@dataclass(frozen=True)
class StepFilter:
    """Says which steps are wanted. The search looks at a step's path, like `outer[north].inner`."""

    search: Search
    states: frozenset[str]

    @classmethod
    def read(cls, query: ListQuery) -> Self:
        return cls(query.search(), query.states(STEP_STATES, "step"))

    def matches(self, path: str, state: str) -> bool:
        return self.search.matches(path) and (not self.states or state in self.states)


class StepRow(NamedTuple):
    """Describes a step in a list. `run` is the run that it is a step of, which may be a nested one."""

    path: str
    run_id: Annotated[int, Key("run")]
    name: Annotated[str, Key("step")]
    state: str
    error_code: int | None
    exit_status: str | None
    error: str | None
    counters: dict[str, int]
    started_at: Annotated[datetime | None, Key("started")]
    ended_at: Annotated[datetime | None, Key("ended")]


class StepPage(NamedTuple):
    """Holds one page of steps, each with its path and its run, in the order of the chain."""

    steps: list[tuple[str, StepRecord, RunReport]]
    position: PagePosition

    @property
    def rows(self) -> list[StepRow]:
        return [
            copy_as(StepRow, step, path=path, state=owner.state_of(step), counters=all_counters(step))
            for path, step, owner in self.steps
        ]


def search_steps(report: RunReport, wanted: StepFilter, paging: Paging) -> StepPage:
    found = [
        (path, step, owner)
        for path, step, owner in walk_steps(report)
        if wanted.matches(path, owner.state_of(step))
    ]
    return StepPage(*paging.take(found))
