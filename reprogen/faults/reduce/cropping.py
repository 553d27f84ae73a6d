"""Stored arrays, cut down to smaller shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...model.graph import Array, is_ones, ones


def smaller_sizes(size: int) -> list[int]:
    """The smallest first."""
    sizes = dict.fromkeys([1, 2, 3, size // 8, size // 2, size // 2 + 1, size * 3 // 4])
    return sorted(each for each in sizes if 0 < each < size)


def cropped(array: Array, shape: Sequence[int], from_the_end: bool = False) -> Array:
    """It raises a ValueError if `shape` is not within the array's."""
    corner = []
    for have, want in zip(array.shape, shape, strict=True):
        if want > have:
            raise ValueError(f"{want} is more than {have}")
        corner.append(slice(have - want, have) if from_the_end else slice(want))
    if is_ones(array):
        return ones(shape, array.dtype.name)
    return np.array(array[tuple(corner)])
