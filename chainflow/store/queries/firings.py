"""Store every firing of a job, whether it ran, was skipped or still waits. The table's key refuses a duplicate."""

from collections.abc import Collection, Container
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, insert, select, update

from chainflow.protocols.text import indexable
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.schema.catalog import firings, seen_files
from chainflow.store.schema.history import runs

# Built once: these run for every firing.
_ADD = PreparedStatement(insert(firings), firings.c.keys())
_OF_JOB = firings.c.job_name == bindparam("job")
_THIS = update(firings).filter_by(
    job_name=bindparam("job"), planned_at=bindparam("at"), cause=bindparam("why")
)
_SAVE = PreparedStatement(
    _THIS, ["due_at", "run_id", "restarts"], job="job_name", at="planned_at", why="cause"
)
_IS_SINCE = _OF_JOB & (firings.c.planned_at >= bindparam("moment")) & (firings.c.cause == "")
_SINCE = select(firings).where(_IS_SINCE).order_by(firings.c.planned_at)
_WAITING = (
    select(firings)
    .where(_OF_JOB, firings.c.due_at.is_not(None))
    .order_by(firings.c.run_id.is_(None), firings.c.due_at, firings.c.planned_at)
)
_FIRST_WAITING = _WAITING.limit(bindparam("most"))
_OF_RUN = select(firings).where(firings.c.run_id == bindparam("run"))
_OF_INSTANCE = select(firings).where(
    firings.c.run_id.in_(select(runs.c.id).where(runs.c.instance_id == bindparam("instance")))
)
_JOBS_OF_INSTANCE = _OF_INSTANCE.with_only_columns(firings.c.job_name)


@dataclass(kw_only=True)
class Firing:
    """A firing is one occasion for a job to run: a time on its schedule, or a trigger."""

    job_name: str
    planned_at: datetime
    cause: str = ""
    # What the job's templates see as `trigger`.
    details: dict[str, Any] | None = None
    due_at: datetime | None
    run_id: int | None = None
    restarts: int = 0


class FileStamp(NamedTuple):
    """A stamp identifies one version of a file."""

    path: str
    size: int
    modified_ns: int

    def as_stored(self) -> "FileStamp":
        """Return the stamp with a path that an index holds, and a time within 64 bits, which end in the year 2262."""
        # No file's own path ends with a slash.
        path = self.path if (key := indexable(self.path)) == self.path else f"{key}/"
        return FileStamp(path, self.size, (self.modified_ns + 2**63) % 2**64 - 2**63)

    def is_among(self, seen: Container["FileStamp"]) -> bool:
        """Tell whether `files_seen` has this stamp. The first release stored a long path whole."""
        return self in seen or self.as_stored() in seen


def add(tx: Connection, new: Collection[Firing]) -> None:
    _ADD.run(tx, new)


def save(tx: Connection, firing: Firing) -> None:
    _SAVE.run(tx, [firing])


def waiting(tx: Connection, job: str, most: int | None = None) -> list[Firing]:
    """Return the job's waiting firings: restarts first, then the rest in the order in which they came due."""
    rows = tx.execute(_FIRST_WAITING if most else _WAITING, {"job": job, "most": most})
    return [Firing(**row) for row in rows.mappings()]


def of_run(tx: Connection, job: str, run_id: int) -> Firing | None:
    return next(iter(_of_job(tx, job, _OF_RUN, run=run_id)), None)


def of_instance(tx: Connection, job: str, instance_id: int) -> list[Firing]:
    """Return the job's firings that have started a run of the instance, or are tied to one."""
    return _of_job(tx, job, _OF_INSTANCE, instance=instance_id)


def jobs_of_instance(tx: Connection, instance_id: int) -> set[str]:
    return set(tx.scalars(_JOBS_OF_INSTANCE, {"instance": instance_id}))


def has_any(tx: Connection, job: str, times: Collection[datetime], causes: Collection[str]) -> bool:
    query = select(firings.c.cause).where(
        _OF_JOB, firings.c.planned_at.in_(times), firings.c.cause.in_(causes)
    )
    return tx.scalar(query, {"job": job}) is not None


def scheduled_since(tx: Connection, job: str, moment: datetime) -> list[Firing]:
    return [Firing(**row) for row in tx.execute(_SINCE, {"job": job, "moment": moment}).mappings()]


def forget_without_run(tx: Connection, job: str, moment: datetime) -> None:
    """Delete the job's scheduled firings from that moment on that were skipped or still wait."""
    tx.execute(delete(firings).where(_IS_SINCE, firings.c.run_id.is_(None)), {"job": job, "moment": moment})


def files_seen(tx: Connection, job: str) -> set[FileStamp]:
    return _stamps(tx, seen_files.c.job_name == job)


def mark_file_seen(tx: Connection, job: str, stamp: FileStamp) -> bool:
    """Record that this version of the file has fired the job. Return False if it already had."""
    stored = stamp.as_stored()
    this = seen_files.c.job_name == job, seen_files.c.path.in_([stamp.path, stored.path])
    if stamp.is_among(_stamps(tx, *this)):
        return False
    tx.execute(delete(seen_files).where(*this))
    tx.execute(insert(seen_files), {"job_name": job, **stored._asdict()})
    return True


def _stamps(tx: Connection, *where: ColumnElement[bool]) -> set[FileStamp]:
    return {FileStamp(*row) for row in tx.execute(select(*seen_files.c[FileStamp._fields]).where(*where))}


def _of_job(tx: Connection, job: str, query: Select[*tuple[Any, ...]], **values: object) -> list[Firing]:
    # Filtered here, since the job's name would tempt the planner to read all its firings.
    return [Firing(**row) for row in tx.execute(query, values).mappings() if row["job_name"] == job]
