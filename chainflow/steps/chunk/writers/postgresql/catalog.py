"""Find out from PostgreSQL's catalog whether a table can tell one statement of many rows from many of one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.errors import describe_error, is_connection_failure, is_database_error

# A table and all its partitions. Each column of the result but the last two is a reason, or NULL.
_TABLE = """
    WITH tables AS (SELECT to_regclass(?) AS id UNION SELECT relid FROM pg_partition_tree(to_regclass(?))),
    constraints AS (SELECT * FROM pg_constraint WHERE conrelid IN (TABLE tables)),
    expressions AS (
        SELECT 'pg_constraint'::regclass AS classid, oid AS objid FROM constraints
        UNION SELECT 'pg_attrdef'::regclass, oid FROM pg_attrdef WHERE adrelid IN (TABLE tables))
    SELECT
        (SELECT min(CASE
            WHEN relkind NOT IN ('r', 'p') THEN 'it is a view or holds a foreign table'
            WHEN relhasrules THEN 'it has a rule'
            WHEN row_security_active(oid) THEN 'it has row-level security' END)
            FROM pg_class WHERE oid IN (TABLE tables)),
        (SELECT min('it has a trigger') FROM pg_trigger
            WHERE tgrelid IN (TABLE tables) AND NOT tgisinternal AND tgenabled <> 'D'),
        (SELECT min(CASE
            WHEN confrelid IN (TABLE tables) THEN 'it has a foreign key to itself'
            WHEN condeferrable AND contype <> 'f' THEN 'it has a deferrable constraint' END) FROM constraints),
        (SELECT min('a check or a default calls a function that might read it')
            FROM pg_depend JOIN expressions USING (classid, objid) JOIN pg_proc ON pg_proc.oid = refobjid
            JOIN pg_language ON pg_language.oid = prolang
            WHERE refclassid = 'pg_proc'::regclass AND lanname NOT IN ('c', 'internal')),
        EXISTS (SELECT FROM pg_constraint JOIN tables ON id IN (conrelid, confrelid) WHERE contype = 'f'),
        current_setting('statement_timeout') <> '0'"""
# COPY would fill an identity that INSERT protects, and reads '1' for an `interval year` as a year, not a second.
# A cast to a domain, unlike an assignment, cuts text that is too long.
_COLUMNS = """
    SELECT attname, format_type(base.oid, -1),
        attidentity <> 'a' AND attgenerated = '' AND base.typtype NOT IN ('d', 'p')
            AND NOT (base.oid IN ('interval'::regtype, 'interval[]'::regtype)
                AND greatest(atttypmod, own.typtypmod) >= 0),
        EXISTS (SELECT FROM pg_constraint WHERE confrelid = attrelid AND attnum = ANY(confkey))
    FROM pg_attribute JOIN pg_type AS own ON own.oid = atttypid
        JOIN pg_type AS base ON base.oid = coalesce(nullif(own.typbasetype, 0), atttypid)
    WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped"""


@dataclass(frozen=True)
class BulkTraits:
    """What the catalog says about writing to a table in bulk."""

    # Why the table takes its rows one by one, if it does.
    obstacle: str | None
    # For each column that can be written in bulk, the type to cast text to. It has no length, so it cuts nothing.
    casts: Mapping[str, str] = field(default_factory=dict)
    has_foreign_keys: bool = False
    has_statement_timeout: bool = False


def read_bulk_traits(session: ChunkSession, table: str, upsert_on: Collection[str]) -> BulkTraits:
    """Look the table up, in a transaction of its own."""
    name = table.replace("%%", "%")
    try:
        *obstacles, has_foreign_keys, has_timeout = session.execute(_TABLE, name, name).fetchone()
        columns = session.execute(_COLUMNS, name).fetchall()
    except Exception as error:
        if is_connection_failure(error) or not is_database_error(error):
            raise
        return BulkTraits(f"the catalog cannot be read: {describe_error(error)}")
    finally:
        session.rollback()
    casts = {
        column: cast.replace("%", "%%")
        for column, cast, is_plain, is_referenced in columns
        # A foreign key is checked as a statement ends, when another row may have taken over a changed value.
        if is_plain and not (is_referenced and upsert_on and column not in upsert_on)
    }
    return BulkTraits(next(filter(None, obstacles), None), casts, has_foreign_keys, has_timeout)
