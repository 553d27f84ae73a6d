"""What is worked out from a kernel at generation. A script's job is written from it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .draws import Draw
from .formulas import Formula, Sizes
from .text_enum import TextEnum


class Role(TextEnum):
    IN = "in"
    OUT = "out"
    INOUT = "inout"
    SCALAR = "scalar"
    DISTINCT = "distinct"
    """An input of indices that must not repeat."""

    @property
    def is_written(self) -> bool:
        return self in (Role.OUT, Role.INOUT)


@dataclass(frozen=True)
class Fill:
    """What to put into one argument."""

    name: str
    role: Role
    ends: tuple[Formula, ...] = ()
    """The least and the greatest valid value. An output or a scalar has none."""


EXACT, RANDOM, SPECIAL = "exact", "random", "special"


@dataclass(frozen=True)
class PlannedRound:
    """One set of inputs. An input that it doesn't draw is drawn as in the random round."""

    name: str
    rtols: dict[str, Formula] = field(hash=False)
    """By output."""
    draws: dict[str, Draw] = field(default_factory=dict, hash=False)
    """By argument."""


class Thinning(NamedTuple):
    """In the exact round, all but a few terms of the longest sum become a filler."""

    argument: str
    axis: int
    """The one that is summed along. Its two ends are kept, with the value `top`."""
    top: int | float


class Substitute(NamedTuple):
    """Cheaper sizes that take the same path through the kernel as written."""

    sizes: Sizes
    stands_for: list[Sizes]


@dataclass(frozen=True)
class CaseAnalysis:
    variables: tuple[str, ...]
    fill: tuple[Fill, ...]
    rounds: tuple[PlannedRound, ...]
    work: Formula
    """In multiply-adds."""
    flops: Formula
    bytes: Formula
    run_seconds: Formula
    """Roughly how long the kernel takes on a plain CPU."""
    check_seconds: Formula
    """The same for making one round's inputs, its reference, and comparing."""
    no_inputs: str | None = None
    """Why no valid inputs can be made up."""
    thinned: Thinning | None = None
    cpu_only: tuple[str, ...] = ()
    """The rounds whose subnormal numbers a GPU may take for zero."""
    steps: bool = False
    """Whether the kernel compares or floors a value that was rounded."""
    sums_in_half: bool = False
    """Whether it adds up in float16, for which tensor cores have another peak rate."""
    repeats: int = 1
    """How often each further round is drawn."""
    substitutes: tuple[Substitute, ...] = field(default=(), hash=False)

    def round(self, name: str) -> PlannedRound:
        """With a draw for every input, whether or not it is the random round's."""
        rounds = {each.name: each for each in self.rounds}
        return replace(rounds[name], draws=rounds[RANDOM].draws | rounds[name].draws)


@dataclass(frozen=True)
class Analysis:
    entry: str
    limits: tuple[str, ...]
    promote: str | None
    """The float type that the reference computes in."""
    cases: tuple[CaseAnalysis, ...]
    supplied: tuple[str, ...] = ()
    """The arguments whose values the user gave."""
    no_reference: str | None = None
    writes_collide: bool = False
    """Whether made-up indices would send two stores to one place."""
    numpy_kernel: str | None = None
    """The kernel as a NumPy function, called `reference`."""
    no_numpy: str | None = None
    """What keeps it from being translated."""
    sensitive: bool = False
    """Whether the kernel may magnify its own rounding."""
    branches: bool = False
    """Whether what that function chooses or clamps depends on inputs or sizes."""
    extra_samples: tuple[Sizes, ...] = field(default=(), hash=False)
    """Sizes that are checked and not timed."""
    may_be_zero: tuple[str, ...] = ()
    """The variables for which 0 is a valid value."""
