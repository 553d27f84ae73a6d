"""The inputs of each round, and the guards around them"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import mmap
from typing import Any

import numpy as np

from .lazy import tvm
from .trial import Argument, Sample, evaluate


def make_inputs(sample: Sample, kind: str, seed: int, number: int) -> Sample:
    values, rounds = [], sample.facts["rounds"]
    draws = rounds["random"][1] | rounds[kind][1]
    thinned, axis, top = sample.facts.get("thinned", (None, 0, 0))
    for index, arg in enumerate(sample.args):
        value = draws.get(arg.name, arg.value) if arg.shape is None else arg.value
        if arg.role == "out":
            value = np.full(arg.shape, blank(arg.dtype, kind), arg.dtype)
        elif value is None:
            names: Any = {"np": np, "RNG": np.random.default_rng([seed, number, index])}
            # A larger tensor repeats this many values: a prime, so that no row does.
            names |= {"COUNT": int(min(np.prod(arg.shape), 1_000_003)), **sample.sizes}
            value = np.resize(eval(draws[arg.name], names).astype(arg.dtype), arg.shape)
            if kind == "exact" and arg.name == thinned:
                np.moveaxis(value, axis, 0)[[0, -1]] = top  # a sum's ends are kept
        values.append(value)
    rtols, given = {}, rounds[kind][0]  # it is one for all outputs, or one for each
    for name in (arg.name for arg in sample.args if "out" in arg.role):
        rtols[name] = evaluate(
            given[name] if isinstance(given, dict) else given, sample.sizes
        )
    return dataclasses.replace(sample, values=values, round=kind, rtols=rtols)


def blank(dtype: str, kind: str) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    pattern = np.iinfo(dtype).max // 3 if "int" in dtype else 0
    return np.nan if "float" in dtype else pattern + (kind == "exact")


def to_device(values: list[Any], device: Any) -> list[Any]:
    return [tvm.runtime.tensor(v, device) if hasattr(v, "shape") else v for v in values]


@contextlib.contextmanager
def guarded(arg: Argument, array: Any, device: Any, traps: bool) -> Any:
    """The array on the device, between two bands that the kernel must leave alone."""
    band = 1 << 16  # bytes: whole pages on every system
    data, filler = array.ravel().view("uint8"), 0xA5 if "out" in arg.role else 0xFF
    pages = mmap.mmap(-1, (data.size // band + 3) * band, access=mmap.ACCESS_COPY)
    start = (len(pages) - band - data.size) // 64 * 64  # as TVM wants it aligned
    memory, end = np.frombuffer(pages, "uint8"), start + data.size
    memory[:start], memory[start:end], memory[end:] = filler, data, filler
    if traps:  # on the CPU, so that even a read of the last band is fatal
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[-band:].ctypes.data), band, 0)
    whole = tvm.runtime.from_dlpack(memory) if traps else to_device([memory], device)[0]
    view = whole._create_view(array.shape, str(array.dtype), start)
    # A kernel refuses a DLTensor's byte_offset, so add that to its pointer instead.
    fields = (ctypes.c_uint64 * 6).from_address(view.__chandle__() + 24)
    fields[0], fields[5] = fields[0] + fields[5], 0
    yield view
    after = memory[:-band] if traps else whole.numpy()
    if (after[:start] != filler).any() or (after[end:] != filler).any():
        raise RuntimeError(f"the kernel wrote outside `{arg.name}`")
    if "out" not in arg.role and not np.array_equal(after[start:end], data):
        raise RuntimeError(f"the kernel wrote to its input `{arg.name}`")
