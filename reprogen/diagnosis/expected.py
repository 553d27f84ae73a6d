"""The outputs that a user expects, fitted to those that the model has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..model.graph import Array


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
        return array.reshape(output.shape)
    raise BadExpectedError(
        f"its output {number} has the shape {list(output.shape)}, but --expected has "
        f"{list(array.shape)}. Make them match"
    )
