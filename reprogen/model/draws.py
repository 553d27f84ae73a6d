"""Where an input's values come from.

`str` gives the Python that a script evaluates. In it, RNG is a seeded generator and COUNT
is how many values are wanted. The `.cu` export draws the same values in C++.
"""

from __future__ import annotations

import ast
import functools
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

    def __str__(self) -> str:
        values = f"[{', '.join(map(_spelled, self.values))}]"
        if any(isinstance(each, int) and 2**63 <= each < 2**64 for each in self.values):
            values = f"np.uint64({values})"  # NumPy would take them for floats
        if self.weights:
            values = f"np.repeat({values}, [{', '.join(map(str, self.weights))}])"
        return f"RNG.choice({values}, COUNT)"


@dataclass(frozen=True, eq=False)
class Table(Draw):
    """Values whose places matter, as any NumPy expression."""

    source: str

    def __str__(self) -> str:
        return self.source


@functools.lru_cache(maxsize=1024, typed=True)
def read_draw(stored: int | str) -> Draw:
    """What `str` made. Whatever has no other form is a table. Nothing is executed."""
    if isinstance(stored, int):
        return Fixed(stored)
    draw = _recognised(ast.parse(stored, mode="eval").body)
    return draw if draw and str(draw) == stored else Table(stored)


def _recognised(node: ast.expr) -> Draw | None:
    match node:
        case ast.Call(ast.Attribute(attr="uniform"), [low, high, _]):
            return Uniform(_formula(low), _formula(high))
        case ast.Call(
            ast.Attribute(attr="integers"), [low, high, _, ast.Constant(dtype)]
        ):
            return Integers(_formula(low), _formula(high), str(dtype))
        case ast.Call(ast.Attribute(attr="permutation"), [ast.Call(_, [start, stop])]):
            return Permutation(_formula(start), _formula(stop))
        case ast.Call(ast.Attribute(attr="choice"), [values, _]):
            lists = (each for each in ast.walk(values) if isinstance(each, ast.List))
            ordered = sorted(lists, key=lambda each: each.col_offset)
            read = [tuple(map(_formula, each.elts)) for each in ordered]
            return Choice(*read[:2]) if read else None  # type: ignore[arg-type]
    return None


def _spelled(value: Formula) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"np.{value}".replace("np.-", "-np.")
    return str(value)


def _formula(node: ast.expr) -> Formula:
    text = ast.unparse(node)
    if text in ("np.nan", "np.inf", "-np.inf"):
        return float(text.replace("np.", ""))
    try:
        number = ast.literal_eval(node)
    except ValueError:
        return text
    return number if isinstance(number, int | float) else text
