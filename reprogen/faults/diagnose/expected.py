"""The outputs that a user expects, fitted to those that the model has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from ...model.graph import Array


class BadExpectedError(Exception):
    """They can't be this model's, whatever TVM does."""


def fitted_to(known: Sequence[Array], expected: Mapping[int, Array]) -> list[Array]:
    """`known` has the shapes, and the values of the outputs that `expected` leaves out."""
    if max(expected) >= len(known):
        raise BadExpectedError(
            f"it has {len(known)} outputs, but --expected has {max(expected) + 1}. "
            "Save one array for each"
        )
    return [
        _reshaped(expected[number], output, number) if number in expected else output
        for number, output in enumerate(known)
    ]


def _reshaped(array: Array, output: Array, number: int) -> Array:
    """Flattening it, or dropping a batch of one, leaves no doubt of the order."""
    is_flat = array.ndim == 1 and array.size == output.size
    if is_flat or array.squeeze().shape == output.squeeze().shape:
        return _without_underflow(array.reshape(output.shape), output)
    raise BadExpectedError(
        f"its output {number} has the shape {list(output.shape)}, but --expected has "
        f"{list(array.shape)}. Make them match"
    )


def _without_underflow(saved: Array, output: Array) -> Array:
    """Near zero a narrow type has no relative precision, so a value may be one step off."""
    if "float" not in saved.dtype.name or saved.itemsize >= output.itemsize:
        return saved
    step, wide = float(ml_dtypes.finfo(saved.dtype).smallest_subnormal), saved.astype(
        "float64"
    )
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(wide - output) <= step, output, wide)
