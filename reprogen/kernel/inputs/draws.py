"""Where an input's values come from, as the NumPy expression that a script evaluates.

RNG is a seeded generator, and COUNT is how many values are wanted.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...model.analysis import Role, Thinning
from ...model.formulas import Dim, Formula
from ..text.formulas import tidy


def in_range(ends: Sequence[Formula], dtype: str, role: Role = Role.IN) -> str:
    low, high = ends
    if role is Role.DISTINCT:
        return f"RNG.permutation(np.arange({low}, {tidy(f'({high}) + 1')}))"
    if "float" in dtype:
        return f"RNG.uniform({low}, {high}, COUNT)"
    return f"RNG.integers({low}, {high}, COUNT, '{dtype}', endpoint=True)"


def one_of(values: Sequence[float]) -> str:
    return f"RNG.choice({_listed(values)}, COUNT)"


def weighted(weights: Mapping[float, Dim]) -> str:
    counts = ", ".join(map(str, weights.values()))
    return f"RNG.choice(np.repeat({_listed(list(weights))}, [{counts}]), COUNT)"


def lone_outliers(outlier: float, rest: float, length: Dim, stride: Dim) -> str:
    """The first row has it last, the second has none, the third has it first, and so on."""
    step = "np.arange(COUNT)" if stride == 1 else f"np.arange(COUNT) // ({stride})"
    period, last = tidy(f"({length}) + 1"), tidy(f"({length}) - 1")
    return f"np.where({step} % ({period}) == {last}, {outlier}, {rest})"


def index_edges(values: Sequence[Dim | float]) -> str:
    return f"RNG.choice([{', '.join(map(str, dict.fromkeys(values)))}], COUNT)"


def _top(high: float) -> float:
    return 2 ** math.floor(math.log2(high))  # type: ignore[no-any-return]


def exact(low: float, high: float, sparse: tuple[int, int, Dim] | None) -> str:
    """Two powers of two. `sparse` is a filler, the terms to keep, and all terms."""
    top = _top(high)
    pair = [-top if low < 0 else max(top / 2, low), top]
    if not sparse:
        return one_of(pair)
    filler, kept, terms = sparse
    if isinstance(terms, int) and 3 * kept >= 2 * terms:
        return one_of([*pair, filler])
    fillers = tidy(f"max(2 * ({terms}) - {2 * kept}, {kept})")
    return weighted({**dict.fromkeys(pair, kept), filler: fillers})


def thinning(
    name: str, shape: Sequence[Dim], terms: Dim, high: float
) -> Thinning | None:
    """If one of the argument's axes is as long as the sum: the last such."""
    axes = [axis for axis, size in enumerate(shape) if size == terms]
    return Thinning(name, axes[-1], _top(high)) if axes else None


def _listed(values: Sequence[float]) -> str:
    text = f"[{', '.join(map(repr, values))}]"
    text = text.replace("inf", "np.inf").replace("nan", "np.nan")
    return f"np.uint64({text})" if _needs_uint64(values) else text


def _needs_uint64(values: Sequence[float]) -> bool:
    """NumPy would take such a list for one of floats."""
    return all(isinstance(each, int) and each >= 0 for each in values) and (
        2**63 <= max(values) < 2**64
    )
