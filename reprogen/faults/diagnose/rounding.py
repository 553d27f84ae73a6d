"""How large a difference between two whole results has to be, to be more than rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ...harness.comparing import least_difference, relative_errors, typical_size
from ...harness.helpers.relax import start_as_nan
from ...kernel.ir.dtypes import bits_of, is_float, roundoff
from ...model.graph import Array, Tolerance

# By the narrowest float type on the way. TVM sums in that type, where frameworks widen it,
# and these cover a sum of some thousand terms.
_LEAST_RTOL = {"bfloat16": 0.1, "float16": 0.03}
_RTOL_OF_TINY_FLOATS, _USUAL_RTOL = 0.25, 1e-4
_MARGIN = 8  # as a kernel's script allows for the noise of the kernel as written


def least_rtol(dtypes: Iterable[str]) -> float:
    rtols = [_USUAL_RTOL]
    for dtype in filter(is_float, dtypes):
        is_tiny = bits_of(dtype) <= 8
        rtols.append(_RTOL_OF_TINY_FLOATS if is_tiny else _LEAST_RTOL.get(dtype, 0))
    return max(rtols)


def allowing_for(
    noisy: Sequence[Array], clean: Sequence[Array], least: float
) -> Tolerance:
    """From two results that differ by rounding alone, which can also flip an element."""
    pairs = zip(noisy, clean, strict=False)
    errors = [_errors(a, b) for a, b in pairs if a.shape == b.shape]
    finite = [each[np.isfinite(each)] for each in errors]
    noise = max((np.quantile(each, 0.99) for each in finite if each.size), default=0)
    rtol = float(f"{max(least, _MARGIN * noise):.2g}")
    flips = max((int((each > rtol / 2).sum()) for each in errors), default=0)
    return Tolerance(rtol, 4 * flips)


def worst_error(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return np.inf
    return float(_errors(got, want).max(initial=0))


def _errors(got: Array, want: Array) -> Array:
    return relative_errors(
        got, want, typical_size(want), 0, least_difference(got.dtype)
    )


def noise_maker(dtypes: Iterable[str]) -> Callable[..., int]:
    """An instrument for a VM. It disturbs each kernel's output, as other rounding might."""
    unit = max(map(roundoff, ["float32", *dtypes]))
    generator = np.random.default_rng(0)

    def disturb(func: Any, name: str, before: bool, result: Any, *args: Any) -> int:
        tensors = [arg for arg in args if hasattr(arg, "copyfrom")]
        if not before and not name.startswith("vm.builtin.") and tensors:
            if "float" in str((output := tensors[-1]).dtype):
                output.copyfrom(_jittered(output.numpy(), unit, generator))
        return start_as_nan(func, name, before, result)

    return disturb


def precision_of(arrays: Iterable[Array]) -> float:
    """The rtol that it takes to compare with values that were saved in a narrow type."""
    floats = (each.dtype for each in arrays if "float" in each.dtype.name)
    return max((2 * float(ml_dtypes.finfo(each).eps) for each in floats), default=0)


def _jittered(array: Array, unit: float, generator: np.random.Generator) -> Array:
    """As if it had been rounded in another way a few times."""
    factors = 1 + 4 * unit * generator.uniform(-1, 1, array.shape)
    return np.asarray(array * factors).astype(array.dtype)
