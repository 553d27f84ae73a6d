"""Seeded, valid inputs, and a call of the kernel on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .spec import Record, Sample


def is_float(dtype: Any) -> bool:
    return "float" in str(dtype)


def make_inputs(sample: Sample, seed: list[int], exact: bool) -> list[Any]:
    """A value for each argument. With `exact`, few enough bits that sums don't round."""
    values = []
    for index, arg in enumerate(sample.args):
        rng = np.random.default_rng([*seed, index])
        shape, dtype = arg["shape"], arg["dtype"]
        if shape is None or "value" in arg:
            values.append(arg["value"])
            continue
        low, high = arg["range"] or (0, 0)
        if arg["role"] == "out":
            value = unwritten(shape, dtype, exact)
        elif arg["role"] == "distinct":
            value = low + rng.choice(high - low + 1, shape, replace=False)
        elif not is_float(dtype):
            value = rng.integers(low, high, shape, dtype, endpoint=True)
        elif exact:
            value = exact_values(rng, arg, sample)
        else:
            value = rng.random(shape, "float32") * (high - low) + low
        values.append(np.asarray(value).astype(dtype, copy=False))
    return values


def exact_values(rng: Any, arg: Record, sample: Sample) -> Any:
    """Two powers of two. One operand of the longest sum is thinned, so that it stays small."""
    shape, (low, high) = arg["shape"], arg["range"]
    top = 2.0 ** math.floor(math.log2(high))
    pair = np.array([-top if low < 0 else max(top / 2, low), top], "float32")
    value = pair[rng.integers(0, 2, shape, "uint8")]
    name, filler, kept = sample.facts.get("sparse", (None, 0, 0))
    if name == arg["name"] and shape:
        terms = sample.fact("terms")
        value[rng.random(shape, "float32") > min(2 / 3, kept / max(terms, 1))] = filler
        for axis in [a for a, size in enumerate(shape) if size == terms][-1:]:
            ends = np.moveaxis(
                value, axis, 0
            )  # where terms get dropped: never left empty
            ends[0] = ends[-1] = top
    return value


def unwritten(shape: Any, dtype: Any, exact: bool) -> Any:
    """What an output holds beforehand: NaN, or a pattern that changes between rounds."""
    if str(dtype) == "bool":
        return np.full(shape, exact)
    if is_float(dtype):
        return np.full(shape, np.nan, "float32").astype(dtype)
    return np.full(shape, int(np.iinfo(dtype).max) // 3 + exact, dtype)


def to_device(values: list[Any], device: Any) -> list[Any]:
    import tvm

    return [
        tvm.runtime.tensor(v, device) if isinstance(v, np.ndarray) else v
        for v in values
    ]


def run_once(
    lib: Any, sample: Sample, tensors: list[Any], device: Any
) -> dict[str, Any]:
    """Call the kernel and fetch what it may have written, by argument name."""
    lib["main"](*tensors)
    device.sync()
    pairs = zip(sample.args, tensors, strict=True)
    return {
        arg["name"]: t.numpy() for arg, t in pairs if arg["role"] in ("out", "inout")
    }
