"""A second look at a mismatch, for a kernel that may magnify its own rounding"""

from __future__ import annotations

from typing import Any

import numpy as np

from .comparing import least_difference, relative_errors, typical_size
from .inputs import make_inputs
from .job import reference
from .trial import BEFORE_JOB, USUAL, Sample, Trial

# Of the worst error of the kernel as written. Another order of its operations is no worse
# in kind, but has its own worst element.
NOISE_MARGIN = 8
# Of an output's elements. The rounds are so chosen that under 1% lie close to a step.
MOST_FLIPPED = 0.02


def second_look(trial: Trial, inputs: Sample, name: str, got: Any, want: Any) -> Any:
    """Each element's error, and the rtol that it has to keep to."""
    usual, atol = inputs.rtols[name], least_difference(got.dtype, not trial.on_cpu)
    scale, rtol, written = allow_for_rounding(trial, inputs, name, want)
    errors = relative_errors(got, want, scale, usual, atol)
    if trial.reference == "numpy":  # to round as the kernel is written is right too
        errors = np.minimum(errors, relative_errors(got, written, scale, usual, atol))
    if errors.max() <= usual:
        return errors, usual
    wrong = errors > rtol
    if wrong.any() and may_have_flipped(inputs, name, got, wrong):
        inputs.facts["doubt"] = (
            f"{wrong.sum()} of {wrong.size} elements of {name} differ, "
            "as rounding before a comparison or floor can cause"
        )
        return errors, np.inf
    return errors, rtol


def allow_for_rounding(trial: Trial, inputs: Sample, name: str, want: Any) -> Any:
    """A scale, an rtol, and the output of the kernel as written, which they come from."""
    usual, are_large = inputs.rtols[name], inputs.round not in USUAL
    scale, written, noise = typical_size(want, are_large), want, 0.0
    if not trial.own_form:
        return scale, usual, written
    try:
        if want.size < 16:  # so few outputs can all be near zero by chance
            others = (make_inputs(inputs, inputs.round, n, 0) for n in range(8))
            outputs = [reference(trial, each)[name] for each in others]
            scale = typical_size(np.stack([want, *outputs]), are_large)
        written = reference(trial, inputs, as_written=True)[name]
        noise = relative_errors(written, reference(trial, inputs)[name], scale).max()
    except Exception as error:
        trial.result["warnings"].append(f"no allowance for rounding: {error!r}")
        trial.step("check", "comparing the outputs")
    return scale, NOISE_MARGIN * float(noise) if noise > usual / 2 else usual, written


def may_have_flipped(inputs: Sample, name: str, got: Any, wrong: Any) -> bool:
    """Rounding flips a few elements, and other ones in each round. A fault stays put."""
    flipped = inputs.facts.setdefault("flipped", {})
    few = wrong.sum() <= max(1, wrong.size * MOST_FLIPPED)
    stays = (wrong & flipped.get(name, False)).sum() > wrong.sum() / 2
    lost = np.isnan(got[wrong].astype("float64")).any()
    # The values of the edge round are exact, or well clear of each step.
    if (
        stays
        or lost
        or not few
        or "steps" not in inputs.facts
        or inputs.round == "edge"
    ):
        return False
    flipped[name] = wrong
    return True


def look_twice(trial: Trial) -> None:
    if trial.analysis.get("sensitive"):
        trial.hooks["second look"] = second_look


BEFORE_JOB.update(rounding=look_twice)
