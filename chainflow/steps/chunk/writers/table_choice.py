"""Choose the table writer for a connection's database."""

from chainflow.steps.chunk.checkpoints.dialects.generic import GenericChunkSession
from chainflow.steps.chunk.checkpoints.dialects.mysql import MysqlChunkSession
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.writers.other_databases.generic import GenericTableWriter
from chainflow.steps.chunk.writers.other_databases.mysql import MysqlTableWriter
from chainflow.steps.chunk.writers.table import TableWriter


def table_writer(target: WriterOptions, resources: StepResources) -> Writer:
    if isinstance(session := resources.session, MysqlChunkSession):
        return MysqlTableWriter(target, resources, session)
    if isinstance(session, GenericChunkSession):
        return GenericTableWriter(target, resources, session)
    return TableWriter(target, resources)
