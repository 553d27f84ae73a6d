"""What a user's own values mean for the tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from ..analysis.observations import Place, Strain, StrainKind
from ..analysis.values import MASK
from .magnitudes import InputSpace

Supplied = Mapping[str, Any]
"""Arrays, by the names of the kernel's parameters."""
NOTHING_SUPPLIED: Supplied = MappingProxyType({})


def extra_allowance(space: InputSpace, supplied: Supplied) -> float:
    """A curve such as exp magnifies a sum's rounding, and larger values have more of it."""
    ranges = {}
    given = [name for name in space.fills.ranges if np.size(supplied.get(name, ()))]
    for name in space.floats(given):
        every = np.ravel(supplied[name]).view(space.dtype(name))
        values = every[:: (every.size >> 16) | 1].astype("float64")
        # The uniform range with the same mean square.
        size = math.sqrt(3 * np.mean(np.where(np.abs(values) < MASK, values, 0) ** 2))
        low, high = space.ends(name)
        if (factor := size / max(-low, high)) > 1:
            ranges[name] = low * factor, high * factor
    if not ranges:
        return 0
    usual, real = space.usual.found, space.run(ranges).found
    new_strains = real.strains.keys() - usual.strains.keys()
    if any(
        Strain(StrainKind.OVERFLOW, Place(each.effect, each.effect.value))
        in new_strains
        for each in real.sums
    ):
        return math.inf  # whether a sum overflows on the way depends on its order
    sums = real.sum_allowance - usual.sum_allowance
    return max(sums + real.function_allowance - usual.function_allowance, 0)
