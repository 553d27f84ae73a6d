"""What is worked out from a kernel at generation. A script holds it as ANALYSIS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .formulas import Formula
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


class Thinning(NamedTuple):
    """In the exact round, all but a few terms of the longest sum become a filler."""

    argument: str
    filler: int
    terms_kept: int


@dataclass(frozen=True)
class CaseAnalysis:
    variables: tuple[str, ...]
    fill: tuple[Fill, ...]
    rtol: Formula
    exact_rtol: Formula
    work: Formula
    """In multiply-adds, for the CPU budget."""
    flops: Formula
    bytes: Formula
    no_inputs: str | None = None
    """Why no valid inputs can be made up."""
    terms: Formula | None = None
    """The length of the longest sum, where it is thinned."""
    sparse: Thinning | None = None
    steps: bool = False
    """Whether the kernel compares or floors a value that was rounded."""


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
    needs: tuple[str, ...] = ()
    """The kernel's less common TVMScript names, which another TVM may lack."""
