"""What a diagnosis gives, as plain data. Each departure has yet to be confirmed."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from ..model.captured import KernelCall
from ..model.finding import Comparison, Kind
from ..model.graph import GraphReproducer

OUTPUTS, OPERATORS, PASSES, KERNELS = "outputs", "operators", "passes", "kernels"
"""The steps of a search, as a Comparison names them."""


class Symptom(Enum):
    DIFFERS = auto()
    DIFFERS_PLAINLY = auto()
    """By far more than rounding can explain."""
    NEEDS_ITS_SCRIPT = auto()
    """It has no NumPy form, or a schedule of the user's that may leave its buffers."""
    NOT_FINITE = auto()
    DIES = auto()


@dataclass(frozen=True)
class Suspect:
    call: KernelCall
    symptom: Symptom
    detail: str = ""


@dataclass(frozen=True)
class Departure:
    """Of an operator or a pass."""

    kind: Kind
    name: str
    detail: str
    reproducer: GraphReproducer | None
    """None if it shows only on values that must not be stored."""


@dataclass
class Diagnosis:
    compared: list[Comparison] = field(default_factory=list)
    departures: list[Departure | Suspect] = field(default_factory=list)
    """The likeliest cause first."""
    fault: str | None = None
    """How a run failed or its outputs are wrong, where no cause is certain."""

    @property
    def has_a_lead(self) -> bool:
        weak = Symptom.NEEDS_ITS_SCRIPT, Symptom.DIFFERS
        return any(
            isinstance(each, Departure) or each.symptom not in weak
            for each in self.departures
        )

    def did(self, step: str, detail: str) -> None:
        self.compared.append(Comparison(step, True, detail))

    def could_not(self, step: str, reason: str) -> None:
        self.compared.append(Comparison(step, False, reason))
