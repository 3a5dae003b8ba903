"""A `sql` step runs statements on a connection."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, ValidationInfo

from chainflow import templates
from chainflow.definitions.model import KnownNames, Mistake
from chainflow.definitions.partitions import Partition
from chainflow.definitions.sql import parser
from chainflow.definitions.sql.range_checks import range_mistakes
from chainflow.kinds.base import Access, Render, StepKind
from chainflow.protocols.errors import TextError, suggest

if TYPE_CHECKING:
    from chainflow.steps.task import Work


def check_placeholders(script: str, info: ValidationInfo, built_in: Collection[str] = ("planned",)) -> None:
    """Refuse SQL that has a template, or that binds a name which is neither a parameter nor built in."""
    params = KnownNames.of(info).params
    if tag := re.search(r"\{\{\s*([^\W\d]\w*)\s*\}\}", script):
        message = f"SQL is never rendered; parameters are bound. Write :{tag[1]}, without quotes."
        raise TextError(message, tag.start(), len(tag[0]))
    unknown = [
        TextError(
            f"there is no parameter '{name}'. {suggest(name, params, 'parameters')}", offset, len(name) + 1
        )
        for name, offset in parser.placeholders(script)
        if params is not None and name not in params and name not in built_in
    ]
    if unknown:
        raise templates.TextErrors(unknown)


def _check_script(script: str, info: ValidationInfo) -> str:
    of_a_part = ("partition", "low", "high") if info.data.get("partition", True) else ()
    check_placeholders(script, info, ("planned", *of_a_part))
    if partition := info.data.get("partition"):
        _check_uses_partition(script, partition, KnownNames.of(info).params or ())
    return script


def _check_uses_partition(script: str, partition: Partition, params: Collection[str]) -> None:
    if mistakes := range_mistakes(script, params):
        raise templates.TextErrors(mistakes)
    per_dialect = (parser.placeholders(script, dialect) for dialect in parser.possible_dialects(script))
    bound = {name for found in per_dialect for name, _ in found if name not in params}
    if bound.isdisjoint(partition.binds):
        wanted = ":low and :high" if partition.ranges else ":partition"
        raise ValueError(f"every part would run the same SQL, and do all of its work again. Bind {wanted}.")


class SqlKind(StepKind[str]):
    schema = Annotated[str, AfterValidator(_check_script)]
    description = "Statements to run on `connection`."
    takes = ("connection", "transaction")
    writes_rows = True

    @classmethod
    def check_keys(cls, keys: Collection[str]) -> Iterator[Mistake]:
        if "connection" not in keys:
            yield Mistake("a 'sql' step needs a 'connection' to run on.", "sql")

    def work(self, render: Render) -> "Work":
        from chainflow.steps.sql.statements import Statements

        return Statements(str(self.options.connection), self.value, self.options.transaction)

    def access(self) -> Access:
        return Access(sql=self.value, text=self.value)
