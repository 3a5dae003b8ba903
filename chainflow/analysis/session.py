"""Share solvers and a time budget among all the questions about one chain."""

from dataclasses import dataclass
from functools import cached_property

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.encoding.query import SolverQuery
from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.model import ChainModel
from chainflow.analysis.stalls.unhandled import UnhandledResult, unhandled_results


@dataclass
class _Budget:
    """Solvers read the time through this and not the session, so that no cycle keeps their memory alive."""

    time_left: TimeLeft

    def __call__(self) -> float:
        return self.time_left()


class AnalysisSession:
    """A session holds a chain's model, and builds each of its encodings when it is first needed."""

    def __init__(self, model: ChainModel, time_left: TimeLeft) -> None:
        self.model = model
        self.time_left = _Budget(time_left)
        # Whether to search through the orders of all completions, which is what takes long in a large chain.
        self.allows_timed = True

    def set_budget(self, time_left: TimeLeft) -> None:
        self.time_left.time_left = time_left

    @cached_property
    def unhandled(self) -> list[UnhandledResult]:
        return unhandled_results(self.model)

    @cached_property
    def coarse(self) -> SolverQuery:
        """Return the cheap query. It times only the steps that rules compare, and cannot tell where a run ends."""
        return self.new_query(EncodingOptions())

    @cached_property
    def timed(self) -> SolverQuery:
        """Return the exact query, in which every completion has its moment."""
        return self.new_query(EncodingOptions(is_timed=True))

    def new_query(self, options: EncodingOptions) -> SolverQuery:
        if options.is_timed and not self.allows_timed:
            raise OutOfBudget("the chain is too large to try its steps in every order")
        return SolverQuery(self.model, self.time_left, options)
