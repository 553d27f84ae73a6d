"""A second look at a mismatch, since this kernel may magnify its own rounding"""

from __future__ import annotations

import dataclasses
from typing import Any

from ..comparing import least_difference, relative_errors, typical_size
from ..inputs import Inputs, draw
from ..lazy import np
from ..trial import Trial
from ..verdict import ComparedOutput, Verdict

# Of the worst error of the kernel as written. Another order of its operations is no
# worse in kind, but has its own worst element.
NOISE_MARGIN = 8
# Of an output's elements. The rounds are so chosen that under 1% lie close to a step.
MOST_FLIPPED = 0.02


def second_look(
    trial: Trial, output: ComparedOutput, own_outputs: Any
) -> ComparedOutput:
    """With an rtol that allows for the error of the kernel in its own types."""
    inputs, got, usual = output.inputs, output.got, output.rtol
    if trial.has_own_tolerance or not (output.errors > usual).any():
        return output
    scale, rtol, written = allow_for_rounding(
        trial, inputs, output.name, output.want, own_outputs
    )
    atol = least_difference(got.dtype, may_flush=not trial.on_cpu)
    errors = relative_errors(got, output.want, scale, usual, atol)
    if trial.reference == "numpy":  # to round as the kernel is written is right too
        errors = np.minimum(errors, relative_errors(got, written, scale, usual, atol))
    if errors.max() <= usual:
        rtol = usual
    return dataclasses.replace(output, errors=errors, rtol=rtol)


def allow_for_rounding(
    trial: Trial, inputs: Inputs, name: str, want: Any, own_outputs: Any
) -> tuple[float, float, Any]:
    """A scale, an rtol, and the output in the kernel's own types, which they come from."""
    usual, are_large = inputs.round.rtol_of(name), inputs.round.is_further
    scale, written, noise = typical_size(want, are_large), want, 0.0
    if not own_outputs:
        return scale, usual, written
    reference = trial.reference
    try:
        if want.size < 16:  # so few outputs can all be near zero by chance
            others = [draw(inputs.sample, inputs.round, seed, 0) for seed in range(8)]
            outputs = [own_outputs(trial, each)[name] for each in others]
            scale = typical_size(np.stack([want, *outputs]), are_large)
        written = own_outputs(trial, inputs, wide=None)[name]
        exact, atol = own_outputs(trial, inputs)[name], least_difference(written.dtype)
        noise = float(relative_errors(written, exact, scale, 0, atol).max())
    except Exception as error:
        trial.result["warnings"].append(f"no allowance for rounding: {error!r}")
    trial.reference = reference
    trial.step("check", "comparing the outputs")
    return scale, NOISE_MARGIN * noise if noise > usual / 2 else usual, written


def allow_for_flips(
    verdict: Verdict, output: ComparedOutput, earlier: Any
) -> ComparedOutput:
    """Rounding before a comparison or a floor flips a few elements, and other ones in
    each round. A fault stays put. `earlier` has the last flips of each output."""
    name, wrong = output.name, output.errors > output.rtol
    # The values of the edge round are exact, or well clear of each step.
    is_exact = output.inputs.round.name == "edge" or verdict.trial.has_own_tolerance
    if is_exact or not 0 < wrong.sum() <= max(1, wrong.size * MOST_FLIPPED):
        return output
    stays = (wrong & earlier.get(name, False)).sum() > wrong.sum() / 2
    if stays or np.isnan(output.got[wrong].astype("float64")).any():
        return output
    earlier[name] = wrong
    count = f"{wrong.sum()} of {wrong.size} elements of {name} differ"
    verdict.doubt = f"{count}, as rounding before a comparison or floor can cause"
    return dataclasses.replace(output, rtol=np.inf)
