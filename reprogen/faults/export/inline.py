"""Small arrays as Python. Private ones stay in their file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...system.errors import ReprogenError

# At some 12 characters each, they still fit a comment on GitHub.
_MOST_ELEMENTS = 2048
_FEW_ELEMENTS = 64


def are_small(values: Sequence[Any]) -> bool:
    return _elements(values) <= _MOST_ELEMENTS


def require_small(values: Sequence[Any], subject: object) -> None:
    if not are_small(values):
        raise ReprogenError(
            f"{subject}: its stored inputs have {_elements(values)} elements, and this form "
            f"holds {_MOST_ELEMENTS}. Shrink them with `reprogen reduce`, or attach the script."
        )


def _elements(values: Sequence[Any]) -> int:
    arrays = (each for each in values if hasattr(each, "shape"))
    return sum(each.size for each in arrays if not _is_all_ones(each))


def inline(value: Any, draws: bool = False) -> str:
    """An expression for an array, or for a list or a number as it is.

    With `draws`, a large array gives way to numbers in its range, from `rng`.
    """
    if isinstance(value, list):
        return f"[{', '.join(inline(each, draws) for each in value)}]"
    if not isinstance(value, np.ndarray):
        return repr(value)
    dtype = f'"{value.dtype.name}"'
    if _is_all_ones(value):
        return f"np.ones({value.shape}, {dtype})"
    if draws and value.size > _FEW_ELEMENTS:
        return f"{_draw_like(value)}.astype({dtype})"
    # NumPy prints the fewest digits that give the same number in its type.
    numbers = ", ".join(str(each) for each in value.ravel())
    numbers = re.sub(r"\b(nan|inf)\b", r"np.\1", numbers)
    text = f"np.array([{numbers}], {dtype})"
    return text if value.ndim == 1 else f"{text}.reshape({value.shape})"


def _draw_like(array: Any) -> str:
    if "float" not in array.dtype.name:
        return (
            f"rng.integers({int(array.min())}, {int(array.max()) + 1}, {array.shape})"
        )
    finite = array[np.isfinite(array)].astype("float64")
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    return f"rng.uniform({low:.2g}, {high:.2g}, {array.shape})"


def _is_all_ones(array: Any) -> bool:
    return bool(array.size > 1 and (array == 1).all())


def loaded(value: Any, dtypes: Mapping[str, str]) -> str:
    """An expression that takes private values from the archive called `private`.

    `value` is as a module script's constants have it: text names an array.
    """
    if isinstance(value, list):
        return f"[{', '.join(loaded(each, dtypes) for each in value)}]"
    if isinstance(value, dict):
        return f"np.ones({value['ones']}, {value['dtype']!r})"
    if isinstance(value, str):
        return f"private[{value!r}].view({dtypes[value]!r})"
    return repr(value)


def needs_private_file(name: str) -> str:
    return f"it reads {name} from the current folder. That file is private: it holds your real values"
