"""Define the values and the syntax tree of as much PL/SQL as decides which calls a script makes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import cached_property

from chainflow.oracle.plsql.datetimes import MonthInterval
from chainflow.oracle.plsql.source import SourceSpan, Text

SCHEDULER = "DBMS_SCHEDULER"


@dataclass(frozen=True, eq=False)
class Collection:
    """A nested table, a varray or an associative array."""

    elements: Mapping[int | str, "Value"]

    @cached_property
    def indexes(self) -> list[int | str]:
        return sorted(self.elements)

    @property
    def values(self) -> list["Value"]:
        return [self.elements[index] for index in self.indexes]


class CollectionType:
    """The value of the name of a collection type. Calling it makes a collection."""


@dataclass(frozen=True, eq=False)
class RowValue:
    """A row of a query, by column."""

    columns: Mapping[str, "Value"]


# None is NULL. An unknown value, of whatever type, is a Text with an Unknown.
Scalar = Text | bool | Fraction | timedelta | MonthInterval | datetime
Value = Scalar | Collection | CollectionType | RowValue | None


@dataclass(frozen=True, slots=True)
class PlsqlLiteral:
    """A constant that is written in the script."""

    span: SourceSpan
    value: Value


@dataclass(frozen=True, slots=True)
class Reference:
    """A dotted name that is used as a value."""

    span: SourceSpan
    parts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Operation:
    """A use of an operator or a function, whose name is in upper case."""

    span: SourceSpan
    name: str
    operands: tuple["Expression", ...]


@dataclass(frozen=True, slots=True)
class Opaque:
    """An expression that the parser does not support."""

    span: SourceSpan


Expression = PlsqlLiteral | Reference | Operation | Opaque


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument of a call. It has a name if it is written as `name => value`."""

    span: SourceSpan
    name: str | None
    value: Expression


@dataclass(frozen=True, slots=True)
class Invocation:
    """A statement that calls a procedure."""

    span: SourceSpan
    parts: tuple[str, ...]
    arguments: tuple[Argument, ...]

    @property
    def is_to_scheduler(self) -> bool:
        return self.parts[-2:-1] == (SCHEDULER,)


@dataclass(frozen=True, slots=True)
class Assignment:
    """A statement that gives a variable a value."""

    target: tuple[str, ...]
    value: Expression


@dataclass(frozen=True, slots=True)
class DynamicSql:
    """An EXECUTE IMMEDIATE, or an ALTER SESSION at the top level."""

    span: SourceSpan
    code: Expression


@dataclass(frozen=True, slots=True)
class Jump:
    """A RETURN, EXIT, CONTINUE or GOTO statement."""

    span: SourceSpan
    word: str


@dataclass(frozen=True)
class Body:
    """A sequence of statements."""

    statements: tuple["Statement", ...] = ()

    @cached_property
    def assigned(self) -> frozenset[tuple[str, ...]]:
        return frozenset(each.target for each in walk(self.statements) if isinstance(each, Assignment))

    @cached_property
    def callees(self) -> frozenset[str]:
        """Return the unqualified names of the procedures called, with SCHEDULER for any that may be the Scheduler's."""
        return frozenset(
            SCHEDULER if isinstance(each, DynamicSql) or each.is_to_scheduler else each.parts[-1]
            for each in walk(self.statements)
            if isinstance(each, Invocation | DynamicSql)
        )

    @cached_property
    def jumps(self) -> bool:
        return any(isinstance(each, Jump) for each in walk(self.statements))


@dataclass(frozen=True, slots=True)
class Conditional:
    """An IF or CASE statement. The condition of its ELSE branch is TRUE."""

    branches: tuple[tuple[Expression, Body], ...]


@dataclass(frozen=True, slots=True)
class LoopStatement:
    """A FOR loop, a WHILE loop or a plain LOOP."""

    span: SourceSpan
    body: Body
    variable: str | None = None
    bounds: tuple[Expression, Expression] | None = None
    reverse: bool = False
    # The collection whose values the variable takes.
    source: Expression | None = None
    # The condition of a WHILE loop.
    condition: Expression | None = None


@dataclass(frozen=True, slots=True)
class Variable:
    """A declaration, or a routine's parameter with its default."""

    span: SourceSpan
    name: str
    value: Expression | None
    constant: bool = False
    out: bool = False


@dataclass(frozen=True, slots=True)
class Block:
    """A BEGIN ... END block, with its declarations and exception handlers."""

    declarations: tuple["Variable | Routine", ...]
    body: Body
    handlers: tuple[tuple[SourceSpan, Body], ...] = ()


@dataclass(frozen=True, eq=False)
class Routine:
    """A procedure, a function or a trigger."""

    span: SourceSpan
    name: str
    parameters: tuple[Variable, ...]
    block: Block
    is_procedure: bool = True

    @cached_property
    def body(self) -> Body:
        return Body((self.block,))

    def arguments_of(self, call: Invocation) -> dict[str, Expression] | None:
        """Return the call's arguments by parameter, or None if the call does not fit this routine."""
        names = [parameter.name for parameter in self.parameters]
        if len(call.arguments) > len(names):
            return None
        given = {each.name or name: each.value for each, name in zip(call.arguments, names, strict=False)}
        needed = {parameter.name for parameter in self.parameters if parameter.value is None}
        return given if needed <= given.keys() <= set(names) else None


@dataclass(frozen=True, slots=True)
class Package:
    """The specification or the body of a package."""

    name: str
    block: Block


Statement = Invocation | Assignment | DynamicSql | Jump | Conditional | LoopStatement | Block
# What stands at the top level of a script.
Unit = Statement | Routine | Package | Variable


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield these statements and all that are nested in them, in no particular order."""
    waiting = list(statements)
    while waiting:
        yield (statement := waiting.pop())
        match statement:
            case Conditional(branches):
                waiting += [inner for _, body in branches for inner in body.statements]
            case LoopStatement(body=body):
                waiting += body.statements
            case Block(declarations, body, handlers):
                waiting += body.statements
                waiting += [inner for _, handler in handlers for inner in handler.statements]
                waiting += [each.block for each in declarations if isinstance(each, Routine)]
