"""A pair and the user's settings to a Reproducer."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import ReprogenError
from ..harness.build import BUILT_IN_SCHEDULES
from ..harness.spec import UsageError, broken_limits, evaluate, with_values
from ..kernel.analysis import analyse
from ..kernel.digest import func_hash
from ..kernel.samplers import Sampler, draw
from ..kernel.samples import DEFAULT_COUNT, fit, propose
from ..kernel.syntax import entry_of, read_function
from ..model import DEFAULT_TARGET, Pair, Reproducer
from ..script.supplied import pack_arrays


@dataclass(frozen=True)
class Settings:
    target: str = DEFAULT_TARGET
    values: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sample_count: int = DEFAULT_COUNT
    sampler: tuple[Sampler, int] | None = None
    arrays: Mapping[str, Any] = field(default_factory=dict)
    reference: str | None = None
    schedules: Mapping[str, str] = field(default_factory=dict)
    schedule: str = "dlight"
    top_k: int = 1
    tune: Callable[[Reproducer], Reproducer] | None = None
    """Adds schedules from databases."""


def assemble(
    pair: Pair, name: str, settings: Settings
) -> tuple[Reproducer, dict[str, bytes]]:
    """The reproducer for the script called `name`, and the files that go beside it."""
    values = {v: settings.values[v] for v in pair.variables if v in settings.values}
    arrays: dict[str, Any] = {}
    if settings.arrays:
        pair, arrays, fixed = _fit_arrays(pair, name, settings.arrays)
        values.update({variable: [size] for variable, size in fixed.items()})
    choose = functools.partial(_choose_samples, pair, name, values, settings)
    samples, analysis = analyse(pair, choose, frozenset(arrays))
    inputs, files = pack_arrays(arrays, name) if arrays else (None, {})
    reproducer = Reproducer(
        pair,
        func_hash(pair.kernel),
        tuple(samples),
        analysis,
        settings.target,
        schedule=settings.schedule,
        schedules=dict(settings.schedules),
        reference=settings.reference,
        inputs=inputs,
    )
    reproducer = settings.tune(reproducer) if settings.tune else reproducer
    if reproducer.schedule not in (*BUILT_IN_SCHEDULES, *reproducer.schedules):
        reproducer = replace(
            reproducer, schedule="dlight"
        )  # no database has this kernel
    return reproducer, files


def _choose_samples(
    pair: Pair,
    name: str,
    values: Mapping[str, Sequence[int]],
    settings: Settings,
    limits: list[str],
) -> list[dict[str, int]]:
    if settings.sampler:
        samples = fit(draw(*settings.sampler, pair.variables), (), pair.bounds, limits)
    else:
        shared = propose(pair.scope or list(pair.variables), settings.sample_count)
        proposals = [{v: sample[v] for v in pair.variables} for sample in shared]
        samples = fit(proposals, pair.cases, pair.bounds, limits)
    if not values:
        return samples
    keepable = [limit for limit in limits if not broken_limits([limit], samples[0])]
    try:
        chosen = with_values(
            samples[1:] + samples[:1], values, [*pair.bounds, *keepable]
        )
    except UsageError as error:
        raise ReprogenError(f"{name}: {error}, or leave it out with --only.") from None
    return [
        sample for index, sample in enumerate(chosen) if sample not in chosen[:index]
    ]


def _fit_arrays(
    pair: Pair, name: str, arrays: Mapping[str, Any]
) -> tuple[Pair, dict[str, Any], dict[str, int]]:
    """The pair cut down to the case that the arrays fit; its tensors; the sizes they fix."""
    names = [
        param.name for param in read_function(entry_of(ast.parse(pair.kernel))).params
    ]
    positions = {f"arr_{index}": param for index, param in enumerate(names)}
    given = {
        positions.get(key, key): np.asarray(value) for key, value in arrays.items()
    }
    for case in pair.cases if set(given) <= set(names) else ():
        args = dict(zip(names, case.args, strict=True))
        tensors = {
            key: value for key, value in given.items() if args[key].shape is not None
        }
        sizes: dict[str, int] = {}
        for key, value in given.items():
            shape = args[key].shape
            if (
                shape is None
                and value.size == 1
                and args[key].value not in pair.variables
            ):
                args[key] = replace(args[key], value=value.item())
            elif value.size == 1 or shape is not None:
                pairs = (
                    zip(shape, value.shape, strict=False)
                    if shape is not None
                    else [(args[key].value, value.item())]
                )
                sizes.update(
                    {
                        str(dim): int(size)
                        for dim, size in pairs
                        if dim in pair.variables
                    }
                )
        try:
            fits = all(
                tuple(evaluate(dim, sizes) for dim in args[key].shape or ())
                == value.shape
                and (
                    str(value.dtype) == args[key].dtype
                    or (
                        value.dtype.kind == "V"
                        and f"float{8 * value.itemsize}" in args[key].dtype
                    )
                )
                for key, value in tensors.items()
            )
        except NameError:
            fits = False
        if fits:
            return (
                replace(pair, cases=(replace(case, args=tuple(args.values())),)),
                tensors,
                sizes,
            )
    have = ", ".join(
        f"{key}: {value.dtype}{list(value.shape)}" for key, value in given.items()
    )
    want = ", ".join(
        f"{key}: {arg}" for key, arg in zip(names, pair.cases[0].args, strict=True)
    )
    raise ReprogenError(
        f"{name}: the inputs ({have}) don't fit its parameters ({want}). Match those, or "
        "choose the kernel with --only."
    )
