"""Where an input's values come from.

`str` gives NumPy's way to draw them. In it, RNG is a seeded generator and COUNT is how
many values are wanted. The `.cu` export draws the same values in C++.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .formulas import Dim, Formula


class Draw:
    """Two are equal if they are spelled alike, since a NaN doesn't equal itself."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draw) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(frozen=True, eq=False)
class Fixed(Draw):
    """The value of a scalar."""

    value: int

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, eq=False)
class Uniform(Draw):
    low: Formula
    high: Formula

    def __str__(self) -> str:
        return f"RNG.uniform({self.low}, {self.high}, COUNT)"


@dataclass(frozen=True, eq=False)
class Integers(Draw):
    low: Formula
    high: Formula
    dtype: str

    def __str__(self) -> str:
        ends = f"{self.low}, {self.high}"
        return f"RNG.integers({ends}, COUNT, '{self.dtype}', endpoint=True)"


@dataclass(frozen=True, eq=False)
class Permutation(Draw):
    """Integers that all differ."""

    start: Formula
    stop: Formula

    def __str__(self) -> str:
        return f"RNG.permutation(np.arange({self.start}, {self.stop}))"


@dataclass(frozen=True, eq=False)
class Choice(Draw):
    values: tuple[Formula, ...]
    weights: tuple[Dim, ...] = ()
    """With none, all are as likely."""

    @property
    def listed(self) -> str:
        values = f"[{', '.join(map(_spelled, self.values))}]"
        if any(isinstance(each, int) and 2**63 <= each < 2**64 for each in self.values):
            return f"np.uint64({values})"  # NumPy would take them for floats
        return values

    def __str__(self) -> str:
        values = self.listed
        if self.weights:
            values = f"np.repeat({values}, [{', '.join(map(str, self.weights))}])"
        return f"RNG.choice({values}, COUNT)"


@dataclass(frozen=True, eq=False)
class Table(Draw):
    """Values whose places matter, as any NumPy expression."""

    source: str

    def __str__(self) -> str:
        return self.source


def _spelled(value: Formula) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"np.{value}".replace("np.-", "-np.")
    return str(value)
