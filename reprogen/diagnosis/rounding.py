"""How large a difference between two whole results has to be, to be more than rounding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..engine.graphs import relative_errors
from ..model.graph import Array, Tolerance

# By the narrowest float type on the way. TVM sums in that type, where frameworks widen it.
_LEAST_RTOL = {"float8": 0.25, "bfloat16": 0.1, "float16": 0.03}
_USUAL_RTOL = 1e-4
_MARGIN = 8


def least_rtol(type_names: Iterable[str]) -> float:
    """`type_names` may be any text in which the types occur."""
    text = " ".join(type_names)
    return next((v for name, v in _LEAST_RTOL.items() if name in text), _USUAL_RTOL)


def allowing_for(
    noisy: Sequence[Array], clean: Sequence[Array], least: float
) -> Tolerance:
    """From two results that differ by rounding alone, which can also flip an element."""
    pairs = zip(noisy, clean, strict=False)
    errors = [relative_errors(a, b) for a, b in pairs if a.shape == b.shape]
    finite = [each[np.isfinite(each)] for each in errors]
    noise = max((np.quantile(each, 0.99) for each in finite if each.size), default=0)
    rtol = float(f"{max(least, _MARGIN * noise):.2g}")
    flips = max((int((each > rtol / 2).sum()) for each in errors), default=0)
    return Tolerance(rtol, 4 * flips)


def worst_error(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return np.inf
    return float(relative_errors(got, want).max(initial=0))


def jittered(array: Array, unit: float, generator: np.random.Generator) -> Array:
    """As if it had been rounded in another way a few times."""
    factors = 1 + 4 * unit * generator.uniform(-1, 1, array.shape)
    return np.asarray(array * factors).astype(array.dtype)
