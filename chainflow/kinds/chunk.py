"""A `chunk` step reads, processes and writes items, with a commit and a checkpoint for each chunk."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from chainflow.definitions.chunk import Chunk
from chainflow.kinds.base import Access, Render, StepKind
from chainflow.protocols.errors import BadInput
from chainflow.protocols.file_urls import checked_file_name

if TYPE_CHECKING:
    from chainflow.steps.task import Work

_POSTGRESQL_MODULES = ("sqlalchemy.dialects.postgresql", "psycopg")


class ChunkKind(StepKind[Chunk]):
    schema = Chunk
    description = "Reads, processes and writes items, a chunk at a time."
    takes = ("env",)
    advice = {"connection": "Put it under 'read' or 'write'."}
    resumes = True
    writes_rows = True

    def work(self, render: Render) -> "Work":
        from chainflow.steps.chunk.work import work_for

        return work_for(self.value, lambda template: checked_file_name(render(template)))

    def modules(self, connections: Mapping[str, str]) -> tuple[str, ...]:
        ends = [end.kinds[end.kind] for end in (self.value.read, *self.value.writers)]
        own = ["work", "runner", *(end.factory.partition(":")[0] for end in ends if not end.extra)]
        urls = [connections.get(name, "") for name in self.access().connections]
        # A URL that is a reference is most likely one of PostgreSQL.
        driver = _POSTGRESQL_MODULES if any(url.startswith(("postgres", "$")) for url in urls) else ()
        return (*(f"chainflow.steps.chunk.{name}" for name in own), *driver, "sqlalchemy.dialects.sqlite")

    def access(self) -> Access:
        read, writers = self.value.read, self.value.writers
        return Access(
            functions=tuple(
                filter(None, (read.python, self.value.process, *(each.python for each in writers)))
            ),
            sql="\n;\n".join(filter(None, (read.sql, *(each.sql for each in writers)))),
            connections=tuple(filter(None, (read.connection, *(each.connection for each in writers)))),
        )

    def redirect_files(self, work: "Work", to_read: Render, to_write: Render) -> "Work":
        from chainflow.steps.chunk.work import ChunkWork

        if not isinstance(work, ChunkWork):
            return work  # It only plans the parts.
        source = work.source
        if any("\0" in each.subject for each in (source, *work.targets)):
            raise BadInput("a name cannot hold a NUL character.")
        if source.traits.is_file:
            source = replace(source, subject=to_read(source.subject))
        targets = tuple(
            replace(target, subject=to_write(target.subject)) if target.traits.is_file else target
            for target in work.targets
        )
        return replace(work, source=source, targets=targets)
