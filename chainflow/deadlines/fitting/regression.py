"""Fit values to columns by least squares, one column at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

Column = Sequence[float]
# A column that is this close to a sum of the earlier ones adds nothing but rounding errors.
MIN_NEW_SHARE = 1e-6


def dot(first: Column, second: Column) -> float:
    return float(sum(map(mul, first, second)))


@dataclass(frozen=True)
class Regression:
    """A least-squares fit. Each new column is made orthogonal to the earlier ones, which need no refitting."""

    residuals: Column
    # Orthonormal columns that span the given ones.
    basis: Sequence[Column] = ()
    # The values, and each given column, as sums of the basis.
    _weights: Sequence[float] = ()
    _shares: Sequence[Sequence[float]] = ()

    def with_column(self, column: Column) -> "Regression":
        """Return the fit with one more column, or this same fit if the column is nothing new."""
        rest, shares = column, []
        for earlier in self.basis:
            shares.append(share := dot(rest, earlier))
            rest = [value - share * part for value, part in zip(rest, earlier, strict=True)]
        if (square := dot(rest, rest)) <= MIN_NEW_SHARE * dot(column, column):
            return self
        length = math.sqrt(square)
        unit = [value / length for value in rest]
        weight = dot(self.residuals, unit)
        return Regression(
            [residual - weight * part for residual, part in zip(self.residuals, unit, strict=True)],
            [*self.basis, unit],
            [*self._weights, weight],
            [*self._shares, [*shares, length]],
        )

    def coefficients(self) -> list[float]:
        """Return the coefficient of each column, in the order in which they were added."""
        found = list(self._weights)
        for index, shares in reversed(list(enumerate(self._shares))):
            found[index] /= shares[index]
            for earlier in range(index):
                found[earlier] -= shares[earlier] * found[index]
        return found
