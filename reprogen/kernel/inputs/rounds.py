"""The sets of inputs that one case is checked on. docs/verdicts.md describes each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...model.analysis import EXACT, RANDOM, PlannedRound, Thinning
from ...model.draws import Draw
from ...model.formulas import Sizes
from ..analysis.cost import count_of
from ..analysis.flow import Flow
from . import draws
from .fills import Fills, largest_of
from .further_rounds import SUBNORMAL, FurtherRounds
from .magnitudes import InputSpace
from .sparse import Sparse, sparse_input
from .supplied import Supplied, extra_allowance
from .tolerance import Tolerances

# An edge round chooses from up to 30 values. Among 256 draws, each nearly always comes up.
_ENOUGH_VALUES, _MOST_REPEATS = 256, 16


@dataclass(frozen=True)
class Rounds:
    rounds: tuple[PlannedRound, ...]
    thinned: Thinning | None
    cpu_only: tuple[str, ...]
    repeats: int


def plan_rounds(
    flow: Flow,
    fills: Fills,
    samples: Sequence[Sizes],
    supplied: Supplied,
    further: bool,
    is_sensitive: bool,
) -> Rounds:
    """The exact and the random round and, if `further`, those that suit the kernel."""
    space = InputSpace(flow, fills, largest_of(samples))
    usual, tolerance = space.usual, Tolerances(flow, fills.outputs, is_sensitive)
    plain = [name for name in fills.ranges if name not in usual.found.angles]
    sparse = sparse_input(space, space.signed_floats(plain))
    rounds = [
        _exact_round(space, tolerance, sparse),
        PlannedRound(
            RANDOM,
            tolerance.of_round(usual, extra_allowance(space, supplied)),
            space.drawn_from(fills.ranges),
        ),
    ]
    for each in FurtherRounds(space, tolerance, samples) if further else ():
        if all(each.draws != other.draws for other in rounds):
            rounds.append(each)
    flushed = tuple(
        each.name
        for each in rounds
        if each.name == SUBNORMAL
        and space.dtype(*each.draws) in ("float32", "bfloat16")
    )
    thinned = _thinning(space, sparse) if sparse else None
    return Rounds(tuple(rounds), thinned, flushed, _repeats(space) if further else 1)


def _exact_round(
    space: InputSpace, tolerance: Tolerances, sparse: Sparse | None
) -> PlannedRound:
    flow, usual = space.flow, space.usual
    drawn: dict[str, Draw] = {}
    floats = space.floats(space.fills.ranges)
    for name in (each for each in floats if each not in usual.found.angles):
        thinning = None
        if sparse and sparse.argument == name and flow.buffers[name].shape:
            thinning = (
                sparse.filler,
                sparse.terms_kept,
                count_of(flow, sparse.of.extents),
            )
        drawn[name] = draws.exact(*space.ends(name), thinning)
    if len(drawn) < len(floats):
        return PlannedRound(EXACT, tolerance.of_round(usual), drawn)
    return PlannedRound(EXACT, tolerance.of_exact_round(usual, sparse), drawn)


def _thinning(space: InputSpace, sparse: Sparse) -> Thinning | None:
    flow, name = space.flow, sparse.argument
    sizes = [count_of(flow, [dim]) for dim in flow.buffers[name].shape]
    terms, high = count_of(flow, sparse.of.extents), space.ends(name)[1]
    return draws.thinning(name, sizes, terms, high)


def _repeats(space: InputSpace) -> int:
    """Small tensors hold few of a round's values, so they are drawn again."""
    flow, usual = space.flow, space.usual
    buffers = {buffer for effect in flow.effects for buffer in effect.value.buffers}
    read = {name for buffer in buffers for name in usual.loaded(buffer).sources}
    counts = [usual.count(flow.buffers[name].shape) for name in read]
    most = max(counts, default=_ENOUGH_VALUES)
    return min(math.ceil(_ENOUGH_VALUES / most), _MOST_REPEATS)
