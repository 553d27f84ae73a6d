"""Whether a mutant is as right as its kernel, by TVM's CPU builds alone.

It shares no input, reference or tolerance with a script. It takes from the analysis only
which arguments are outputs, and which indices are valid.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from reprogen.engine.isolation import isolated
from reprogen.engine.rules import parse_kernel
from reprogen.engine.worker import silence
from reprogen.harness.unscheduled import plain_build
from reprogen.model.analysis import Fill, Role
from reprogen.model.failure import Cause
from reprogen.model.formulas import Sizes, broken_limits, evaluate
from reprogen.model.reproducer import Arg, Reproducer

_SIZES = (1, 2, 7, 18, 37, 70)
_SLOWEST_CALL = 0.3  # seconds
_PATIENCE = 30  # seconds: a mutant that damages the heap may hang, and not crash
_STYLES: dict[str, Callable[[Any], Any]] = {
    "normal": lambda normal: normal,
    "large": lambda normal: normal * 20,
    "small": lambda normal: normal / 500,
    "halves": lambda normal: np.round(normal * 4) / 2,
    "negative": lambda normal: -np.abs(normal) - 1,
    "positive": lambda normal: np.abs(normal) + 0.1,
}


class Truth(Enum):
    INVALID = "TVM refuses it"
    EQUIVALENT = "equivalent"
    WRONG = "wrong"


def truth_about(reproducer: Reproducer, mutant: str) -> Truth:
    """Call it in a worker."""
    silence()
    kernel = reproducer.pair.kernel

    def compare() -> Truth:
        signal.alarm(_PATIENCE)
        try:
            changed = plain_build(parse_kernel, mutant, None)
        except Exception:
            return Truth.INVALID
        builds = (
            changed,
            plain_build(parse_kernel, kernel, None),
            plain_build(parse_kernel, kernel, "float64"),
        )
        differs = any(_differs(builds, *trial) for trial in _trials(reproducer))
        return Truth.WRONG if differs else Truth.EQUIVALENT

    found = isolated(compare)
    return Truth.WRONG if isinstance(found, Cause) else found  # it crashed


def _trials(reproducer: Reproducer) -> Iterator[tuple[list[Any], list[int]]]:
    """Arguments, and the places of the outputs among them."""
    generator, names = np.random.default_rng(7), list(reproducer.pair.variables)
    points = [
        {name: _SIZES[(n + k) % len(_SIZES)] for k, name in enumerate(names)}
        for n in range(len(_SIZES) if names else 0)
    ]
    points = [each for each in points if not broken_limits(reproducer.limits, each)]
    for case, facts in zip(
        reproducer.pair.cases, reproducer.analysis.cases, strict=True
    ):
        outputs = [n for n, fill in enumerate(facts.fill) if fill.role.is_written]
        quick = [s for s in points if evaluate(facts.run_seconds, s) < _SLOWEST_CALL]
        for sizes in [reproducer.samples[0], *quick]:
            for style in _STYLES:
                pairs = zip(case.args, facts.fill, strict=True)
                yield [
                    _value(*each, sizes, style, generator) for each in pairs
                ], outputs


def _value(arg: Arg, fill: Fill, sizes: Sizes, style: str, generator: Any) -> Any:
    if arg.shape is None:
        return evaluate(arg.value, sizes)
    shape = [evaluate(dim, sizes) for dim in arg.shape]
    if fill.role is Role.OUT:
        return np.full(shape, 77, arg.dtype)
    if "float" not in arg.dtype:
        low, high = (evaluate(end, sizes) for end in fill.ends)
        return generator.integers(low, high, shape, arg.dtype, endpoint=True)
    normal = generator.standard_normal(shape, "float32")
    return np.asarray(_STYLES[style](normal)).astype(arg.dtype)


def _differs(builds: Any, values: list[Any], outputs: list[int]) -> bool:
    """Whether the mutant is further from the precise result than rounding can explain."""
    wide = [
        v.astype("float64") if "float" in str(getattr(v, "dtype", "")) else v
        for v in values
    ]
    changed, written, precise = (
        _run(build, given, outputs)
        for build, given in zip(builds, (values, values, wide), strict=True)
    )
    for number, got, usual, want in zip(
        outputs, changed, written, precise, strict=True
    ):
        if not (np.isfinite(usual).all() and np.isfinite(want).all()):
            continue  # these inputs are outside the kernel's domain
        dtype = values[number].dtype
        step = float(ml_dtypes.finfo(dtype).eps) if "float" in dtype.name else 0
        # Twice the kernel's own worst error, and a step of the output's type.
        size = np.abs(want) + np.median(np.abs(want))
        own = np.divide(
            np.abs(usual - want), size, np.zeros_like(size), where=size > 0
        ).max()
        is_close = np.abs(got - want) <= (2 * own + step) * size
        if not (is_close | (got == usual)).all():
            return True
    return False


def _run(build: Any, values: list[Any], outputs: list[int]) -> list[Any]:
    import tvm

    tensors = [tvm.runtime.tensor(v) if hasattr(v, "shape") else v for v in values]
    build(*tensors)
    return [np.atleast_1d(tensors[n].numpy()).astype("float64") for n in outputs]
