"""A `skip_limit` may be a share of the items that a step reads, like 1%."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from chainflow.protocols.errors import counted


@dataclass(frozen=True)
class SkipShare:
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.percent:f}%"

    def allowance(self, items: int) -> int:
        """Return how many of so many items may be skipped."""
        return int(Fraction(self.percent) * items / 100)

    def excess(self, skipped: int, read: int) -> str | None:
        """Say by how much a finished load exceeds the share, or return None if it does not."""
        if skipped <= (allowed := self.allowance(read)):
            return None
        return (
            f"{skipped:,} of {counted(read, 'item')} {'is' if skipped == 1 else 'are'} bad,"
            f" but the skip_limit of {self} allows {allowed:,}."
        )
