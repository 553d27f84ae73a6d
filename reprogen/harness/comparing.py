"""When an element is right"""

from __future__ import annotations

from typing import Any

from .lazy import np

MASK = 6e4  # a value this large is likely to stand for minus infinity, as in a mask
LEAST_NORMAL = 1.2e-38  # of float32: a GPU flushes what is smaller to zero


def typical_size(values: Any, are_large: bool = False) -> float:
    """The upper quartile of the magnitudes, without zeros and a mask's values."""
    step = (np.size(values) >> 16) | 1  # an odd one meets all columns
    sizes = np.abs(np.ravel(values)[::step].astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    # Among values that are large on purpose, only the very largest can be a mask's.
    mask = sizes.max(initial=MASK) if are_large else MASK
    plain = sizes[sizes < mask]
    if not plain.size:
        plain = np.append(sizes, 0)
    return float(np.quantile(plain, 0.75))


def least_difference(dtype: Any, may_flush: bool = True) -> float:
    """Near zero a type has no relative precision, so a value may be two steps off."""
    if "float" not in dtype.name or dtype.name.endswith("fnu"):  # e8m0fnu has no zero
        return 0.0
    step = float(np.nextafter(dtype.type(0), dtype.type(1)))
    return max(2 * step, LEAST_NORMAL if may_flush else 0)


def relative_errors(got: Any, want: Any, scale: float, rtol: float, atol: float) -> Any:
    """Each error as a share of |want| + scale. That of a wrong integer is infinite."""
    if "float" not in got.dtype.name:
        return np.where(got == want, 0.0, np.inf)
    is_narrow = max(got.itemsize, want.itemsize) <= 4 and "float" in want.dtype.name
    wide = "float32" if is_narrow and scale < 1e30 else "float64"  # for speed

    def rounded(values: Any) -> Any:
        return values.astype(got.dtype).astype(wide)

    with np.errstate(all="ignore"):
        actual = got.astype(wide).ravel()
        expected = want.astype(wide).ravel()
        sizes = np.abs(expected) + scale
        errors = np.maximum(np.abs(actual - expected) - atol, 0) / sizes
        # An element is right too if a value within rtol rounds to it, or both are NaN.
        doubtful = np.flatnonzero(~(errors <= rtol))
        actual, expected = actual[doubtful], expected[doubtful]
        slack = np.nan_to_num(rtol * sizes[doubtful], posinf=0)
        low, high = rounded(expected - slack), rounded(expected + slack)
        right = (low <= actual) & (actual <= high)
        right |= np.isnan(actual) & np.isnan(rounded(expected))
        right |= np.abs(actual - expected) <= atol
    errors[doubtful[right]] = 0
    errors[doubtful[np.isnan(errors[doubtful])]] = np.inf
    return errors.reshape(got.shape)


def mismatch(name: str, got: Any, want: Any, errors: Any, rtol: float) -> list[str]:
    """In words: how many elements are wrong, and the worst."""
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = f"{(errors > rtol).sum()} of {errors.size} elements of {name} differ"
    return [count, f"worst at {list(at)}: got {got[at]!s}, expected {want[at]!s}"]
