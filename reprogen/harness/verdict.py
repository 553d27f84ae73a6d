"""Whether outputs agree with the reference.

An element may differ by rtol * (|expected| + scale), where scale is the size of a typical
output. A round matches, mismatches, or can't tell; it never passes for lack of evidence.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from .inputs import is_float, make_inputs, unwritten
from .reference import Reference
from .spec import Sample

MATCHED, MISMATCHED, NOT_CHECKED = "matched", "mismatched", "not checked"
WIDEST_USEFUL_RTOL = 0.25  # past this, a round can refute a result but not confirm it


def typical_size(*arrays: Any) -> float:
    """The upper quartile of the magnitudes, leaving out zeros and mask values."""
    picks = [a.ravel()[:: (a.size >> 16) | 1] for a in arrays]
    sizes = np.abs(np.concatenate(picks).astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    plain = sizes[sizes < 6e4] if (sizes < 6e4).any() else sizes
    return float(np.quantile(plain, 0.75)) if plain.size else 0.0


def relative_errors(
    got: Any, want: Any, scale: float, atol: float | None = None
) -> Any:
    """Each element's error: 0 if equal, infinite for a wrong integer, NaN or infinity."""
    if not is_float(got.dtype):
        return np.where(got == want, 0.0, np.inf)
    import ml_dtypes

    if atol is None:  # the spacing of subnormals, which GPUs flush to zero in float32
        atol = max(2 * float(ml_dtypes.finfo(got.dtype).smallest_subnormal), 1.2e-38)
    wide = "float64" if want.dtype == "float64" else "float32"
    with np.errstate(all="ignore"):
        same = got == want.astype(got.dtype)
        got, want = got.astype(wide), want.astype(wide, copy=False)
        gap = np.abs(got - want)
        same |= (np.isnan(got) & np.isnan(want)) | (gap <= atol)
        error = (gap - atol) / (np.abs(want) + scale)
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


def judge_round(
    sample: Sample,
    values: list[Any],
    outputs: dict[str, Any],
    reference: Reference,
    exact: bool,
    options: argparse.Namespace,
) -> tuple[str, str]:
    """The verdict on one set of inputs, and what there is to say about it."""
    expected = reference.expected(sample, values)
    strict = options.rtol is not None or options.atol is not None
    rtol = sample.fact("exact_rtol" if exact and not sample.supplied else "rtol")
    rtol = rtol if options.rtol is None else options.rtol
    doubts, remarks, informative = [], [], False
    for name, got in outputs.items():
        want = expected[name]
        blank = unwritten((), got.dtype, exact)
        empty = np.isnan(want) if is_float(got.dtype) else want == blank
        if not (~empty & (want != 0)).any():
            remarks.append(f"the reference for {name} is all zero, NaN or unwritten")
            continue
        informative = True
        if empty.any() and got.dtype != "bool":
            remarks.append(
                f"{empty.sum()} of {name} are NaN or unwritten in the reference too"
            )
        scale = 0.0 if options.atol is not None else typical_size(want)
        errors = relative_errors(got, want, scale, options.atol)
        allowed = rtol
        if errors.max() > allowed and not strict:
            scale, noise = own_rounding(sample, values, name, want, reference)
            errors = relative_errors(got, want, scale)
            allowed = 8 * noise if noise > rtol / 2 else rtol
        if (wrong := errors > allowed).any():
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            lost = (
                wrong & (np.isnan(got) if is_float(got.dtype) else got == blank)
            ).sum()
            text = (
                f"{wrong.sum()} of {wrong.size} elements of {name} differ; worst at "
                f"{list(index)}: got {got[index]}, expected {want[index]} (rtol {allowed:.2g})"
            ) + (f"; {lost} are NaN or were never written" if lost else "")
            few = wrong.sum() <= max(1, wrong.size // 50)
            if strict or lost or not (few and sample.facts.get("steps")):
                return MISMATCHED, text
            doubts.append(
                f"{text}, as rounding just before a comparison or floor can cause"
            )
        elif allowed > WIDEST_USEFUL_RTOL and not strict and is_float(got.dtype):
            doubts.append(f"the kernel's own rounding of {name} could hide a fault")
        elif allowed == np.inf:
            doubts.append(f"the kernel's own rounding changes {name}")
    if doubts or not informative:
        return NOT_CHECKED, "; ".join(doubts or remarks) or "the kernel has no output"
    return MATCHED, "; ".join(remarks)


def own_rounding(
    sample: Sample, values: list[Any], name: str, want: Any, reference: Reference
) -> tuple[float, float]:
    """Before blaming the kernel: its scale, and how far it strays as written, on the CPU."""
    if reference.script["ANALYSIS"].get("no_reference"):
        return typical_size(want), 0.0
    # A few outputs can all be near zero by chance, so ask other inputs for the scale.
    seeds = range(8 if want.size < 16 else 0)
    more = [
        reference.precise(sample, make_inputs(sample, [s], False))[name] for s in seeds
    ]
    scale = typical_size(want, *more)
    written = reference.run(sample, values, None)[name]
    precise = reference.precise(sample, values)[name]
    return scale, float(relative_errors(written, precise, scale).max())
