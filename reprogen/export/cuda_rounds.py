"""The inputs that a .cu file makes for itself, and the outputs that it expects of them.

The values, the reference and the tolerance are the harness's. Only the drawing differs,
since C++ has to do the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..harness import job, rounding
from ..harness.inputs import blank
from ..harness.trial import Argument, Sample, Trial, evaluate
from ..model.analysis import RANDOM, Role
from .launcher import c_type

CHECKED_ELEMENTS = 256
_FLOAT_LEVELS = 65
_SECOND_OPINION_WORK = 2e8
_LARGEST_INTEGER = 2**53  # that a double holds exactly


@dataclass(frozen=True)
class Fill:
    """Element i is low + step * (hash(i) % levels), or one of `choices`."""

    name: str
    c_type: str
    count: int
    seed: int
    is_output: bool = False
    low: float = 0
    step: float = 1
    levels: int = 0
    """With none, the values count down to `low`."""
    choices: tuple[tuple[float, int], ...] = ()
    """Each value, and the level below which it is taken."""
    table: tuple[int, ...] = ()
    """Every element, in place of all that."""


@dataclass(frozen=True)
class _Describer:
    """Stands in for the random generator in a round's draw, and gives a Fill."""

    fill: Fill

    def uniform(self, low: float, high: float, count: object) -> Fill:
        step = (high - low) / (_FLOAT_LEVELS - 1)
        return replace(self.fill, low=low, step=step, levels=_FLOAT_LEVELS)

    def integers(self, low: int, high: int, *_: object, endpoint: bool) -> Fill:
        low, high = max(low, -_LARGEST_INTEGER), min(high, _LARGEST_INTEGER)
        step = 2 ** max((high - low).bit_length() - 32, 0)
        return replace(self.fill, low=low, step=step, levels=(high - low) // step + 1)

    def choice(self, values: Any, count: object) -> Fill:
        distinct, weights = np.unique(np.asarray(values), return_counts=True)
        if distinct.dtype.kind in "iu":
            distinct = np.clip(
                distinct.astype(float), -_LARGEST_INTEGER, _LARGEST_INTEGER
            )
        choices = zip(distinct.tolist(), weights.cumsum().tolist(), strict=True)
        return replace(self.fill, levels=int(weights.sum()), choices=tuple(choices))

    def permutation(self, values: Any) -> Fill:
        return replace(self.fill, low=int(values[0]))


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


def make_round(trial: Trial, sample: Sample, kind: str, check: bool) -> Round:
    rounds = sample.facts["rounds"]
    draws, first_seed = (
        rounds[RANDOM][1] | rounds[kind][1],
        list(rounds).index(kind) * 64,
    )
    fills = {
        arg.name: _fill(sample, arg, draws.get(arg.name), first_seed + index)
        for index, arg in enumerate(sample.args)
        if arg.shape is not None
    }
    if not check:
        return Round(list(fills.values()), [])
    values = [
        _draw(arg, fills[arg.name], kind) if arg.name in fills else arg.value
        for arg in sample.args
    ]
    rtol = evaluate(rounds[kind][0], sample.sizes)
    inputs = replace(sample, values=values, round=kind, rtol=rtol)
    with np.errstate(all="ignore"):
        expected = trial.hooks.get("own", job.reference)(trial, inputs)
        checks = [
            _check(trial, inputs, arg, list(fills).index(arg.name), expected[arg.name])
            for arg in sample.args
            if arg.name in expected
        ]
    return Round(list(fills.values()), [each for each in checks if each])


def _fill(sample: Sample, arg: Argument, draw: str | None, seed: int) -> Fill:
    fill = Fill(arg.name, c_type(arg.dtype), math.prod(arg.shape), seed)
    if arg.role == Role.OUT:
        return replace(fill, is_output=True)
    names: Any = {"np": np, "RNG": _Describer(fill), "COUNT": fill.count}
    if not str(draw).startswith("RNG."):
        table = evaluate(
            draw, sample.sizes | names | {"RNG": np.random.default_rng(seed)}
        )
        return replace(fill, table=tuple(np.resize(table, fill.count).tolist()))
    described: Fill = evaluate(draw, sample.sizes | names)
    return described


def _draw(arg: Argument, fill: Fill, kind: str) -> Any:
    """The same numbers as `Tensor::fill` in the template."""
    if fill.is_output:
        return np.full(arg.shape, blank(arg.dtype, kind), arg.dtype)
    if fill.table:
        return np.array(fill.table, arg.dtype).reshape(arg.shape)
    index = np.arange(fill.count, dtype="uint32")
    level = _scramble(index + np.uint32(fill.seed * 0x9E3779B9 % 2**32))
    if fill.levels < 2**32:
        level = level % np.uint32(fill.levels) if fill.levels else index[::-1]
    if fill.choices:
        choices, below = zip(*fill.choices, strict=True)
        values = np.array(choices)[np.searchsorted(below, level, side="right")]
    else:
        values = fill.low + fill.step * level.astype("float64")
    if "float" in arg.dtype and arg.dtype != "float64":
        values = values.astype("float32")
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
    scale, rtol = job.typical_size(inputs, want), inputs.rtol
    if trial.analysis.get("sensitive") and inputs.facts["work"] < _SECOND_OPINION_WORK:
        scale, rtol, _ = rounding.allow_for_rounding(trial, inputs, arg.name, want)
    finite = np.isfinite(want.astype(arg.dtype).astype("float64"))
    written = (want != blank(arg.dtype, inputs.round)) | (arg.dtype == "bool")
    usable = (finite & written).ravel()
    spread = np.unique(np.linspace(0, want.size - 1, CHECKED_ELEMENTS).astype(int))
    elements = [(int(i), repr(float(want.flat[i]))) for i in spread if usable[i]]
    if rtol > job.WIDEST_RTOL or not elements:
        return None
    spare = max(1, len(elements) // 50) if "steps" in inputs.facts else 0
    return OutputCheck(tensor, rtol, scale, bool(finite.all()), spare, elements)
