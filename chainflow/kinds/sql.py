"""A `sql` step runs statements on a connection."""

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import ValidationInfo, WrapValidator

from chainflow import templates
from chainflow.definitions.fields import read_template
from chainflow.definitions.model import KnownNames, Mistake
from chainflow.definitions.partitions import Partition
from chainflow.definitions.sql import parser
from chainflow.definitions.sql.checks import check_placeholders
from chainflow.definitions.sql.range_checks import range_mistakes
from chainflow.definitions.sql_files import SqlFile, SqlFileError
from chainflow.kinds.base import Access, Render, StepKind
from chainflow.protocols.errors import InvalidDefinition, TextError

if TYPE_CHECKING:
    from chainflow.steps.task import Work


class _FromFile(NamedTuple):
    """This stands under `sql` while a step that has a `sql_file` is checked."""

    # None if it is not read yet.
    file: SqlFile | None


def with_file_read(keys: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """Return the keys of a step that has a `sql_file`, with that file's script under `sql`."""
    name, files = keys["sql_file"], KnownNames.of(info).sql_files
    if "sql" in keys:
        raise Mistake("a step has its SQL under 'sql' or in a 'sql_file', not both. Remove one.", "sql_file")
    if files is None or not isinstance(name, str):
        return keys | {"sql": _FromFile(None)}
    try:
        if templates.names_used(name) - {"vars"} or templates.is_template(
            name := read_template(name, info, ())
        ):
            raise ValueError(
                "the file is read with the chain, so its name can hold only a plain {{ vars.NAME }}."
            )
        file = files.read(name)
    except InvalidDefinition as error:
        raise SqlFileError(error.problems) from None
    except ValueError as error:
        raise Mistake(str(error), "sql_file", code=getattr(error, "code", "invalid")) from None
    return keys | {"sql": _FromFile(file), "sql_file": file.path}


def _read_script(value: Any, as_text: Callable[[Any], str], info: ValidationInfo) -> str:
    if not isinstance(value, _FromFile):
        return _check_script(as_text(value), info)
    if (file := value.file) is None:
        return ""
    try:
        if "\0" in file.text:
            raise TextError("this is a NUL character. Save the file as UTF-8.", file.text.index("\0"), 1)
        if not file.text.strip():
            raise TextError("the file is empty. Write the step's statements here.", 0, 1)
        return _check_script(file.text, info)
    except TextError as error:
        errors = error.errors if isinstance(error, templates.TextErrors) else [error]
        raise SqlFileError([file.problem(each) for each in errors]) from None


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
    schema = Annotated[str, WrapValidator(_read_script)]
    description = "Statements to run on `connection`."
    takes = ("connection", "transaction", "sql_file")
    advice = {"args": "Remove it: SQL binds the chain's parameters, like :day."}
    writes_rows = True

    @classmethod
    def check_keys(cls, keys: Collection[str]) -> Iterator[Mistake]:
        if "connection" not in keys:
            yield Mistake("a 'sql' step needs a 'connection' to run on.", "sql")

    def describe(self) -> str:
        return self.value.strip() or self.options.sql_file or ""

    def work(self, render: Render) -> "Work":
        from chainflow.steps.sql.statements import Statements

        return Statements(
            str(self.options.connection), self.value, self.options.transaction, self.options.sql_file
        )

    def access(self) -> Access:
        return Access(sql=self.value, text=self.value)
