"""Get the chains' plans for a month, and keep them in a file, since a thousand chains take seconds to read."""

import hashlib
import json
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.needs.month_plan import MonthPlan, plan_month
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.store.queries import definitions, jobs, lookahead
from chainflow.store.queries.lazy_rows import LazyRows
from chainflow.workspace.folder import Stamp, stamp

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.needs.resolver import NeedResolver

# By the chain's name. One that has no business date has None.
Plans = dict[str, MonthPlan | None]


class PlanReader:
    """Reads the chains only for the plans that it has not kept. It serves one transaction."""

    def __init__(self, tx: Connection, context: Context, now: datetime) -> None:
        self._tx, self._context, self._now = tx, context, now
        self._chains: dict[str, Chain] = {}
        # All that a plan depends on.
        inputs = context.folder.fingerprint(), lookahead.jobs_stamp(tx), time.tzname, _releases()
        self._key = hashlib.sha256(ascii(inputs).encode()).hexdigest()

    @cached_property
    def anchors(self) -> Mapping[str, datetime]:
        return LazyRows(self._anchor_of, partial(jobs.anchors, self._tx))

    def _anchor_of(self, job: str) -> datetime | None:
        return record.anchor if (record := jobs.get(self._tx, job)) else None

    @cached_property
    def resolver(self) -> "NeedResolver":
        """Raises InvalidDefinition if the settings are wrong."""
        return self._context.workspace.need_resolver(lambda job: self.anchors.get(job, self._now), self.chain)

    def chain(self, name: str) -> "Chain":
        """Return a chain as its file has it or, if that is broken or elsewhere, as the store last had it."""
        if name not in self._chains:
            try:
                self._chains[name] = self._context.workspace.chain_named(name)
            except BadInput:
                if (stored := definitions.latest(self._tx, name)) is None:
                    raise
                self._chains[name] = stored
        return self._chains[name]

    def plans(self, names: Collection[str], month: int) -> Plans:
        file = self._context.folder.state / "planned" / f"{month // 12}-{month % 12 + 1:02}.json"
        kept = _load(file, stamp(str(file)), self._key)
        new = {name: self._work_out(name, month) for name in names if name not in kept}
        if sound := {name: plan for name, plan in new.items() if not (plan and plan.problem)}:
            self._save(file, kept | sound)
        return kept | new

    def _work_out(self, name: str, month: int) -> MonthPlan | None:
        try:
            chain = self.chain(name)
            return plan_month(self.resolver, chain, month) if chain.date_param else None
        except BadInput as error:
            first = error.problems[0] if isinstance(error, InvalidDefinition) else None
            return MonthPlan(problem=f"{first.position}: {first.message}" if first else str(error))

    def _save(self, file: Path, plans: Plans) -> None:
        """Replace the file at one stroke. Whoever may not write there goes without."""
        if not self._context.folder.has_chain_folder:
            return
        draft = file.with_suffix(f".{uuid4().hex}")
        with suppress(OSError):
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                draft.write_text(json.dumps([self._key, plans]), encoding="ascii")
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)


@lru_cache(maxsize=4)
def _load(file: Path, _stamp: Stamp, wanted_key: str) -> Plans:
    """Read a month's file. A server is asked for the same few months again and again."""
    with suppress(OSError, ValueError, TypeError):
        key, plans = json.loads(file.read_bytes())
        if key == wanted_key:
            return {name: plan and MonthPlan(*plan) for name, plan in plans.items()}
    return {}


@cache
def _releases() -> list[object]:
    return [MonthPlan._fields, *map(version, ("chainflow", "holidays", "tzdata"))]
