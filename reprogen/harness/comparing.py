"""When an output is right: the one comparison, for kernels, modules and diagnoses"""

from __future__ import annotations

from typing import Any

import numpy as np

MASK = 6e4  # a value this large is likely to stand for minus infinity, as in a mask
WIDEST_RTOL = 0.25  # a wider tolerance can refute a result, but not confirm it
LEAST_NORMAL = 1.2e-38  # of float32: a GPU flushes what is smaller to zero


def typical_size(values: Any, are_large: bool = False) -> float:
    """The upper quartile of the magnitudes, without zeros and without a mask's values.

    Among values that `are_large` on purpose, only the very largest can be a mask's.
    Where there are no others, the large ones count.
    """
    some = np.ravel(values)[
        :: (np.size(values) >> 16) | 1
    ]  # an odd step meets all columns
    sizes = np.abs(some.astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    plain = sizes[sizes < (sizes.max(initial=MASK) if are_large else MASK)]
    return float(np.quantile(plain if plain.size else np.append(sizes, 0), 0.75))


def least_difference(dtype: Any, may_flush: bool = True) -> float:
    """Near zero a type has no relative precision, so a value may be two steps off."""
    if "float" not in dtype.name or dtype.name.endswith("fnu"):  # e8m0fnu has no zero
        return 0.0
    step = np.nextafter(dtype.type(0), dtype.type(1))
    return max(2 * float(step), LEAST_NORMAL if may_flush else 0)


def relative_errors(
    got: Any, want: Any, scale: float, rtol: float = 0, atol: float | None = None
) -> Any:
    """Each element's error, as a share of |want| + scale. One that is over rtol is wrong.

    The error is 0 if a value within rtol rounds to `got` in its own type. It is infinite for
    a wrong integer, NaN or infinity.
    """
    if "float" not in got.dtype.name:
        return np.where(got == want, 0.0, np.inf)
    fits_float32 = max(got.itemsize, want.itemsize) <= 4 and scale < 1e30
    wide = "float32" if fits_float32 and "float" in want.dtype.name else "float64"
    atol = least_difference(got.dtype) if atol is None else atol
    with np.errstate(all="ignore"):
        actual, expected = got.astype(wide).ravel(), want.astype(wide).ravel()
        sizes = np.abs(expected) + scale
        errors = np.maximum(np.abs(actual - expected) - atol, 0) / sizes
        doubtful = np.flatnonzero(~(errors <= rtol))  # so a NaN is too
        actual, expected, error = actual[doubtful], expected[doubtful], errors[doubtful]
        slack = np.nan_to_num(rtol * sizes[doubtful], posinf=0)
        low, high = (expected - slack).astype(got.dtype), (expected + slack).astype(
            got.dtype
        )
        is_right = (low.astype(wide) <= actual) & (actual <= high.astype(wide))
        is_right |= np.isnan(actual) & np.isnan(expected.astype(got.dtype).astype(wide))
        is_right |= np.abs(actual - expected) <= atol
    errors[doubtful] = np.where(is_right, 0, np.where(np.isnan(error), np.inf, error))
    return errors.reshape(got.shape)


def mismatch(
    name: str, got: Any, want: Any, errors: Any, rtol: float
) -> tuple[str, str]:
    """In words: how many elements are wrong, and the worst. The second quotes values."""
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = f"{(errors > rtol).sum()} of {errors.size} elements of {name} differ"
    return count, f"worst at {list(at)}: got {got[at]!s}, expected {want[at]!s}"
