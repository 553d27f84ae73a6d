"""When a sample is right"""

from __future__ import annotations

import dataclasses
from typing import Any

from .comparing import mismatch
from .inputs import Inputs, blank
from .lazy import np
from .samples import Sample, WrongResultError
from .trial import Trial

WIDEST_RTOL = 0.25  # a wider tolerance can refute a result, but not confirm it
SUPPLY_HINT = "To supply yours: reprogen generate --inputs FILE, --reference FILE:NAME"
UNDEFINED = " (TIR leaves NaN, infinity and x / 0 undefined: it may be no bug)"


@dataclasses.dataclass
class ComparedOutput:
    """One output in one round. An element is wrong if its error is over rtol."""

    inputs: Inputs
    name: str
    got: Any
    want: Any
    errors: Any
    rtol: float


class Verdict:
    """On one sample, over all its rounds. A lack of evidence is never a match."""

    def __init__(self, trial: Trial, sample: Sample) -> None:
        self.trial, self.sample = trial, sample
        # The least and the greatest values that each output has had in a match.
        self.matched: dict[str, set[Any]] = {name: set() for name in sample.outputs}
        self.weakness = ""  # why some round showed little or nothing
        self.doubt = ""  # why no round counts

    def add(self, output: ComparedOutput) -> None:
        name, got, rtol = output.name, output.got, output.rtol
        round = output.inputs.round
        is_float = "float" in got.dtype.name
        blanks = np.isnan(got) if is_float else got == blank(got.dtype.name, round)
        wrong = output.errors > rtol
        if wrong.any():
            count, worst = mismatch(name, got, output.want, output.errors, rtol)
            text = f"{round.name} inputs: {count}; {worst} (rtol {rtol:.2g})"
            if (wrong & blanks).any():
                text += f"; {(wrong & blanks).sum()} are NaN or were never written"
            if round.name == "special":
                text += UNDEFINED
            raise WrongResultError(text)
        if round.name == "special":  # it can refute, and no more
            return
        is_too_wide = rtol > WIDEST_RTOL if is_float else rtol == np.inf
        if is_too_wide and not self.trial.has_own_tolerance:
            self.note(round.name, f"the kernel's rounding of {name} could hide a fault")
            return
        # In a byte, a right value is often the blank one.
        unwritten = blanks.sum() if is_float or got.itemsize > 1 else 0
        if unwritten:
            self.note(
                round.name, f"{unwritten} values of {name} are NaN or blank in both"
            )
        if unwritten < got.size:
            self.matched[name] |= {output.want.min(), output.want.max()}

    def note(self, round: str, weakness: str) -> None:
        self.weakness = self.weakness or f"{round} inputs: {weakness}"

    def record(self) -> None:
        row, remarks = self.sample.row, self.sample.remarks
        if self.matched and all(self.matched.values()) and not self.doubt:
            row["check"] = "matched"
            for name, extremes in self.matched.items():
                if len(extremes) == 1:
                    remarks.append(f"{name} was constant")
            remarks.append(self.weakness)
        elif self.trial.no_reference:
            remarks.append(f"no reference: {self.trial.no_reference}. {SUPPLY_HINT}")
        else:
            why = self.doubt or self.weakness or "no output was compared"
            remarks.append(f"{why}. {SUPPLY_HINT}")
        row["reason"] = "; ".join(filter(None, dict.fromkeys(remarks))) or None
        row.update(reference=self.trial.reference, ran=True)
