"""How the exact round thins the longest sum, so that nothing rounds and a lost term shows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..analysis.observations import Sum
from ..ir.expr import Expr
from .magnitudes import InputSpace

# exp(-16) is about one rounding of a float32, so such a term adds nothing.
_SOFTMAX_FILLER = -16
# Few enough that the loss of one moves a float16 result by far more than its rounding.
_SOFTMAX_TERMS, _NORM_TERMS = 16, 8


@dataclass(frozen=True)
class Sparse:
    argument: str
    filler: int
    terms_kept: int
    of: Sum
    filler_share: float = 0.0
    """How large a filler's term may be, as a share of the largest term."""


def sparse_input(space: InputSpace, signed: list[str]) -> Sparse | None:
    """Which of the `signed` inputs to thin, with what, and how many terms stay."""
    run = space.usual
    longest = max(run.found.sums, key=lambda s: run.count(s.extents), default=None)
    if not longest or not (names := [n for n in signed if n in longest.term.sources]):
        return None
    name = space.largest(names)
    parts = (part for effect in run.flow.effects for part in effect.parts)
    for power in (part.args[0] for part in parts if part.op == "exp"):
        shifted = run.value(power)
        if power.op == "-" and name in shifted.sources and not shifted.summed:
            share = _filler_share(space, name, power.args[0])  # it is a softmax
            return Sparse(name, _SOFTMAX_FILLER, _SOFTMAX_TERMS, longest, share)
    if longest.term.low >= 0:  # a norm: among few terms, each one moves the result
        return Sparse(name, 0, _NORM_TERMS, longest)
    # So many terms of 1 and -1 add up exactly, in any order.
    return Sparse(name, 0, int(min(0.5 / longest.roundoff, 2**20)), longest)


def _filler_share(space: InputSpace, name: str, logit: Expr) -> float:
    """The kernel may scale or cap its input first, and so bring a filler near the rest."""
    filled = space.run({name: (_SOFTMAX_FILLER, _SOFTMAX_FILLER)})
    below = filled.value(logit).high - space.usual.value(logit).high
    return math.exp(max(below, _SOFTMAX_FILLER)) if below < 0 else 1.0
