"""Evaluate operations on PL/SQL's collections and rows. Each raises an error for what it cannot work out."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from chainflow.oracle.plsql.source import SourceSpan, Text
from chainflow.oracle.plsql.syntax import Collection, RowValue, Value

BUILT_IN_TYPES = frozenset(
    {"ODCIVARCHAR2LIST", "ODCINUMBERLIST", "ODCIDATELIST", "DBMS_DEBUG_VC2COLL", "KU$_VCNT"}
    | {"APEX_T_VARCHAR2", "APEX_T_NUMBER"}
)
_MAX_EXTEND = 10_000


def collection_of(*values: Value) -> Collection:
    return Collection(dict(enumerate(values, 1)))


def element(collection: Collection, index: Value) -> Value:
    return collection.elements[_key(index)]


def member(owner: Value, name: str, arguments: Sequence[Value], span: SourceSpan) -> Value:
    """Return a column of a row, or the result of a collection's method such as COUNT."""
    match owner, name, arguments:
        case RowValue(columns), _, []:
            return columns[name]
        case Collection(elements), "COUNT", []:
            return Fraction(len(elements))
        case Collection(elements), "EXISTS", [index]:
            return _key(index) in elements
        case Collection(indexes=indexes), "FIRST" | "LAST", []:
            return _index_at(indexes, 0 if name == "FIRST" else len(indexes) - 1, span)
        case Collection(indexes=indexes), "NEXT" | "PRIOR", [index]:
            return _index_at(indexes, indexes.index(_key(index)) + (1 if name == "NEXT" else -1), span)
    raise LookupError(name)


def _index_at(indexes: Sequence[int | str], position: int, span: SourceSpan) -> Value:
    if not 0 <= position < len(indexes):
        return None
    return Text.at(index, span) if isinstance(index := indexes[position], str) else Fraction(index)


def _key(index: Value) -> int | str:
    if isinstance(index, Text) and not index.unknown:
        return index.value
    if isinstance(index, Fraction) and index.denominator == 1:
        return int(index)
    raise LookupError("the index is not known")


def _with_element(collection: Collection | None, index: Value, value: Value) -> Collection:
    # An associative array is declared without a value.
    return Collection({**({} if collection is None else collection.elements), _key(index): value})


def _extended(collection: Collection, count: Fraction = Fraction(1)) -> Collection:
    if count > _MAX_EXTEND:
        raise OverflowError
    return collection_of(*collection.values, *[None] * int(count))


def _row(*names_and_values: Value) -> RowValue:
    names, values = names_and_values[::2], names_and_values[1::2]
    return RowValue({str(_key(name)): value for name, value in zip(names, values, strict=True)})


def _rows(column: Value, collection: Collection) -> Collection:
    return collection_of(*(_row(column, value) for value in collection.values))


# The operations that the parser writes. No function of a script can have one of these names.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "NEW COLLECTION": collection_of,
    "SET ELEMENT": _with_element,
    "EXTEND COLLECTION": _extended,
    "NEW ROW": _row,
    "ROWS OF": _rows,
}
