"""Split a table into ranges of a key, one for each part of a partitioned step."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.context import StepContext


@dataclass(frozen=True)
class ByRanges:
    """The ends are open, so that a row that arrives after the plan was made still belongs to a part."""

    connection: str
    table: str
    key: str
    parts: int

    def perform(self, context: StepContext) -> Any:
        from sqlalchemy import column, func, select, table
        from sqlalchemy.exc import DBAPIError

        schema, _, name = self.table.rpartition(".")
        source = table(name, column(self.key), schema=schema or None)
        key = source.c[self.key]
        tiles = select(key.label("k"), func.ntile(self.parts).over(order_by=key).label("tile"))
        tiled = tiles.where(key.is_not(None)).subquery()
        query = select(func.min(tiled.c.k)).group_by(tiled.c.tile).order_by(tiled.c.tile)
        try:
            with context.connection(self.connection).connect() as connection:
                if connection.execute(select(key).where(key.is_(None)).limit(1)).first():
                    raise StepFailed(f"{self.table}.{self.key} has NULLs, which no range would hold.")
                lows = list(dict.fromkeys(connection.scalars(query)))
        except DBAPIError as error:
            raise StepFailed(f"cannot split {self.table} by {self.key}: {str(error.orig).strip()}") from None
        ends = enumerate(pairwise([None, *lows[1:], None]), 1)
        return [(str(number), {"low": low, "high": high}) for number, (low, high) in ends]
