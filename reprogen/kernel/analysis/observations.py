"""What a run on intervals notices along the way."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ..ir.dtypes import roundoff
from ..ir.expr import Expr
from .flow import Effect
from .values import Value

Sources = frozenset[str]


@dataclass(frozen=True)
class Sum:
    """A store that adds to its own target."""

    effect: Effect
    term: Value
    extents: tuple[Expr, ...]

    @property
    def roundoff(self) -> float:
        """Of the type that it is kept in. One that isn't known counts as float16."""
        return roundoff(self.effect.value.dtype) or roundoff("float16")


class StrainKind(Enum):
    OVERFLOW = auto()
    UNDERFLOW = auto()
    INVALID = auto()
    """An operand outside its operation's domain, or an assertion that may not hold."""
    IMPRECISE = auto()
    """A correct kernel's error may be too large to check against."""
    FLIPS = auto()
    """Rounding error may carry a value across a step, such as that of a floor."""


class Place(NamedTuple):
    """One operation of a flow. The same expression may stand in several effects."""

    effect: Effect | None
    expr: Expr


class Strain(NamedTuple):
    """Where values near an end of their type, or of what can be checked."""

    kind: StrainKind
    place: Place


@dataclass
class Observations:
    hazards: list[Sources] = field(default_factory=list)
    """For each division by zero, domain error or overflow: the inputs behind it."""
    strains: dict[Strain, Sources] = field(default_factory=dict)
    """Those hazards, and whatever else a round should not cause."""
    asserted: set[str] = field(default_factory=set)
    """The inputs of assertions that may not hold."""
    unknown: set[str] = field(default_factory=set)
    """Inputs that reach a construct that the analysis doesn't understand."""
    packed: set[str] = field(default_factory=set)
    """Inputs that are shifted right or masked, as quantised weights are."""
    curved: set[str] = field(default_factory=set)
    """Inputs that reach a library function, a comparison, a clamp or a rounding."""
    stepped: set[str] = field(default_factory=set)
    """Inputs that reach a comparison, a clamp, a rounding or integer arithmetic."""
    angles: set[str] = field(default_factory=set)
    """Inputs of a sine or cosine. On a few short values, all results may be near zero."""
    divisors: set[str] = field(default_factory=set)
    sums: list[Sum] = field(default_factory=list)
    extremes: dict[str, set[str]] = field(default_factory=dict)
    """For max and min, the inputs that are reduced with it."""
    epsilons: dict[Place, tuple[float, Value]] = field(default_factory=dict)
    """By place, a small constant and the value that it keeps away from zero."""
    centred: set[str] = field(default_factory=set)
    """Inputs from which a sum of themselves is subtracted."""
    residuals: set[str] = field(default_factory=set)
    """The types whose rounding error it computes, as in x - float16(x)."""
    steps: bool = False
    """Whether the kernel compares or floors a value that was rounded."""
    inexact_steps: bool = False
    """Whether that value is rounded even if the inputs have few bits."""
    sum_allowance: float = 0.0
    """What a sum's rounding may cost once it has passed through a curve."""
    function_allowance: float = 0.0
    """What a function's absolute error may cost, as in the sine of a large angle."""

    def hazard(self, kind: StrainKind, place: Place, value: Value) -> None:
        if value.sources:
            self.hazards.append(value.sources)
            self.strain(kind, place, value)

    def strain(self, kind: StrainKind, place: Place, value: Value) -> None:
        if value.sources:
            self.strains[Strain(kind, place)] = value.sources

    def step(self, value: Value) -> None:
        self.curved |= value.sources
        self.stepped |= value.sources
        self.steps |= bool(value.depth)
        self.inexact_steps |= bool(value.depth) and not value.exact
