"""The inputs of each round, and the guards around them"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import math
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .trial import Argument, Sample, evaluate, tvm

POOL = 1_000_003  # a larger tensor repeats this many values: a prime, so no row does
LABELS = {"special": "special values, for which TIR leaves much undefined"}
BAND = 1 << 16  # bytes on either side of a tensor: whole pages on every system


def make_inputs(sample: Sample, kind: str, seed: int, number: int) -> Sample:
    """The sample with the values of one of the rounds in ANALYSIS."""
    values, (rtol, draws) = [], sample.facts["rounds"][kind]
    thinned, terms = sample.facts.get("thinned", (None, 0))
    for index, arg in enumerate(sample.args):
        rng, value = np.random.default_rng([seed, number, index]), arg.value
        if arg.role == "out":
            value = np.full(arg.shape, blank(arg.dtype, kind), arg.dtype)
        elif arg.shape is None and arg.name in draws:  # a flag
            [value] = draws[arg.name]
        elif arg.shape is not None and value is None:
            value = draw(rng, arg, draws.get(arg.name, arg.ends), sample.sizes)
            axes = np.flatnonzero(np.equal(arg.shape, evaluate(terms, sample.sizes)))
            if kind == "exact" and arg.name == thinned and axes.size:  # a sum's ends
                np.moveaxis(value, axes[-1], 0)[[0, -1]] = max(draws[arg.name])
        values.append(value)
    label = "supplied inputs" if sample.supplied else LABELS.get(kind, f"{kind} inputs")
    inputs = dataclasses.replace(sample, values=values, round=kind, label=label)
    inputs.rtol = evaluate(rtol, sample.sizes)
    return inputs


def draw(rng: Any, arg: Argument, source: Any, sizes: dict[str, int]) -> Any:
    """From a range (low, high), a list of values, or a dict of them with weights."""
    count = math.prod(arg.shape)
    if not isinstance(source, tuple):
        weights = source if isinstance(source, dict) else dict.fromkeys(source, 1)
        shares = np.array([evaluate(weight, sizes) for weight in weights.values()])
        choices = np.array(list(weights), float if "float" in arg.dtype else arg.dtype)
        pool = rng.choice(choices, min(count, POOL), p=shares / shares.sum())
    else:
        low, high = (evaluate(end, sizes) for end in source)
        if arg.role == "distinct":
            pool = low + rng.choice(high - low + 1, count, replace=False)
        elif "float" in arg.dtype:
            pool = rng.uniform(low, high, min(count, POOL))
        else:
            pool = rng.integers(low, high, min(count, POOL), arg.dtype, endpoint=True)
    return np.resize(pool.astype(arg.dtype), arg.shape)


def blank(dtype: str, kind: str) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    if "float" in dtype:
        return np.float32("nan")
    return (dtype != "bool" and np.iinfo(dtype).max // 3) + (kind == "exact")


def to_device(values: list[Any], device: Any) -> list[Any]:
    return [tvm.runtime.tensor(v, device) if hasattr(v, "shape") else v for v in values]


@contextlib.contextmanager
def guarded(arg: Argument, array: Any, device: Any, traps: bool) -> Iterator[Any]:
    """The array on the device, between two bands that the kernel must leave alone."""
    data, filler = array.ravel().view("uint8"), 0xA5 if "out" in arg.role else 0xFF
    pages = mmap.mmap(-1, (data.size // BAND + 3) * BAND, access=mmap.ACCESS_COPY)
    memory = np.frombuffer(pages, "uint8")
    start = (memory.size - BAND - data.size) // 64 * 64  # as TVM wants it aligned
    end = start + data.size
    memory[:start], memory[start:end], memory[end:] = filler, data, filler
    if traps and os.name == "posix":  # so that even a read of the last band is fatal
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[-BAND:].ctypes.data), BAND, 0)
        whole = tvm.runtime.from_dlpack(memory[:-BAND])
    else:
        whole = tvm.runtime.tensor(memory, device)
    view = whole._create_view(array.shape, str(array.dtype), start)
    # A kernel refuses a DLTensor's byte_offset, so add that to its pointer instead.
    fields = (ctypes.c_uint64 * 6).from_address(view.__chandle__() + 24)
    fields[0], fields[5] = fields[0] + fields[5], 0
    yield view
    after = whole.numpy()
    for side, band in (("before", after[:start]), ("after", after[end:])):
        if (band != filler).any():
            raise RuntimeError(f"the kernel wrote to the memory {side} `{arg.name}`")
    if "out" not in arg.role and not np.array_equal(after[start:end], data):
        raise RuntimeError(f"the kernel wrote to its input `{arg.name}`")
