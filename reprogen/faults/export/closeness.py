"""A script's comparison as the numbers that `assert_allclose`, or a .cu file, is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...harness.comparing import MASK, least_difference
from ...kernel.ir.dtypes import is_float, roundoff


def rtol_after_rounding(rtol: float, dtype: str) -> float:
    """An export rounds the expected values to the output's type, so both sides are rounded."""
    if not (rtol and is_float(dtype)):
        return 0.0
    return float(f"{rtol + 2 * roundoff(dtype):.3g}")


def atol_of(dtype: str, may_flush: bool = True) -> float:
    return float(f"{least_difference(np.dtype(dtype), may_flush):.2g}")


@dataclass(frozen=True)
class Closeness:
    """What the macro `require_close` fills in."""

    tolerances: list[tuple[float, float]]
    """For each output, its rtol and the least difference that counts."""
    mask: str
    """From this magnitude on, a value doesn't count towards the typical size."""


def closeness(
    rtols: Sequence[float],
    dtypes: Sequence[str],
    are_large: bool = False,
    may_flush: bool = True,
) -> Closeness:
    pairs = zip(rtols, dtypes, strict=True)
    return Closeness(
        [
            (rtol_after_rounding(rtol, dtype), atol_of(dtype, may_flush))
            for rtol, dtype in pairs
        ],
        "np.inf" if are_large else f"{MASK:.0f}",
    )
