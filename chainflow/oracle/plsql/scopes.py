"""What the names in a script stand for, at one point in following it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from chainflow.oracle.plsql.evaluation import evaluate
from chainflow.oracle.plsql.source import Doubt, Text
from chainflow.oracle.plsql.syntax import Reference, Routine, Row, Value, Variable


@dataclass(eq=False)
class Slot:
    value: Value
    constant: bool = False
    # A parameter's value is best shown where the caller wrote it.
    is_parameter: bool = False


class Scope:
    def __init__(self, outer: "Scope | None" = None) -> None:
        self.slots: dict[str, Slot] = {}
        self.packages: dict[str, Scope] = outer.packages if outer else {}
        self._outer = outer
        # By name, then by the names of their parameters.
        self._routines: dict[str, dict[tuple[str, ...], Routine]] = {}
        self._watchers: list[set[Slot]] = outer._watchers if outer else []

    def declare(self, declarations: Iterable[Variable | Routine]) -> None:
        for each in declarations:
            if isinstance(each, Routine):
                self._routines.setdefault(each.name, {})[tuple(p.name for p in each.parameters)] = each
            else:
                value = evaluate(each.value, self.value_of) if each.value else None
                self.slots[each.name] = Slot(value, each.constant)

    def value_of(self, reference: Reference) -> Value:
        if (slot := self._slot(reference.parts)) is None:
            return Text.unknown(reference.place)
        if isinstance(slot.value, Text) and not slot.is_parameter:
            return Text(slot.value.pieces, reference.place)
        return slot.value

    def assign(self, name: tuple[str, ...], value: Value) -> None:
        if name[1:] and (owner := self._slot(name[:-1])) and isinstance(owner.value, Row):
            name, value = name[:-1], Row({**owner.value.columns, name[-1]: value})
        if (slot := self._slot(name)) and not slot.constant:
            slot.value = value
            for changed in self._watchers:
                changed.add(slot)

    def forget(self, names: Iterable[tuple[str, ...]], doubt: Doubt) -> None:
        for name in names:
            self.assign(name, Text.doubted(doubt))

    def routines_named(self, name: tuple[str, ...]) -> list[tuple[Routine, "Scope"]]:
        """Each with the scope that it was declared in. A qualifier that is no package is taken for a schema."""
        for scope in self._holders(name):
            if name[-1] in scope._routines:
                return [(routine, scope) for routine in scope._routines[name[-1]].values()]
        return []

    @contextmanager
    def noting_changes(self) -> Iterator[set[Slot]]:
        self._watchers.append(set())
        try:
            yield self._watchers[-1]
        finally:
            self._watchers.pop()

    def _slot(self, name: tuple[str, ...]) -> Slot | None:
        return next((scope.slots[name[-1]] for scope in self._holders(name) if name[-1] in scope.slots), None)

    def _holders(self, name: tuple[str, ...]) -> Iterator["Scope"]:
        if len(name) > 1 and name[-2] in self.packages:
            yield self.packages[name[-2]]
            return
        scope: Scope | None = self
        while scope:
            if len(name) == 1 or scope._outer is None:
                yield scope
            scope = scope._outer
