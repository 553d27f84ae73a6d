"""Whether outputs agree with the reference.

An element may differ by rtol * (|expected| + scale), where scale is the size of a typical
output. A round matches, mismatches, or can't tell; it never passes for lack of evidence.
"""

from __future__ import annotations

import argparse
import contextlib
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


class Judge:
    """The verdict on one sample, over its rounds."""

    def __init__(
        self, sample: Sample, reference: Reference, options: argparse.Namespace
    ) -> None:
        self.sample, self.reference, self.options = sample, reference, options
        self.strict = options.rtol is not None or options.atol is not None
        self.said: dict[str, str] = {}
        self.excused: dict[str, Any] = (
            {}
        )  # by output: elements that rounding may have flipped

    def verdict(self) -> tuple[str, str | None]:
        order = (
            (MISMATCHED, NOT_CHECKED, MATCHED)
            if self.excused
            else (MISMATCHED, MATCHED, NOT_CHECKED)
        )
        verdict = next(each for each in order if each in self.said)
        return verdict, self.said[verdict] or self.said.get(NOT_CHECKED)

    def add_round(
        self, values: list[Any], outputs: dict[str, Any], exact: bool
    ) -> None:
        expected = self.reference.expected(self.sample, values)
        found, informative = [], False
        for name, got in outputs.items():
            empty = is_blank(expected[name], got.dtype, exact)
            informative |= bool((~empty & (expected[name] != 0)).any())
            if empty.any():
                found.append(
                    (
                        MATCHED,
                        f"{empty.sum()} of {name} are NaN or unwritten in the reference too",
                    )
                )
        if informative:
            found += [
                self.compare(values, name, got, expected[name], exact)
                for name, got in outputs.items()
            ]
        else:
            found = [(NOT_CHECKED, "the reference is all zero, NaN or unwritten")]
        worst = min(
            (verdict for verdict, _ in found),
            key=[MISMATCHED, NOT_CHECKED, MATCHED].index,
        )
        text = "; ".join(text for verdict, text in found if verdict == worst and text)
        kind = "supplied" if self.sample.supplied else "exact" if exact else "random"
        self.said[worst] = text and f"{kind} inputs: {text}"

    def compare(
        self, values: list[Any], name: str, got: Any, want: Any, exact: bool
    ) -> tuple[str, str]:
        rtol, atol = self.options.rtol, self.options.atol
        if rtol is None:
            rtol = self.sample.fact(
                "exact_rtol" if exact and not self.sample.supplied else "rtol"
            )
        errors = relative_errors(
            got, want, typical_size(want) if atol is None else 0.0, atol
        )
        if errors.max(initial=0) > rtol and not self.strict:
            scale, rtol = allowance(
                self.sample, values, name, want, self.reference, rtol
            )
            errors = relative_errors(got, want, scale)
        if not (wrong := errors > rtol).any():
            vague = rtol > WIDEST_USEFUL_RTOL and not self.strict
            if vague and (is_float(got.dtype) or rtol == np.inf):
                return (
                    NOT_CHECKED,
                    f"the kernel's own rounding of {name} could hide a fault",
                )
            return MATCHED, ""
        index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        count, lost = wrong.sum(), (wrong & is_blank(got, got.dtype, exact)).sum()
        text = (
            f"{count} of {wrong.size} elements of {name} differ; worst at "
            f"{list(index)}: got {got[index]}, expected {want[index]} (rtol {rtol:.2g})"
        ) + (f"; {lost} are NaN or were never written" if lost else "")
        # Rounding flips a few elements, and others with other inputs. A fault stays put.
        again = (wrong & self.excused.get(name, False)).sum() > count / 2
        few = count <= max(1, wrong.size // 50)
        if self.strict or lost or again or not (few and self.sample.facts.get("steps")):
            return MISMATCHED, text
        self.excused[name] = wrong
        return (
            NOT_CHECKED,
            f"{text}, as rounding before a comparison or floor can cause",
        )


def is_blank(array: Any, dtype: Any, exact: bool) -> Any:
    """Where an output is as it was before the run. A bool has no spare value to show that."""
    if is_float(dtype):
        return np.isnan(array)
    return (array == unwritten((), dtype, exact)) & (str(dtype) != "bool")


def allowance(
    sample: Sample,
    values: list[Any],
    name: str,
    want: Any,
    reference: Reference,
    rtol: float,
) -> tuple[float, float]:
    """Scale and rtol, once the kernel has been run as written to see how far it strays itself."""
    scale, noise = typical_size(want), 0.0
    with contextlib.suppress(
        Exception
    ):  # with no CPU form, nothing speaks for the kernel
        if not reference.script["ANALYSIS"].get("no_reference"):
            # A few outputs can all be near zero by chance, so ask other inputs for the scale.
            others = (
                make_inputs(sample, [seed], False)
                for seed in range(8 * (want.size < 16))
            )
            scale = typical_size(
                want, *(reference.precise(sample, each)[name] for each in others)
            )
            written = reference.run(sample, values, None)[name]
            noise = float(
                relative_errors(
                    written, reference.precise(sample, values)[name], scale
                ).max()
            )
    return scale, 8 * noise if noise > rtol / 2 else rtol
