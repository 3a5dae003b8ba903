"""Solve formulas with z3. This is the only module that imports it."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import z3

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.smt import Term, all_of

_DIFFERENCE_LOGIC = 1
_MAX_TIMEOUT_MS = 2**31 - 1
_ASSIGNMENT = re.compile(r"\(define-fun (\w+) \(\) \w+\s+(true|\d+|\(- \d+)")


class Solver:
    """A solver answers any number of questions about a formula, which may grow between them."""

    def __init__(self, formula: Formula, time_left: TimeLeft) -> None:
        self._formula = formula
        self._time_left = time_left
        # A context of its own keeps answers the same from call to call, and threads apart.
        self._z3 = z3.SimpleSolver(ctx=z3.Context())
        self._z3.set("arith.solver", _DIFFERENCE_LOGIC, "relevancy", 0, "ctrl_c", False)

    def find(self, *wanted: Term, effort: int = 0) -> Solution | None:
        """Return a solution in which all the terms hold, or None if there provably is none.

        `effort` limits the work in z3's own units, which unlike seconds are the same on every machine.
        """
        is_found = self.is_possible(*wanted, effort=effort)
        return _parse_solution(self._z3.model().sexpr()) if is_found else None

    def is_possible(self, *wanted: Term, effort: int = 0) -> bool:
        """Return whether `find` would find a solution, without the cost of reading it."""
        if self._time_left() <= 0:
            raise OutOfBudget
        assumption = self._formula.assumption(all_of(wanted))
        return self._can_hold(assumption, effort) and (
            not self._formula.add_postponed() or self._can_hold(assumption, effort)
        )

    def _can_hold(self, assumption: Term, effort: int) -> bool:
        self._z3.from_string(self._formula.take_new_text())
        milliseconds = int(min(self._time_left() * 1000, _MAX_TIMEOUT_MS))
        if milliseconds <= 0:
            raise OutOfBudget
        self._z3.set("timeout", milliseconds, "rlimit", effort)
        answer = self._check(assumption)
        if answer == z3.unknown:
            raise OutOfBudget
        return bool(answer == z3.sat)

    def _check(self, assumption: Term) -> object:
        # Left to itself, z3 swallows Ctrl-C and reports a timeout. This thread stays free to catch it.
        with ThreadPoolExecutor(max_workers=1) as pool:
            try:
                return pool.submit(self._z3.check, z3.Bool(assumption, self._z3.ctx)).result()
            except BaseException:
                self._z3.ctx.interrupt()
                raise


def _parse_solution(text: str) -> Solution:
    values = _ASSIGNMENT.findall(text)
    return defaultdict(int, {name: 1 if v == "true" else int(v.replace("(- ", "-")) for name, v in values})
