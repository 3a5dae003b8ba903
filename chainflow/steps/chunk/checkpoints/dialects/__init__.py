"""These modules hold what a chunk step's session does differently on each database."""

from pathlib import Path

from sqlalchemy import Engine

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.checkpoints.dialects.generic import GenericChunkSession
from chainflow.steps.chunk.checkpoints.dialects.mysql import MysqlChunkSession
from chainflow.steps.chunk.checkpoints.dialects.postgresql import PostgresqlChunkSession
from chainflow.steps.chunk.checkpoints.dialects.sqlite import SqliteChunkSession
from chainflow.steps.chunk.checkpoints.session import ChunkSession

SERVER_SESSIONS: dict[str, type[ChunkSession]] = {
    "postgresql": PostgresqlChunkSession,
    "mysql": MysqlChunkSession,
    "mariadb": MysqlChunkSession,
    "oracle": GenericChunkSession,
    "mssql": GenericChunkSession,
}


def session_for(engine: Engine, name: str, state_folder: Path) -> ChunkSession:
    """Return the session that suits the connection of this name. It connects with its first statement."""
    if (database := engine.dialect.name) == "sqlite":
        return SqliteChunkSession(engine, name, state_folder)
    if database not in SERVER_SESSIONS:
        raise StepFailed(
            "a chunk step writes to SQLite, PostgreSQL, MariaDB, MySQL, Oracle or SQL Server,"
            f" but '{name}' is {database}. Use a 'python' writer, with no connection."
        )
    return SERVER_SESSIONS[database](engine, name)
