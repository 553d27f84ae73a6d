"""The inputs that a .cu file makes for itself, and the outputs that it expects of them.

The values, the reference and the tolerance are the harness's. Only the drawing differs,
since C++ has to do the same.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...harness.comparing import typical_size
from ...harness.helpers import rounding
from ...harness.helpers.own_reference import outputs_of
from ...harness.inputs import Inputs, Round, blank
from ...harness.samples import Argument, Sample
from ...harness.trial import Record, Trial
from ...harness.verdict import WIDEST_RTOL
from ...model.analysis import PlannedRound, Role
from ...model.draws import Choice, Draw, Integers, Permutation, Uniform
from ...model.formulas import evaluate
from ...model.reproducer import Reproducer
from .closeness import atol_of, rtol_after_rounding
from .launcher import c_type

# Of each output. Their expected values are spelled out in the file.
CHECKED_ELEMENTS = 256
# So the steps are powers of two, which C++ and NumPy round alike.
_FLOAT_LEVELS = 65
# Multiply-adds. Beyond that, NumPy takes too long in the kernel's own narrow types.
_SECOND_OPINION_WORK = 2e8
_LARGEST_INTEGER = 2**53  # that a double holds exactly


@dataclass(frozen=True)
class Filling:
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
class OutputCheck:
    tensor: int
    rtol: float
    atol: float
    all_finite: bool
    spare: int
    """How many of the elements may differ."""
    elements: list[tuple[int, str]]


@dataclass(frozen=True)
class CudaRound:
    fills: list[Filling]
    checks: list[OutputCheck]


@dataclass(frozen=True)
class JobReference:
    """The one that a script's own job has."""

    reproducer: Reproducer
    job: Any
    trial: Trial

    def outputs(self, inputs: Inputs) -> Record:
        if self.reproducer.reference:
            return outputs_of(self.job.supplied_reference, self.trial, inputs)
        every = self.job.expected(self.trial, inputs)
        return {name: every[name] for name in inputs.sample.outputs}


def make_round(
    reference: JobReference, sample: Sample, planned: PlannedRound, check: bool
) -> CudaRound:
    names = [
        each.name for each in reference.reproducer.analysis.cases[sample.case].rounds
    ]
    draws, first_seed = planned.draws, names.index(planned.name) * 64
    # The job's own, which fills a table, and from which a second look draws more.
    own = reference.job.rounds(reference.trial, sample)
    kind = next(each for each in own if each.name == planned.name)
    fills = {
        arg.name: _fill(sample, arg, draws.get(arg.name), kind, first_seed + index)
        for index, arg in enumerate(sample.arguments)
        if arg.shape is not None
    }
    if not check:
        return CudaRound(list(fills.values()), [])
    values = {
        arg.name: _draw(arg, fills[arg.name], kind) if arg.name in fills else arg.value
        for arg in sample.arguments
    }
    inputs = Inputs(sample, kind, values)
    with np.errstate(all="ignore"):
        expected = reference.outputs(inputs)
        checks = [
            _check(
                reference, inputs, arg, list(fills).index(arg.name), expected[arg.name]
            )
            for arg in sample.arguments
            if arg.name in expected
        ]
    return CudaRound(list(fills.values()), [each for each in checks if each])


def _fill(
    sample: Sample, arg: Argument, draw: Draw | None, kind: Round, seed: int
) -> Filling:
    fill = Filling(arg.name, c_type(arg.dtype), math.prod(arg.shape), seed)
    if arg.role == Role.OUT:
        return replace(fill, is_output=True)

    def number(formula: object) -> Any:
        """As a double holds it."""
        value = evaluate(formula, sample.sizes)
        if isinstance(value, int):
            return max(-_LARGEST_INTEGER, min(value, _LARGEST_INTEGER))
        return value

    match draw:
        case Uniform(low, high):
            start, end = evaluate(low, sample.sizes), evaluate(high, sample.sizes)
            step = (end - start) / (_FLOAT_LEVELS - 1)
            return replace(fill, low=start, step=step, levels=_FLOAT_LEVELS)
        case Integers(low, high):
            width = number(high) - number(low)
            step = 2 ** max(width.bit_length() - 32, 0)  # the hash has 32 bits
            return replace(fill, low=number(low), step=step, levels=width // step + 1)
        case Permutation(start):
            return replace(fill, low=number(start))
        case Choice(values, weights):
            below = list(
                itertools.accumulate(map(number, weights or [1] * len(values)))
            )
            choices = tuple(zip(map(number, values), below, strict=True))
            return replace(fill, levels=below[-1], choices=choices)
    table = kind.draws[arg.name](np.random.default_rng(seed), fill.count)
    return replace(fill, table=tuple(np.resize(table, fill.count).tolist()))


def _draw(arg: Argument, fill: Filling, kind: Round) -> Any:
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
    reference: JobReference, inputs: Inputs, arg: Argument, tensor: int, want: Any
) -> OutputCheck | None:
    """None where the reference can't tell a right output from a wrong one."""
    scale = typical_size(want, inputs.round.is_further)
    rtol, analysis = inputs.round.rtol_of(arg.name), reference.reproducer.analysis
    facts = analysis.cases[inputs.sample.case]
    is_quick = evaluate(facts.work, inputs.sample.sizes) < _SECOND_OPINION_WORK
    if analysis.sensitive and is_quick:
        own_outputs = getattr(reference.job, "expected", None)
        scale, rtol, _ = rounding.allow_for_rounding(
            reference.trial, inputs, arg.name, want, own_outputs
        )
    want, rtol = want.astype(arg.dtype), rtol_after_rounding(rtol, arg.dtype)
    finite = np.isfinite(want.astype("float64"))
    written = (want != blank(arg.dtype, inputs.round)) | (arg.dtype == "bool")
    usable = (finite & written).ravel()
    spread = np.unique(np.linspace(0, want.size - 1, CHECKED_ELEMENTS).astype(int))
    elements = [(int(i), repr(float(want.flat[i]))) for i in spread if usable[i]]
    if rtol > WIDEST_RTOL or not elements:
        return None
    spare = max(1, int(len(elements) * rounding.MOST_FLIPPED)) if facts.steps else 0
    atol = rtol * scale + atol_of(arg.dtype)
    return OutputCheck(tensor, rtol, atol, bool(finite.all()), spare, elements)
