"""Follow scripts as far as their text allows, and list the calls that they make to the Scheduler."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from chainflow.oracle.plsql import syntax
from chainflow.oracle.plsql.evaluation import as_text, evaluate, unknown_in
from chainflow.oracle.plsql.scopes import VariableScope, VariableSlot
from chainflow.oracle.plsql.source import SourceSpan, Text, Unknown
from chainflow.oracle.plsql.syntax import SCHEDULER, Block, Body, Invocation, Routine, Statement, Unit, Value

# The most statements that are executed in loops and procedures. Beyond it they are no longer followed.
MAX_EFFORT = 100_000
MAX_CALL_DEPTH = 80
_MAX_WHILE_ITERATIONS = 10_000
_ALTERS_SESSION = re.compile(r"\s*ALTER\s+SESSION\b", re.IGNORECASE)
_TIME_ZONE = re.compile(r"\bTIME_ZONE\s*=\s*(?:'([^']*)'|([^\s;]+))", re.IGNORECASE)
_CHANGES_A_CHAIN = re.compile(
    r"DBMS_SCHEDULER\s*\.\s*(?:DEFINE_CHAIN|DROP_CHAIN_|ALTER_CHAIN)", re.IGNORECASE
)


@dataclass(frozen=True)
class SchedulerCall:
    """A call of a DBMS_SCHEDULER procedure, with its evaluated arguments."""

    invocation: Invocation
    values: tuple[Value, ...]
    # The unknown conditions on which it depends whether, or how often, the call is made.
    guards: tuple[Unknown, ...]
    # Which of the scripts' top-level statements made it.
    unit: int
    in_handler: bool
    # The zone that ALTER SESSION has set, if any.
    session_zone: Text | None = None


def calls_made(units: Sequence[Unit]) -> list[SchedulerCall | Unknown]:
    """Return the scripts' calls in order. An Unknown stands for calls that could not be followed at all.

    A stored procedure that the scripts never call is taken to be called once, where it is defined.
    """
    return _Interpreter(units).run()


class _Returned(Exception):
    """Raised to leave a routine at a RETURN."""


def _routines(unit: Unit) -> list[Routine]:
    if isinstance(unit, syntax.Package):
        return [each for each in unit.block.declarations if isinstance(each, Routine)]
    return [unit] if isinstance(unit, Routine) else []


def _routines_reaching_scheduler(routines: Iterable[Routine]) -> set[str]:
    callers = defaultdict(set)
    for routine in routines:
        for callee in routine.body.callees:
            callers[callee].add(routine.name)
    found, waiting = {SCHEDULER}, [SCHEDULER]
    while waiting:
        new = callers[waiting.pop()] - found
        found |= new
        waiting += new
    return found


def _loop_values(loop: syntax.LoopStatement, scope: VariableScope) -> tuple[int, Iterable[Value]] | None:
    """Return how many values a FOR loop goes through, and those values, if they are known."""
    if loop.bounds:
        low, high = (evaluate(bound, scope.value_of) for bound in loop.bounds)
        if isinstance(low, Fraction) and isinstance(high, Fraction):
            numbers = range(round(low), round(high) + 1)[:: -1 if loop.reverse else 1]
            return round(high - low), map(Fraction, numbers)
    elif loop.source and isinstance(source := evaluate(loop.source, scope.value_of), syntax.Collection):
        return len(source.elements), source.values
    return None


def _collections_indexed(
    arguments: Iterable[syntax.Expression], scope: VariableScope
) -> Iterator[tuple[str, ...]]:
    """Yield the name of the collection for each argument like `list(i)`."""
    for each in arguments:
        if isinstance(each, syntax.Operation):
            name = syntax.Reference(each.span, tuple(each.name.split(".")))
            if isinstance(scope.value_of(name), syntax.Collection):
                yield name.parts


class _Interpreter:
    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        self._schema = VariableScope()
        routines = (routine for unit in units for routine in _routines(unit))
        self._relevant = _routines_reaching_scheduler(routines)
        self._calls: list[SchedulerCall | Unknown] = []
        self._unit = 0
        self._session_zone: Text | None = None
        self._effort = 0
        self._depth = 0
        self._is_relevant = self._in_handler = self._repeating = False
        self._guards: tuple[Unknown, ...] = ()
        # The guards with which the present routine was entered, and its jumps that may have been taken.
        self._entered_with: tuple[Unknown, ...] = ()
        self._possible_jumps: tuple[Unknown, ...] = ()

    def run(self) -> list[SchedulerCall | Unknown]:
        # Stored code may come after its use, when the files are named in another order.
        for unit in self._units:
            self._declare(unit)
        called = set(self._called())
        for self._unit, unit in enumerate(self._units):  # noqa: B020
            scope = self._declare(unit)
            if not isinstance(unit, Routine | syntax.Variable):
                main = replace(unit.block, declarations=()) if isinstance(unit, syntax.Package) else unit
                self._is_relevant = not self._relevant.isdisjoint(Body((main,)).callees)
                # Other code matters only for what it may do to the variables of packages.
                if self._is_relevant or self._schema.packages:
                    self._enter(main, scope)
            for routine in _routines(unit):
                if routine.name in self._relevant and routine not in called:
                    self._is_relevant = True
                    self._enter_with_unknown_arguments(routine, scope)
        return self._calls

    def _called(self) -> Iterator[Routine]:
        for unit in self._units:
            if isinstance(unit, syntax.Variable):
                continue
            scope = self._schema.packages[unit.name] if isinstance(unit, syntax.Package) else self._schema
            for each in syntax.walk([unit.block if isinstance(unit, Routine | syntax.Package) else unit]):
                if isinstance(each, Invocation):
                    yield from (routine for routine, _ in scope.routines_named(each.parts))

    def _declare(self, unit: Unit) -> VariableScope:
        if isinstance(unit, syntax.Package):
            package = self._schema.packages.setdefault(unit.name, VariableScope(self._schema))
            package.declare(unit.block.declarations)
            return package
        self._schema.declare([unit] if isinstance(unit, syntax.Variable) else _routines(unit))
        return self._schema

    def _enter_with_unknown_arguments(self, routine: Routine, scope: VariableScope) -> None:
        inner = VariableScope(scope)
        inner.slots = {each.name: VariableSlot(Text.unknown_at(each.span)) for each in routine.parameters}
        self._enter(routine.block, inner)

    def _enter(self, statement: Statement, scope: VariableScope) -> None:
        outer = self._entered_with, self._possible_jumps
        self._entered_with = self._guards
        with suppress(_Returned):
            self._execute(Body((statement,)), scope)
        self._entered_with, self._possible_jumps = outer

    def _execute(self, body: Body, scope: VariableScope) -> None:
        self._depth += 1
        try:
            for statement in body.statements:
                self._effort += self._repeating
                self._statement(statement, scope)
        finally:
            self._depth -= 1

    def _statement(self, statement: Statement, scope: VariableScope) -> None:
        match statement:
            case Invocation(arguments=arguments) if statement.is_to_scheduler:
                values = tuple(evaluate(argument.value, scope.value_of) for argument in arguments)
                guards = self._guards + self._possible_jumps
                self._calls.append(
                    SchedulerCall(statement, values, guards, self._unit, self._in_handler, self._session_zone)
                )
            case Invocation():
                self._invoke(statement, scope)
            case syntax.Assignment(target, expression):
                value = evaluate(expression, scope.value_of)
                self._effort += len(value.pieces) // 100 if isinstance(value, Text) else 0
                self._effort += len(value.elements) // 100 if isinstance(value, syntax.Collection) else 0
                scope.assign(target, value)
            case syntax.DynamicSql(span, code):
                text = as_text(evaluate(code, scope.value_of), span)
                if _ALTERS_SESSION.match(text.value):
                    self._alter_session(text)
                elif _CHANGES_A_CHAIN.search(text.value):
                    self._calls.append(Unknown(span, "this runs code that is put together as text"))
            case syntax.Jump(span, word) if word in ("RETURN", "GOTO") and not self._in_handler:
                if word == "RETURN" and self._guards == self._entered_with:
                    raise _Returned
                jump = Unknown(span, f"this {word} may skip the calls after it")
                self._possible_jumps = (*self._possible_jumps[-9:], jump)
            case syntax.Conditional():
                self._branch(statement, scope)
            case syntax.LoopStatement():
                self._loop(statement, scope)
            case Block():
                self._block(statement, VariableScope(scope))

    def _alter_session(self, code: Text) -> None:
        if not (found := _TIME_ZONE.search(code.value)):
            return
        span = code.span_of(found.start(), len("TIME_ZONE"))
        if unknown := code.unknown or next(iter(self._guards), None):
            self._session_zone = Text.placeholder(unknown)
        elif (zone := found[1] or found[2] or "").upper() == "LOCAL":
            self._session_zone = None
        else:
            self._session_zone = Text.at(zone, span)

    def _block(self, block: Block, scope: VariableScope) -> None:
        scope.declare(block.declarations)
        self._effort += self._repeating * len(block.declarations)
        for each in block.declarations:
            # Calls of functions are not followed, so what a function defines would go unseen.
            if isinstance(each, Routine) and not each.is_procedure:
                with self._conditionally(scope, Unknown(each.span, "this function is not followed")):
                    self._enter_with_unknown_arguments(each, scope)
        self._execute(block.body, scope)
        for span, handler in block.handlers:
            outer, self._in_handler = self._in_handler, True
            with self._conditionally(scope, Unknown(span, "this handler runs only after an error")):
                self._execute(handler, scope)
            self._in_handler = outer

    def _branch(self, conditional: syntax.Conditional, scope: VariableScope) -> None:
        open_test: SourceSpan | None = None
        for condition, body in conditional.branches:
            truth = evaluate(condition, scope.value_of)
            if unknown_in(truth):
                open_test = condition.span
            elif truth is not True:
                continue
            if open_test is None:
                return self._execute(body, scope)
            reason = f"whether {open_test.snippet} holds is known only when the script runs"
            with self._conditionally(scope, Unknown(open_test, reason)):
                self._execute(body, scope)
            if truth is True:
                return None
        return None

    def _loop(self, loop: syntax.LoopStatement, scope: VariableScope) -> None:
        inner = VariableScope(scope)
        reason = "what this loop goes through is known only when the script runs"
        if not loop.body.jumps and (values := _loop_values(loop, scope)) is not None:
            ahead, items = values
            with self._repetition():
                for value in items:
                    if not self._can_follow(ahead):
                        break
                    self._effort, ahead = self._effort + 1, 0
                    inner.slots[loop.variable or ""] = VariableSlot(value)
                    self._execute(loop.body, inner)
                else:
                    return
            reason = "this loop is too long to follow"
        elif not loop.body.jumps and loop.condition and self._follow_while(loop.condition, loop.body, inner):
            return
        unknown = Unknown(loop.span, reason)
        inner.slots[loop.variable or ""] = VariableSlot(Text.placeholder(unknown))
        scope.mark_unknown(loop.body.assigned, unknown)
        with self._conditionally(scope, unknown):
            self._execute(loop.body, inner)

    def _follow_while(self, condition: syntax.Expression, body: Body, scope: VariableScope) -> bool:
        """Run a WHILE loop for as long as its condition is known. Return whether it came to its end."""
        with self._repetition():
            for _ in range(_MAX_WHILE_ITERATIONS):
                truth = evaluate(condition, scope.value_of)
                if truth is not True or not self._can_follow():
                    return truth is False or truth is None
                self._effort += 1
                self._execute(body, scope)
        return False

    def _invoke(self, call: Invocation, scope: VariableScope) -> None:
        known = scope.routines_named(call.parts)
        fitting = [(routine, owner) for routine, owner in known if routine.arguments_of(call) is not None]
        if len(fitting) == 1 and self._can_follow():
            return self._follow(call, scope, *fitting[0])
        name = call.span.snippet
        if any(not self._relevant.isdisjoint(routine.body.callees) for routine, _ in known):
            self._calls.append(Unknown(call.span, f"this call of {name} cannot be followed"))
        reason = f"{name} may change a variable that it is given, unless that is CONSTANT"
        unknown = Unknown(call.span, reason)
        if "DBMS_OUTPUT" not in call.parts:
            given = (each.value.parts for each in call.arguments if isinstance(each.value, syntax.Reference))
            scope.mark_unknown(given, unknown)
            scope.mark_unknown(_collections_indexed((each.value for each in call.arguments), scope), unknown)
        for routine, owner in known:
            owner.mark_unknown(routine.body.assigned, unknown)
        return None

    def _follow(self, call: Invocation, scope: VariableScope, routine: Routine, owner: VariableScope) -> None:
        given, inner = routine.arguments_of(call) or {}, VariableScope(owner)
        inner.declare(replace(each, constant=not each.out) for each in routine.parameters)
        for name, expression in given.items():
            value = evaluate(expression, scope.value_of)
            inner.slots[name] = VariableSlot(value, inner.slots[name].constant, is_parameter=True)
        with self._repetition():
            self._enter(routine.block, inner)
        for name, expression in given.items():
            if isinstance(expression, syntax.Reference) and not inner.slots[name].constant:
                scope.assign(expression.parts, inner.slots[name].value)
        changed = (expression for name, expression in given.items() if not inner.slots[name].constant)
        unknown = Unknown(call.span, f"{call.span.snippet} may change an element that it is given")
        scope.mark_unknown(_collections_indexed(changed, scope), unknown)

    def _can_follow(self, ahead: int = 0) -> bool:
        return self._is_relevant and self._effort + ahead < MAX_EFFORT and self._depth < MAX_CALL_DEPTH

    @contextmanager
    def _repetition(self) -> Iterator[None]:
        outer, self._repeating = self._repeating, True
        try:
            yield
        finally:
            self._repeating = outer

    @contextmanager
    def _conditionally(self, scope: VariableScope, unknown: Unknown) -> Iterator[None]:
        """Run code that may or may not run in the database, and then mark all that it assigned as unknown."""
        outer, self._guards = self._guards, (*self._guards, unknown)
        with scope.tracking_changes() as changed:
            yield
        self._guards = outer
        for slot in changed:
            slot.value = Text.placeholder(unknown)
