"""What a diagnosis gives, as plain data. Each departure has yet to be confirmed."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from ...model.captured import BuiltKernel, KernelCall
from ...model.failure import Cause
from ...model.finding import ComparedStep, Kind
from ...model.graph import Array, Graph, GraphReproducer, Input
from ...model.target import Target

NOT_IMPORTED = "the module came from neither ONNX nor torch.export"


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
class Earlier:
    """The module before a pass. It says what is right for any other values too."""

    graph: Graph
    inputs: tuple[Input, ...]
    lowering: tuple[str, ...]
    rtol: float
    """The least, whatever the values are."""
    dtypes: frozenset[str]
    """Those that its kernels use."""
    gpu: Target | None = None


@dataclass(eq=False)
class Departure:
    """Of an operator or a pass."""

    kind: Kind
    name: str
    detail: str
    reproducer: GraphReproducer | None
    """With the program's real values."""
    shapes: tuple[Array, ...] = ()
    """Those of its arrays that give a shape or an axis, and so are nobody's data."""
    earlier: Earlier | None = None
    without_the_pass: GraphReproducer | None = None
    """With the module after it, if the pass's source holds numbers that may be private."""
    explanation: str = ""
    """For a bug report, so with no name or value of the user's."""
    node_label: str = ""


@dataclass
class PassFailure:
    """A failure in a pass that works on the whole module."""

    cause: Cause
    pass_name: str
    candidates: list[GraphReproducer]
    """One of them should fail in the same way."""
    shapes: list[Array]
    """Those of their constants that give a shape, and so are nobody's data."""
    remarks: str = ""
    """Such as what the pass does to the module, if it is a later one that raises."""


@dataclass
class Diagnosis:
    compared: list[ComparedStep] = field(default_factory=list)
    departures: list[Departure | Suspect] = field(default_factory=list)
    """The likeliest cause first."""
    fault: str | None = None
    """How a run failed or its outputs are wrong, where no cause is certain."""
    bad_input: str | None = None
    """Why the model or the arrays that `verify` was given can't be used."""
    earlier_passes: dict[Cause, PassFailure] = field(default_factory=dict)
    earlier_kernels: dict[Cause, BuiltKernel] = field(default_factory=dict)
    """For a build that failed with that cause: what an earlier pass had damaged."""

    def add(self, other: Diagnosis) -> None:
        self.compared += other.compared
        self.departures += other.departures
        self.fault = self.fault or other.fault
        self.bad_input = self.bad_input or other.bad_input

    @property
    def has_a_lead(self) -> bool:
        weak = Symptom.NEEDS_ITS_SCRIPT, Symptom.DIFFERS
        return any(
            isinstance(each, Departure) or each.symptom not in weak
            for each in self.departures
        )

    def did(self, step: str, detail: str) -> None:
        self.compared.append(ComparedStep(step, True, detail))

    def could_not(self, step: str, reason: str) -> None:
        self.compared.append(ComparedStep(step, False, reason))
