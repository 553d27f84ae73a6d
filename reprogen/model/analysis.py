"""What is worked out from a kernel at generation. A script holds it as ANALYSIS."""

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
class Round:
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


@dataclass(frozen=True)
class CaseAnalysis:
    variables: tuple[str, ...]
    fill: tuple[Fill, ...]
    rounds: tuple[Round, ...]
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
    sums_in_half: bool | None = None
    """Whether it adds up in float16, for which tensor cores have another peak rate.

    An analysis from before version 6 doesn't say."""
    repeats: int = 1
    """How often each further round is drawn."""

    def round(self, name: str) -> Round:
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
    version: int = 0
    """Of the analysis that made this. Scripts of format 1 have none."""
    checksum: int | None = None
    """Of the kernel's text, by which a script knows that it was edited."""
    no_reference: str | None = None
    writes_collide: bool = False
    """Whether made-up indices would send two stores to one place."""
    numpy_kernel: str | None = None
    """The kernel as a NumPy function. A script holds it as NUMPY_KERNEL."""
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
