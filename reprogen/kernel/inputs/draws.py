"""The draws that rounds are made of."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...model.analysis import Role, Thinning
from ...model.draws import Choice, Draw, Integers, Permutation, Table, Uniform
from ...model.formulas import Dim, Formula
from ..ir.dtypes import is_float
from ..ir.formulas import tidy


def in_range(ends: Sequence[Formula], dtype: str, role: Role = Role.IN) -> Draw:
    low, high = ends
    if role is Role.DISTINCT:
        return Permutation(low, tidy(f"({high}) + 1"))
    return Uniform(low, high) if is_float(dtype) else Integers(low, high, dtype)


def weighted(weights: Mapping[float, Dim]) -> Draw:
    return Choice(tuple(weights), tuple(weights.values()))


def lone_outliers(outlier: float, rest: float, length: Dim, stride: Dim) -> Draw:
    """The first row has it last, the second has none, the third has it first, and so on."""
    step = "np.arange(COUNT)" if stride == 1 else f"np.arange(COUNT) // ({stride})"
    period, last = tidy(f"({length}) + 1"), tidy(f"({length}) - 1")
    return Table(f"np.where({step} % ({period}) == {last}, {outlier}, {rest})")


def exact(low: float, high: float, sparse: tuple[int, int, Dim] | None) -> Draw:
    """Two powers of two. `sparse` is a filler, the terms to keep, and all terms."""
    top = _top(high)
    pair = -top if low < 0 else max(top / 2, low), top
    if not sparse:
        return Choice(pair)
    filler, kept, terms = sparse
    if isinstance(terms, int) and 3 * kept >= 2 * terms:
        return Choice((*pair, filler))
    fillers = tidy(f"max(2 * ({terms}) - {2 * kept}, {kept})")
    return weighted({**dict.fromkeys(pair, kept), filler: fillers})


def thinning(
    name: str, shape: Sequence[Dim], terms: Dim, high: float
) -> Thinning | None:
    """If one of the argument's axes is as long as the sum: the last such."""
    axes = [axis for axis, size in enumerate(shape) if size == terms]
    return Thinning(name, axes[-1], _top(high)) if axes else None


def _top(high: float) -> float:
    return 2 ** math.floor(math.log2(high))  # type: ignore[no-any-return]
