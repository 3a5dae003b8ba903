"""Keep the variables and routines that are visible at one point of a script."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from chainflow.oracle.plsql.evaluation import evaluate
from chainflow.oracle.plsql.source import Text, Unknown
from chainflow.oracle.plsql.syntax import Reference, Routine, RowValue, Value, Variable


@dataclass(eq=False)
class VariableSlot:
    """The storage of one variable or parameter."""

    value: Value
    constant: bool = False
    # A parameter's value is best shown where the caller wrote it.
    is_parameter: bool = False


class VariableScope:
    """The names that a block, a routine or a package declares, chained to those of the enclosing scope."""

    def __init__(self, outer: "VariableScope | None" = None) -> None:
        self.slots: dict[str, VariableSlot] = {}
        self.packages: dict[str, VariableScope] = outer.packages if outer else {}
        self._outer = outer
        # By name, then by the names of their parameters.
        self._routines: dict[str, dict[tuple[str, ...], Routine]] = {}
        self._change_sets: list[set[VariableSlot]] = outer._change_sets if outer else []

    def declare(self, declarations: Iterable[Variable | Routine]) -> None:
        for each in declarations:
            if isinstance(each, Routine):
                self._routines.setdefault(each.name, {})[tuple(p.name for p in each.parameters)] = each
            else:
                value = evaluate(each.value, self.value_of) if each.value else None
                self.slots[each.name] = VariableSlot(value, each.constant)

    def value_of(self, reference: Reference) -> Value:
        if (slot := self._slot(reference.parts)) is None:
            return Text.unknown_at(reference.span)
        if isinstance(slot.value, Text) and not slot.is_parameter:
            return Text(slot.value.pieces, reference.span)
        return slot.value

    def assign(self, name: tuple[str, ...], value: Value) -> None:
        if name[1:] and (owner := self._slot(name[:-1])) and isinstance(owner.value, RowValue):
            name, value = name[:-1], RowValue({**owner.value.columns, name[-1]: value})
        if (slot := self._slot(name)) and not slot.constant:
            slot.value = value
            for changed in self._change_sets:
                changed.add(slot)

    def mark_unknown(self, names: Iterable[tuple[str, ...]], unknown: Unknown) -> None:
        for name in names:
            self.assign(name, Text.placeholder(unknown))

    def routines_named(self, name: tuple[str, ...]) -> list[tuple[Routine, "VariableScope"]]:
        """Return each overload with the scope that declares it. A qualifier that is no package counts as a schema."""
        for scope in self._search_path(name):
            if name[-1] in scope._routines:
                return [(routine, scope) for routine in scope._routines[name[-1]].values()]
        return []

    @contextmanager
    def tracking_changes(self) -> Iterator[set[VariableSlot]]:
        self._change_sets.append(set())
        try:
            yield self._change_sets[-1]
        finally:
            self._change_sets.pop()

    def _slot(self, name: tuple[str, ...]) -> VariableSlot | None:
        slots = (scope.slots[name[-1]] for scope in self._search_path(name) if name[-1] in scope.slots)
        return next(slots, None)

    def _search_path(self, name: tuple[str, ...]) -> Iterator["VariableScope"]:
        if len(name) > 1 and name[-2] in self.packages:
            yield self.packages[name[-2]]
            return
        scope: VariableScope | None = self
        while scope:
            if len(name) == 1 or scope._outer is None:
                yield scope
            scope = scope._outer
