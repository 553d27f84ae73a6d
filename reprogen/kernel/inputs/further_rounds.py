"""The rounds that reach a kernel's clamps, thresholds, epsilons and limits."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

from ...model.analysis import SPECIAL, PlannedRound, Role
from ...model.draws import Choice, Draw
from ...model.formulas import Dim, Sizes
from ..analysis.cost import count_of
from ..analysis.observations import StrainKind
from ..ir.dtypes import float_type, type_range
from ..ir.formulas import tidy
from . import draws
from .edges import edge_values
from .fills import Range, is_safe_range
from .magnitudes import Ends, InputSpace
from .outliers import outlier_rounds
from .steering import free_inputs, is_safe_index
from .thresholds import Threshold, find_thresholds
from .tolerance import Tolerances

_MEDIUM_POWER = 3  # at 8, a sigmoid or a tanh has its whole curve in view
# With more values to choose from, each would come up too seldom.
_MOST_SOUGHT = 6
_OFFSET = 256  # its square leaves a float32 eight bits for a variance near 1
_MOST_LOST_TO_OFFSET = 0.02  # of the result; a variance in one pass loses more
_LARGEST_THRESHOLD = 65504  # float16's end: beyond it, a constant stands for infinity
SUBNORMAL = "subnormal"


class FurtherRounds:
    """Each method yields its rounds if the kernel has something for them to reach."""

    def __init__(
        self,
        space: InputSpace,
        tolerance: Tolerances,
        samples: Sequence[Sizes],
    ) -> None:
        self.space, self.tolerance = space, tolerance
        self.samples = samples
        self.flow, self.fills = space.flow, space.fills
        self.usual, self.found = space.usual, space.usual.found
        self.free = free_inputs(self.usual, self.fills, samples)
        self.index_inputs = [
            name
            for name in self.flow.in_order(self.fills.indices)
            if self.fills.roles[name] is Role.IN
        ]

    def __iter__(self) -> Iterator[PlannedRound]:
        space = self.space
        # A quotient would stay as it is if its divisor grew too.
        held = [
            n
            for n in space.floats(self.free)
            if n in self.found.divisors and space.ends(n)[0] > 0
        ]
        growing = [name for name in self.free if name not in held] or held
        powers = dict.fromkeys(self.free, 0) | space.grown(growing, space.scaled)
        wide = {name: space.scaled(name, power) for name, power in powers.items()}
        if self.found.curved & set(self.free):
            medium = {n: min(power, _MEDIUM_POWER) for n, power in powers.items()}
            ranges = {name: space.scaled(name, power) for name, power in medium.items()}
            if ranges != wide:
                yield from self.of_ranges("medium", ranges)
        yield from self.of_ranges("wide", wide)
        yield from self.beyond_clamps()
        yield from self.of_one_sign()
        yield from self.small()
        thresholds = find_thresholds(self.usual)
        if self.found.stepped & set(self.free):
            plain = {k: v for k, v in wide.items() if k not in self.found.angles}
            yield from self.edges(plain, thresholds)
        yield from self.masked(thresholds)
        yield from self.index_edges(thresholds)
        if not self.found.sums:  # a softmax's maximum only shifts its values
            yield from outlier_rounds(space, self.tolerance, self.free)
        yield from self.special()

    def beyond_clamps(self) -> Iterator[PlannedRound]:
        """Indices outside their usual range, where the kernel itself brings them back."""
        above: dict[str, Range] = {}
        below: dict[str, Range] = {}
        is_safe = functools.partial(is_safe_range, self.usual, self.fills, self.samples)
        for name in self.index_inputs:
            low, high = self.fills.ranges[name]
            least, most = type_range(self.space.dtype(name))
            further = tidy(f"min(2 * ({high}) + 2, {min(most, 2**30)})")
            negative = tidy(f"max(-({high}) - 1, {max(least, -(2**30))})")
            if is_safe(name, (low, further)):
                above[name] = low, further
            if least < 0 and is_safe(name, (negative, -1)):
                below[name] = negative, -1
        yield from self.of_ranges("high index", above)
        yield from self.of_ranges("negative index", below)

    def index_edges(self, thresholds: list[Threshold]) -> Iterator[PlannedRound]:
        """A table's first and last row, and each index that the kernel looks for."""
        drawn: dict[str, Draw] = {}
        for name in self.index_inputs:
            sought = [
                int(each.value)
                for each in thresholds
                if each.source == name and each.equality and not each.computed
                if math.isfinite(each.value)
            ]
            safe = [
                value
                for value in sought[:_MOST_SOUGHT]
                if is_safe_index(self.usual, self.fills, self.samples, name, value)
            ]
            drawn[name] = Choice(
                tuple(dict.fromkeys([*self.fills.ranges[name], *safe]))
            )
        if drawn:
            yield PlannedRound("edge index", self.tolerance.of_round(self.usual), drawn)

    def of_one_sign(self) -> Iterator[PlannedRound]:
        """A wrong start of a maximum shows only if every value is below it."""
        space, extremes = self.space, self.found.extremes
        if self.flow.feeds_back:  # as an argmax does
            extremes = dict.fromkeys(["max", "min"], self.found.stepped)
        # Their absolute error under fast math would decide between values that are alike.
        approximate = self.flow.kernel.operations & {"tanh", "sin", "cos"}
        if self.found.hazards or approximate:
            return
        is_copy = not any(each.depth for each in self.usual.held.values())
        for kind, title in (("max", "negative"), ("min", "positive")):
            names = [name for name in self.free if name in extremes.get(kind, ())]
            names = [name for name in names if space.ends(name)[0] < 0]
            if names and not is_copy:  # two negative factors would give a positive one
                names = [self.space.largest(names)]
            scaler = functools.partial(space.outer_half, positive=kind == "min")
            powers = space.grown(names, scaler)
            yield from self.of_ranges(
                title, {n: scaler(n, p) for n, p in powers.items()}
            )
        divisors = [n for n in self.free if n in self.found.divisors]
        signed = [n for n in divisors if type_range(space.dtype(n))[0] < 0]
        flipped = {n: (-space.ends(n)[1], -space.ends(n)[0]) for n in signed}
        if all(high < 0 for _, high in flipped.values()):
            yield from self.of_ranges("negative divisor", flipped)
        centred = space.signed_floats(n for n in self.free if n in self.found.centred)
        if centred:
            yield from self.offset(self.space.largest(centred))

    def offset(self, name: str) -> Iterator[PlannedRound]:
        """Far from zero, where a variance from the mean of the squares is lost."""
        ends = _OFFSET - 1, _OFFSET + 1
        run = self.space.run({name: ends})
        lost = max(each.error * _OFFSET for each in run.held.values() if each.summed)
        if name not in self.space.strained(run) and lost <= _MOST_LOST_TO_OFFSET:
            rtols = self.tolerance.of_round(self.usual, lost)
            yield PlannedRound("offset", rtols, self.space.drawn_from({name: ends}))

    def small(self) -> Iterator[PlannedRound]:
        signed = self.space.signed_floats(self.free)
        for place, (_, other) in list(self.found.epsilons.items())[:1]:
            names = [
                name for name in self.space.floats(self.free) if name in other.sources
            ]
            yield from self.of_ranges("tiny", self.space.near_epsilon(place, names))
            zeros = dict.fromkeys(self.space.signed_floats(names), (0, 0))
            if not self.space.run(zeros).found.hazards:
                yield from self.of_ranges("zero", zeros)
        name = self.space.largest(signed) if signed else None
        if name and (limits := float_type(self.space.dtype(name))):
            least = float(f"{limits.least_normal * 0.98:.2g}")
            # Long sums of float32 subnormals are too slow on some CPUs.
            quick = least > 1e-30 or not self.found.sums
            if quick and self.shows(name, (-least, least)):
                yield from self.of_ranges(SUBNORMAL, {name: (-least, least)})

    def shows(self, name: str, ends: Ends) -> bool:
        """Whether values so small make a difference to a choice, or to an output."""
        held = self.space.run({name: ends}).held
        outputs = [
            held[n]
            for n, role in self.fills.roles.items()
            if role.is_written and n in held
        ]
        follows = any(each.low <= 0 <= each.high < 1 / 4 for each in outputs)
        return follows or name in self.found.stepped

    def edges(
        self, wide: Mapping[str, Ends], thresholds: list[Threshold]
    ) -> Iterator[PlannedRound]:
        """Exact values may lie beyond the wide ranges, which leave room for rounding."""
        whole = dict(wide)
        for name in self.space.floats(list(wide)):
            low, top = wide[name][0], max(wide[name][1], _LARGEST_THRESHOLD)
            whole[name] = low if low > 0 else -top, top
        for ranges, ties in ((whole, True), (wide, True), (wide, False)):
            values = edge_values(self.space, ranges, thresholds, ties)
            finite = {
                n: list(filter(math.isfinite, each)) for n, each in values.items()
            }
            hulls = {n: (each[0], each[-1]) for n, each in finite.items() if each}
            run = self.space.run(hulls, listed=hulls)
            if ties and run.found.inexact_steps:
                continue
            allowed = StrainKind.FLIPS if ties else None
            if not self.space.strained(run, ignoring=allowed):
                drawn: dict[str, Draw] = {
                    n: Choice(tuple(v)) for n, v in values.items()
                }
                if drawn:
                    yield PlannedRound("edge", self.tolerance.of_round(run), drawn)
                return

    def masked(self, thresholds: list[Threshold]) -> Iterator[PlannedRound]:
        """Whole rows of a value that the kernel looks for, such as a mask's."""
        if (length := self.longest_row()) == 1:
            return
        for each in thresholds:
            name = each.source
            if not each.equality or each.computed or name not in self.free:
                continue
            low, high = self.space.ends(name)
            value = each.value if self.space.floats([name]) else int(each.value)
            hull = {name: (min(low, value), max(high, value))}
            if math.isinf(value) or not self.space.strained(self.space.run(hull)):
                draw = draws.weighted(
                    {value: length, low if value == high else high: 1}
                )
                yield PlannedRound(
                    "masked", self.tolerance.of_round(self.usual), {name: draw}
                )
                return

    def longest_row(self) -> Dim:
        rows = [self.flow.reduced_extents(e) for e in self.flow.effects if e.reduction]
        return count_of(self.flow, max(rows, key=self.usual.count, default=()))

    def special(self) -> Iterator[PlannedRound]:
        """About one NaN, infinity or zero in each row."""
        drawn: dict[str, Draw] = {}
        for name in self.free:
            rare: list[float] = [0] if name in self.found.divisors else []
            if self.space.floats([name]):
                rare = [0, math.nan, math.inf, -math.inf]
            if rare:
                usual = [end for end in self.space.ends(name) if end]
                weights = dict.fromkeys(usual, tidy(f"2 * ({self.longest_row()})"))
                drawn[name] = draws.weighted(weights | dict.fromkeys(rare, 1))
        if drawn:
            yield PlannedRound(SPECIAL, self.tolerance.of_round(self.usual), drawn)

    def of_ranges(
        self, name: str, ranges: Mapping[str, Range]
    ) -> Iterator[PlannedRound]:
        """No round if it would be the random round again, or strain the kernel."""
        space, usual = self.space, self.fills.ranges
        changed = {key: ends for key, ends in ranges.items() if ends != usual[key]}
        if changed and not space.strained(run := space.run(changed)):
            yield PlannedRound(
                name, self.tolerance.of_round(run), space.drawn_from(changed)
            )
