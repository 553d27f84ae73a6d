"""The few elements that rounding before a comparison or a floor may flip"""

from __future__ import annotations

from typing import Any

from .trial import BEFORE_JOB, Sample, Trial


def may_have_flipped(inputs: Sample, name: str, wrong: Any) -> bool:
    """Rounding flips a few elements, and other ones in each round. A fault stays put."""
    few = wrong.sum() <= max(1, wrong.size // 50)
    stays = (wrong & inputs.flipped.get(name, False)).sum() > wrong.sum() / 2
    # The edge round's values are exact, or well clear of each step.
    if stays or not few or "steps" not in inputs.facts or inputs.round == "edge":
        return False
    inputs.flipped[name] = wrong
    return True


def allow_flips(trial: Trial) -> None:
    trial.flips = may_have_flipped


BEFORE_JOB["flips"] = allow_flips
