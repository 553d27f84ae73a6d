"""The sets of inputs that one case is checked on. docs/verdicts.md describes each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...model.analysis import EXACT, RANDOM, Round, Thinning
from ...model.formulas import Sizes
from ..analysis.cost import count_of
from ..analysis.flow import Flow, loads_in
from . import draws
from .fills import Fills, largest_of
from .further_rounds import SUBNORMAL, FurtherRounds
from .magnitudes import Search
from .supplied import Supplied, extra_allowance
from .tolerance import Sparse, Tolerance, sparse_input

_ENOUGH_VALUES, _MOST_REPEATS = 256, 16


@dataclass(frozen=True)
class Rounds:
    rounds: tuple[Round, ...]
    thinned: Thinning | None
    cpu_only: tuple[str, ...]
    repeats: int


def plan_rounds(
    flow: Flow,
    fills: Fills,
    samples: Sequence[Sizes],
    kernel: str,
    further: bool,
    supplied: Supplied,
) -> Rounds:
    """The exact and the random round and, if `further`, those that suit the kernel."""
    search = Search(flow, fills, largest_of(samples))
    usual, tolerance = search.usual, Tolerance(flow, kernel)
    plain = [name for name in fills.ranges if name not in usual.found.angles]
    sparse = sparse_input(search, search.signed_floats(plain))
    rounds = [
        _exact_round(search, tolerance, sparse),
        Round(
            RANDOM,
            tolerance.of_round(usual, extra_allowance(search, supplied)),
            search.drawn_from(fills.ranges),
        ),
    ]
    for each in FurtherRounds(search, tolerance, samples, kernel) if further else ():
        if all(each.draws != other.draws for other in rounds):
            rounds.append(each)
    flushed = tuple(
        each.name
        for each in rounds
        if each.name == SUBNORMAL
        and search.dtype(*each.draws) in ("float32", "bfloat16")
    )
    thinned = _thinning(search, sparse) if sparse else None
    return Rounds(tuple(rounds), thinned, flushed, _repeats(search) if further else 1)


def _exact_round(search: Search, tolerance: Tolerance, sparse: Sparse | None) -> Round:
    flow, usual = search.flow, search.usual
    drawn: dict[str, int | str] = {}
    floats = search.floats(search.fills.ranges)
    for name in (each for each in floats if each not in usual.found.angles):
        thinning = None
        if sparse and sparse.argument == name and flow.buffers[name].shape:
            thinning = (
                sparse.filler,
                sparse.terms_kept,
                count_of(flow, sparse.of.extents),
            )
        drawn[name] = draws.exact(*search.ends(name), thinning)
    if len(drawn) < len(floats):
        return Round(EXACT, tolerance.of_round(usual), drawn)
    return Round(EXACT, tolerance.of_exact_round(usual, sparse), drawn)


def _thinning(search: Search, sparse: Sparse) -> Thinning | None:
    flow, name = search.flow, sparse.argument
    sizes = [count_of(flow, [dim]) for dim in flow.buffers[name].shape or []]
    terms, high = count_of(flow, sparse.of.extents), search.ends(name)[1]
    return draws.thinning(name, sizes, terms, high)


def _repeats(search: Search) -> int:
    """Small tensors hold few of a round's values, so they are drawn again."""
    flow, usual = search.flow, search.usual
    loads = (load for effect in flow.effects for load in loads_in(effect.value))
    read = {name for load in loads for name in usual.value(load).sources}
    shapes = [flow.buffers[name].shape or [] for name in read]
    counts = [math.prod(usual.value(dim).high for dim in each) for each in shapes]
    most = max(counts, default=_ENOUGH_VALUES)
    return min(math.ceil(_ENOUGH_VALUES / max(most, 1)), _MOST_REPEATS)
