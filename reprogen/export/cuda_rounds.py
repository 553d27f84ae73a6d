"""The inputs that a .cu file makes for itself, and the outputs that it expects of them.

The values, the reference and the tolerance are the harness's. Only the drawing differs,
since C++ has to do the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..harness import job
from ..harness.trial import Argument, Sample, Trial
from ..model.analysis import Role
from .launcher import c_type

CHECKED_ELEMENTS = 256
_FLOAT_LEVELS = 65
_SECOND_OPINION_WORK = 2e8


@dataclass(frozen=True)
class Fill:
    """Element i is low + step * (hash(i) % levels), for `kept` of every 256 elements."""

    name: str
    c_type: str
    count: int
    seed: int
    is_output: bool = False
    low: float = 0
    step: float = 1
    levels: int = 0
    """With none, the values count down to `low`."""
    kept: int = 256
    filler: float = 0


@dataclass(frozen=True)
class OutputCheck:
    tensor: int
    rtol: float
    scale: float
    all_finite: bool
    spare: int
    """How many of the elements may differ."""
    elements: list[tuple[int, str]]


@dataclass(frozen=True)
class Round:
    fills: list[Fill]
    checks: list[OutputCheck]


def make_round(trial: Trial, sample: Sample, number: int, check: bool) -> Round:
    """Round 0 is exact, as in the script."""
    fills = {
        arg.name: _fill(sample, arg, number * 64 + index, exact=number == 0)
        for index, arg in enumerate(sample.args)
        if arg.shape is not None
    }
    if not check:
        return Round(list(fills.values()), [])
    values = [
        _draw(a, fills[a.name]) if a.name in fills else a.value for a in sample.args
    ]
    rtol = sample.facts["rtol" if number else "exact_rtol"]
    inputs = replace(sample, values=values, rtol=rtol)
    expected = (trial.own_reference or job.reference)(trial, inputs)
    checks = [
        _check(trial, inputs, arg, list(fills).index(arg.name), expected[arg.name])
        for arg in sample.args
        if arg.name in expected
    ]
    return Round(list(fills.values()), [each for each in checks if each])


def _fill(sample: Sample, arg: Argument, seed: int, exact: bool) -> Fill:
    fill = Fill(arg.name, c_type(arg.dtype), math.prod(arg.shape), seed, low=arg.low)
    if arg.role in (Role.OUT, Role.DISTINCT):
        return replace(fill, is_output=arg.role == Role.OUT)
    if "float" not in arg.dtype:
        return replace(fill, levels=min(arg.high - arg.low + 1, 2**32))
    if not exact:
        step = (arg.high - arg.low) / (_FLOAT_LEVELS - 1)
        return replace(fill, step=step, levels=_FLOAT_LEVELS)
    (low, high), kept, filler = job.exact_values(sample, arg)
    share = max(1, int(256 * kept))
    return replace(fill, low=low, step=high - low, levels=2, kept=share, filler=filler)


def _draw(arg: Argument, fill: Fill) -> Any:
    """The same numbers as `Tensor::fill` in the template."""
    if fill.is_output:
        return np.full(arg.shape, job.blank(arg.dtype, exact=False)).astype(arg.dtype)
    index = np.arange(fill.count, dtype="uint32")
    bits = _scramble(index + np.uint32(fill.seed * 0x9E3779B9 % 2**32))
    if not fill.levels:
        level = index[::-1]
    else:
        level = bits if fill.levels == 2**32 else bits % np.uint32(fill.levels)
    values = fill.low + fill.step * level.astype(
        "float32" if "float" in arg.dtype else "int64"
    )
    if fill.kept < 256:
        values[_scramble(bits) % 256 >= fill.kept] = fill.filler
    return values.astype(arg.dtype).reshape(arg.shape)


def _scramble(bits: Any) -> Any:
    bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
    return bits ^ (bits >> 16)


def _check(
    trial: Trial, inputs: Sample, arg: Argument, tensor: int, want: Any
) -> OutputCheck | None:
    """None where the reference can't tell a right output from a wrong one."""
    if "float" not in arg.dtype:
        inputs = replace(inputs, rtol=0.0)
    scale, rtol = job.typical_size(want), inputs.rtol
    if inputs.facts["work"] < _SECOND_OPINION_WORK:
        scale, rtol = job.allow_for_rounding(trial, inputs, arg.name, want)
    with np.errstate(over="ignore"):
        finite = np.isfinite(want.astype(arg.dtype).astype("float64"))
    usable = (finite & ~job.unwritten(inputs, want)).ravel()
    spread = np.unique(np.linspace(0, want.size - 1, CHECKED_ELEMENTS).astype(int))
    elements = [(int(i), repr(float(want.flat[i]))) for i in spread if usable[i]]
    if rtol > job.WIDEST_RTOL or not elements or not scale:
        return None
    spare = max(1, len(elements) // 50) if "steps" in inputs.facts else 0
    return OutputCheck(tensor, rtol, scale, bool(finite.all()), spare, elements)
