"""A pair and the user's settings to a Reproducer."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..engine.rules import choose_sizes
from ..frontend.metaschedule.workloads import TUNED
from ..kernel.analysing import analyse
from ..kernel.analysis.indices import check_indices
from ..kernel.attention.reference import (
    attention_reference,
    near_miss,
    with_usual_scalars,
)
from ..kernel.inputs.sizes import fit, propose
from ..kernel.refit import built_as_written
from ..kernel.text.digest import func_hash
from ..model.formulas import Sizes, broken_limits
from ..model.reproducer import Pair, Reproducer
from ..script.supplied import pack_arrays
from ..system.errors import ReprogenError
from .arrays import fit_arrays
from .settings import Settings


def assemble(
    pair: Pair, name: str, settings: Settings
) -> tuple[Reproducer, dict[str, bytes]]:
    """The reproducer for the script called `name`, and the files that go beside it."""
    if not settings.arrays:
        pair = with_usual_scalars(pair, settings.values)
    values = {v: settings.values[v] for v in pair.variables if v in settings.values}
    arrays: dict[str, Any] = {}
    if settings.arrays:
        pair, arrays, fixed = fit_arrays(pair, name, settings.arrays)
        values.update({variable: [size] for variable, size in fixed.items()})
    choose = functools.partial(_choose_samples, pair, name, values, settings)
    samples, analysis = analyse(pair, choose, arrays)
    if arrays and (stray := check_indices(pair, samples[0], arrays).stray):
        raise ReprogenError(f"{name}: in --inputs, {stray}. Give valid indices.")
    for variable in (v for v, sizes in values.items() if 0 in sizes):
        if variable not in analysis.may_be_zero:
            raise ReprogenError(
                f"{name}: {variable}=0 would leave this kernel an empty tensor or loop, "
                "or an index out of range. Give whole numbers from 1 up."
            )
    if not settings.reference and (difference := near_miss(pair)):
        warnings.warn(
            f"{name}: it is nearly one of TVM's attention kernels, but {difference}. So it "
            "isn't checked against plain attention: give --reference, and --inputs if need be",
            stacklevel=2,
        )
    inputs, files = pack_arrays(arrays, name) if arrays else (None, {})
    reproducer = Reproducer(
        pair=pair,
        func_hash=func_hash(pair.kernel),
        samples=samples,
        analysis=analysis,
        target=settings.target,
        schedule=settings.schedule,
        schedules=dict(settings.schedules),
        reference=settings.reference or attention_reference(pair, analysis),
        inputs=inputs,
    )
    reproducer = settings.databases.embed(built_as_written(reproducer))
    if reproducer.schedule == TUNED and TUNED not in reproducer.schedules:
        warnings.warn(
            f"{name}: no database has a record for it, so its schedule is dlight",
            stacklevel=2,
        )
        reproducer = replace(reproducer, schedule="dlight")
    return reproducer, files


def _choose_samples(
    pair: Pair,
    name: str,
    values: Mapping[str, Sequence[int]],
    settings: Settings,
    limits: list[str],
) -> list[Sizes]:
    if settings.sampling:
        samples = fit(settings.sampling.draw(pair.variables), (), pair.bounds, limits)
    else:
        shared = propose(pair.scope or list(pair.variables), settings.sample_count)
        proposals = [{v: sample[v] for v in pair.variables} for sample in shared]
        samples = fit(proposals, pair.cases, pair.bounds, limits)
    if not values:
        return samples
    keepable = [limit for limit in limits if not broken_limits([limit], samples[0])]
    # The first sample, in which all is 1, is the last to complete the others from.
    chosen = choose_sizes(
        samples[1:] + samples[:1], values, [*pair.bounds, *keepable], name
    )
    return [
        sample for index, sample in enumerate(chosen) if sample not in chosen[:index]
    ]
