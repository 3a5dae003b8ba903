"""Find the latest time at which each step can complete and a run can end: the longest path through the rules.

A condition comes true when one of its steps completes, so no later than the last of them can with a result that
helps it. Branches that exclude each other thus do not add up. That a STOP or an END may cut a run short is ignored.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from operator import and_, or_
from typing import NamedTuple

from chainflow.analysis.duration.limits import Millis, millis
from chainflow.analysis.model import ChainModel, StepModel
from chainflow.analysis.monotonicity import holds_until_completion, reads_progress
from chainflow.protocols.states import TIMED_OUT, StepStatus
from chainflow.rules.syntax import (
    STATE_WORDS,
    And,
    CodeCompare,
    CodeIn,
    Condition,
    Constant,
    End,
    ExitStatusIn,
    Not,
    Or,
    OutsideFact,
    Rule,
    Start,
    StateIn,
    StepTest,
    Stop,
)

# A step with its result, or a fact with its truth.
Premise = tuple[str, StepStatus] | tuple[OutsideFact, bool]


class Latest(NamedTuple):
    """This is the latest time at which something can first happen."""

    at: Millis = 0
    # The steps that have completed whenever it happens, with a bit for each.
    after: int = 0
    # What makes it happen that late.
    premises: tuple[Premise, ...] = ()


class LatestStepTimes:
    """This holds the latest times of the runs in which only the `allowed` steps start.

    `length` gives the longest that a step takes to end with a result, once its delay is over, and `stop_times`
    how long it can take to stop.
    """

    def __init__(
        self,
        model: ChainModel,
        length: Callable[[str, StepStatus], Millis],
        allowed: Collection[str],
        stop_times: Mapping[str, Millis],
    ) -> None:
        self._model, self._length, self._stop_times = model, length, stop_times
        self.bits = {step: 1 << index for index, step in enumerate(model.rule_set.steps)}
        # For each step that can start: when its delay is over.
        self.begins: dict[str, Latest] = {}
        # These wait on a cycle of rules, or on a rule that any evaluation can find true. They may run one by one.
        self.unordered: set[str] = set()
        visited = self._follow_rules(allowed)
        # When the last step has completed.
        self._horizon = _latest_of(self.completion(step) for step in self.begins) or Latest()
        self.unordered = {step for step in self.bits if step in allowed and step not in visited}
        if self.unordered:
            self._place_unordered()

    def completion(self, step: str, results: list[StepStatus] | None = None) -> Latest | None:
        """Return when the step completes at the latest with one of these results, or with any."""
        if (begin := self.begins.get(step)) is None:
            return None
        possible = self._results(step) if results is None else results
        if (slowest := max(possible, key=lambda result: self._length(step, result), default=None)) is None:
            return None
        at = self._horizon.at if step in self.unordered else begin.at + self._length(step, slowest)
        return Latest(at, begin.after | self.bits[step], ((step, slowest),))

    @cached_property
    def ends(self) -> dict[bool, Latest | None]:
        """Return when a run that succeeds (True), or one that fails, is over at the latest, if there is any."""
        return {succeeds: self._end(succeeds) for succeeds in (True, False)}

    def _end(self, succeeds: bool) -> Latest | None:
        by_stop_time: defaultdict[Millis, int] = defaultdict(int)
        for step in self.begins:
            by_stop_time[self._stop_times[step]] |= self.bits[step]

        def is_over(ended: Latest) -> Latest:
            stop = max((time for time, steps in by_stop_time.items() if steps & ~ended.after), default=0)
            return ended._replace(at=min(ended.at + stop, self._horizon.at))

        ends = [is_over(ended) for ended in self._ends_by_rule(succeeds) if ended]
        ends += [self._horizon for end in self._model.otherwise if _can_give(end, succeeds)]
        latest = _latest_of(ends)
        # A run may also poll while nothing is active.
        rules = self._model.polled_rules if self._model.rule_set.polls else ()
        if any(not isinstance(rule.action, Stop) for rule in rules):
            return (latest or Latest())._replace(at=math.inf)
        return latest

    def all_premises(self, latest: Latest) -> list[Premise]:
        """Return the premises of this time, and then those of the starts that they rest on."""
        found, seen = list(latest.premises), set()
        for subject, _ in found:
            # The steps of one rule share their premises, which may be thousands.
            if isinstance(subject, str) and id(premises := self.begins[subject].premises) not in seen:
                seen.add(id(premises))
                found += premises
        return found

    def _follow_rules(self, allowed: Collection[str]) -> set[str]:
        """Visit each step after all those that can make its rules true, and return the steps visited."""
        model, true_at = self._model, dict[Rule, Latest | None]()
        starts = {rule: rule.action for rule in model.conditions if isinstance(rule.action, Start)}
        readers: defaultdict[str, list[Rule]] = defaultdict(list)
        unvisited: Counter[Rule | str] = Counter(step for start in starts.values() for step in start.steps)
        for rule in starts:
            unvisited[rule] = (
                len(model.monotonicity[rule].made_true_by) + model.monotonicity[rule].is_volatile
            )
            for step in model.monotonicity[rule].made_true_by:
                readers[step].append(rule)
        nodes: list[Rule | str] = [*starts, *self.bits]
        queue = [each for each in nodes if not unvisited[each]]
        for each in queue:
            if isinstance(each, Rule):
                true_at[each] = self._first_true(model.conditions[each], True)
            elif each in allowed:
                begins = (
                    _delayed(true_at[rule], self._delay(rule, each)) for rule in model.start_rules[each]
                )
                if begin := _latest_of(begins):
                    self.begins[each] = begin
            for later in starts[each].steps if isinstance(each, Rule) else readers[each]:
                unvisited[later] -= 1
                if not unvisited[later]:
                    queue.append(later)
        return {each for each in queue if isinstance(each, str)}

    def _place_unordered(self) -> None:
        total = self._horizon.at
        for step in self.unordered:
            total += max(self._delay(rule, step) for rule in self._model.start_rules[step])
            total += max(self._length(step, result) for result in self._results(step))
        self._horizon = self._horizon._replace(at=total)
        self.begins |= {step: Latest(total) for step in self.bits if step in self.unordered}

    def _delay(self, rule: Rule, step: str) -> Millis:
        assert isinstance(rule.action, Start)
        return 0 if self._model.step(step).is_skipped else millis(rule.action.delay)

    def _ends_by_rule(self, succeeds: bool) -> Iterator[Latest | None]:
        for rule, end in self._model.end_rules.items():
            if not _can_give(end, succeeds):
                continue
            condition = self._model.conditions[rule]
            if end.code_of and succeeds:
                condition = And((StateIn(end.code_of, STATE_WORDS["SUCCEEDED"]), condition))
            ended = self._first_true(condition, True)
            is_volatile = self._model.monotonicity[rule].is_volatile
            yield ended._replace(at=self._horizon.at) if ended and is_volatile else ended

    def _first_true(self, condition: Condition, wanted: bool) -> Latest | None:
        """Return when the condition comes to have the wanted value at the latest, or None if it never does."""
        match condition:
            case Constant(value):
                return Latest() if value is wanted else None
            case OutsideFact():
                return Latest(premises=((condition, wanted),))
            case Not(operand):
                return self._first_true(operand, not wanted)
            case And(operands) | Or(operands):
                parts = [self._first_true(operand, wanted) for operand in operands]
                return _all_of(parts) if isinstance(condition, And) is wanted else _latest_of(parts)
        if reads_progress(condition) or holds_until_completion(condition, wanted):
            return Latest()
        results = self._results(condition.step, condition)
        return self.completion(condition.step, [r for r in results if condition.holds(r) is wanted])

    def _results(self, step: str, test: StepTest | None = None) -> list[StepStatus]:
        codes = (
            (test.code,) if isinstance(test, CodeCompare) else test.codes if isinstance(test, CodeIn) else ()
        )
        texts = test.texts if isinstance(test, ExitStatusIn) else ()
        return _kinds_of_result(self._model.step(step), bool(self._model.stop_rules[step]), codes, texts)


@lru_cache(maxsize=256)
def _kinds_of_result(
    step: StepModel, can_be_stopped: bool, codes: tuple[int, ...], texts: tuple[str, ...]
) -> list[StepStatus]:
    """Return one of each kind of result that a test of these codes or exit statuses can tell apart.

    Of those that are equally slow, a run is played with the first. A timeout is the surest to take its full time.
    """
    if step.is_skipped:
        return [step.success]
    reported = [*texts, "".join(texts) + "OTHER"] if texts else []
    failure_codes = step.failure_codes
    if failure_codes is None:
        failure_codes = (
            TIMED_OUT,
            1,
            *(code + offset for code in (*codes, TIMED_OUT) for offset in (0, 1, -1)),
        )
    possible = (code for code in failure_codes if code > 0 and code not in step.success_codes)
    return [
        *(StepStatus.failed(code, text) for code in possible for text in (None, *reported)),
        step.success,
        *map(StepStatus.succeeded, reported),
        *([StepStatus.stopped()] if can_be_stopped else []),
    ]


def _can_give(end: End, success: bool) -> bool:
    return bool(end.code_of) or (end.code == 0) is success


def _delayed(latest: Latest | None, delay: Millis) -> Latest | None:
    return latest and latest._replace(at=latest.at + delay)


def _latest_of(alternatives: Iterable[Latest | None]) -> Latest | None:
    if not (possible := [each for each in alternatives if each]):
        return None
    latest = max(possible, key=lambda each: each.at)
    return latest._replace(after=reduce(and_, (each.after for each in possible)))


def _all_of(parts: list[Latest | None]) -> Latest | None:
    if len(possible := [each for each in parts if each]) < len(parts):
        return None
    premises = tuple(premise for each in possible for premise in each.premises)
    return Latest(max(each.at for each in possible), reduce(or_, (each.after for each in possible)), premises)
