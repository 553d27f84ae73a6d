"""The reference for a kernel that has no NumPy form, or was edited: TVM's plain build"""

from __future__ import annotations

import functools
import re
from typing import Any

from .lazy import np, tvm
from .machine import make_target
from .trial import Record


def widened(values: Record, wide: str | None) -> Record:
    """Copies of the arrays, with that type in place of each float type."""
    copies = dict(values)
    for name, value in values.items():
        if hasattr(value, "dtype"):
            is_widened = wide and "float" in value.dtype.name
            copies[name] = value.astype(wide if is_widened else value.dtype)
    return copies


def to_device(values: Record, device: Any) -> Record:
    tensors = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            tensors[name] = tvm.runtime.tensor(value, device)
    return tensors


def run_unscheduled(
    parse: Any, kernel: str, values: Record, wide: str | None
) -> Record:
    tensors = to_device(widened(values, wide), tvm.cpu())
    plain_build(parse, kernel, wide)(*tensors.values())
    return {name: t.numpy() for name, t in tensors.items() if hasattr(t, "numpy")}


@functools.cache
def plain_build(parse: Any, kernel: str, wide: str | None) -> Any:
    """For this CPU, with that float type except in bit patterns."""
    no_dtype = r'(?m)([Bb]uffer\([^"\n]*?\))(?=\)$|, (?!dtype)\w+=)'  # means float32
    narrow = r'(?<!reinterpret\(")(?<=[".])b?float(16|32|8_[a-z0-9]+?)(?=x\d+\b|\b)'
    if wide:
        kernel = re.sub(narrow, wide, re.sub(no_dtype, r'\1, "float32"', kernel))
    settings = {"fast-math-reassoc": True} if wide else {"opt-level": 1}
    with make_target("native", **settings) as target:
        return tvm.tirx.build(parse(kernel), target=target)["main"]
