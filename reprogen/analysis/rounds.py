"""The sets of inputs that one case is checked on. docs/verdicts.md describes each."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.analysis import EXACT, RANDOM, SPECIAL, Role, Round, Thinning
from ..model.formulas import Dim, Sizes
from ..tir.formulas import tidy
from . import draws
from .cost import product, total
from .edges import edge_values
from .fills import Fills, Range, largest_of, unproved_inputs
from .findings import FLIPS
from .flow import Flow
from .magnitudes import Ends, Search
from .thresholds import Threshold, find_thresholds
from .tolerance import Sparse, Tolerance, largest_input, length_of, sparse_input
from .values import FLOAT_TYPES, type_range

_MEDIUM_POWER = 3
_OFFSET = 256
_LARGEST_THRESHOLD = 65504
_ENOUGH_VALUES, _MOST_REPEATS = 256, 16
SUBNORMAL = "subnormal"


@dataclass(frozen=True)
class Rounds:
    rounds: tuple[Round, ...]
    thinned: Thinning | None
    cpu_only: tuple[str, ...]
    repeats: int


def plan_rounds(
    flow: Flow, fills: Fills, samples: Sequence[Sizes], kernel: str, further: bool
) -> Rounds:
    """The exact and the random round and, if `further`, those that suit the kernel."""
    planner = _Planner(flow, fills, samples, kernel)
    usual = planner.usual
    plain = [name for name in fills.ranges if name not in usual.found.angles]
    sparse = sparse_input(usual, planner.signed_floats(plain))
    rounds = [planner.exact(sparse), planner.random()]
    for each in planner.further() if further else ():
        if each.draws and all(each.draws != other.draws for other in rounds):
            rounds.append(each)
    flushed = tuple(
        each.name
        for each in rounds
        if each.name == SUBNORMAL
        and planner.search.dtype(*each.draws) in ("float32", "bfloat16")
    )
    thinned = planner.thinning(sparse) if sparse else None
    return Rounds(tuple(rounds), thinned, flushed, planner.repeats() if further else 1)


class _Planner:
    def __init__(
        self, flow: Flow, fills: Fills, samples: Sequence[Sizes], kernel: str
    ) -> None:
        self.flow, self.fills, self.samples, self.kernel = flow, fills, samples, kernel
        self.search = Search(flow, fills, largest_of(samples))
        self.usual, self.found = self.search.usual, self.search.usual.found
        self.tolerance = Tolerance(flow, kernel)
        self.free = self.search.free_inputs()

    def floats(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if "float" in self.search.dtype(name)]

    def signed_floats(self, names: Sequence[str]) -> list[str]:
        return [name for name in self.floats(names) if self.search.ends(name)[0] < 0]

    def exact(self, sparse: Sparse | None) -> Round:
        drawn: dict[str, int | str] = {}
        floats = self.floats(list(self.fills.ranges))
        for name in (each for each in floats if each not in self.found.angles):
            thinning = None
            if sparse and sparse.argument == name and self.flow.buffers[name].shape:
                terms = length_of(self.flow, sparse.of)
                thinning = sparse.filler, sparse.terms_kept, terms
            drawn[name] = draws.exact(*self.search.ends(name), thinning)
        if len(drawn) < len(floats):
            return Round(EXACT, self.tolerance.of_round(self.usual), drawn)
        return Round(EXACT, self.tolerance.of_exact_round(self.usual, sparse), drawn)

    def thinning(self, sparse: Sparse) -> Thinning | None:
        dims = self.flow.buffers[sparse.argument].shape or []
        sizes = [total([(1, product(self.flow, [dim]))]) for dim in dims]
        high = self.search.ends(sparse.argument)[1]
        return draws.thinning(
            sparse.argument, sizes, length_of(self.flow, sparse.of), high
        )

    def repeats(self) -> int:
        """Small tensors hold few of a round's values, so they are drawn again."""
        shapes = [self.flow.buffers[name].shape or [] for name in self.fills.ranges]
        counts = [math.prod(self.usual.value(d).high for d in each) for each in shapes]
        most = max(counts, default=_ENOUGH_VALUES)
        return min(math.ceil(_ENOUGH_VALUES / max(most, 1)), _MOST_REPEATS)

    def random(self) -> Round:
        rtol = self.tolerance.of_round(self.usual)
        return Round(RANDOM, rtol, self.in_ranges(self.fills.ranges))

    def in_ranges(self, ranges: Mapping[str, Range]) -> dict[str, int | str]:
        return {
            name: draws.in_range(ends, self.search.dtype(name), self.fills.roles[name])
            for name, ends in ranges.items()
        }

    def of_ranges(self, name: str, ranges: Mapping[str, Range]) -> Round:
        """It has no draws if it would be the random round again, or strain the kernel."""
        changed = {
            k: ends for k, ends in ranges.items() if ends != self.fills.ranges[k]
        }
        if not changed or self.search.strained(run := self.search.run(changed)):
            return Round(name, 0)
        return Round(name, self.tolerance.of_round(run), self.in_ranges(changed))

    def further(self) -> Iterator[Round]:
        search = self.search
        # A quotient would stay as it is if its divisor grew too.
        held = [
            n
            for n in self.floats(self.free)
            if n in self.found.divisors and search.ends(n)[0] > 0
        ]
        growing = [name for name in self.free if name not in held] or held
        powers = dict.fromkeys(self.free, 0) | search.grown(growing, search.scaled)
        wide = {name: search.scaled(name, power) for name, power in powers.items()}
        if self.found.curved & set(self.free):
            medium = {n: min(power, _MEDIUM_POWER) for n, power in powers.items()}
            ranges = {
                name: search.scaled(name, power) for name, power in medium.items()
            }
            if ranges != wide:
                yield self.of_ranges("medium", ranges)
        yield self.of_ranges("wide", wide)
        yield from self.beyond_clamps()
        yield from self.of_one_sign()
        yield from self.small()
        thresholds = find_thresholds(self.usual)
        if self.found.stepped & set(self.free):
            plain = {k: v for k, v in wide.items() if k not in self.found.angles}
            yield self.edges(plain, thresholds)
        yield from self.runs(thresholds)
        yield self.special()

    def beyond_clamps(self) -> Iterator[Round]:
        """Indices outside their usual range, where the kernel itself brings them back."""
        above: dict[str, Range] = {}
        below: dict[str, Range] = {}
        for name in sorted(self.fills.indices):
            low, high = self.fills.ranges[name]
            least, most = type_range(self.search.dtype(name))
            further = tidy(f"min(2 * ({high}) + 2, {min(most, 2**30)})")
            negative = tidy(f"max(-({high}) - 1, {max(least, -(2**30))})")
            if self.fills.roles[name] is Role.IN and self.is_proved(
                name, (low, further)
            ):
                above[name] = low, further
            if self.fills.roles[name] is Role.IN and least < 0:
                if self.is_proved(name, (negative, -1)):
                    below[name] = negative, -1
        yield self.of_ranges("high index", above)
        yield self.of_ranges("negative index", below)

    def is_proved(self, name: str, ends: Range) -> bool:
        other = replace(self.fills, ranges=self.fills.ranges | {name: ends})
        return not unproved_inputs(self.flow, other, self.samples, self.usual)

    def of_one_sign(self) -> Iterator[Round]:
        """A wrong start of a maximum shows only if every value is below it."""
        search, extremes = self.search, self.found.extremes
        if self.flow.feeds_back:  # as an argmax does
            extremes = dict.fromkeys(["max", "min"], self.found.stepped)
        approximate = any(f"T.{f}(" in self.kernel for f in ("tanh", "sin", "cos"))
        if self.found.hazards or approximate:
            return
        is_copy = not any(each.depth for each in self.usual.held.values())
        for kind, title in (("max", "negative"), ("min", "positive")):
            names = [name for name in self.free if name in extremes.get(kind, ())]
            names = [name for name in names if search.ends(name)[0] < 0]
            if names and not is_copy:  # two negative factors would give a positive one
                names = [largest_input(self.usual, names)]
            scaler = functools.partial(search.outer_half, positive=kind == "min")
            powers = search.grown(names, scaler)
            yield self.of_ranges(title, {n: scaler(n, p) for n, p in powers.items()})
        divisors = [n for n in self.free if n in self.found.divisors]
        signed = [n for n in divisors if type_range(search.dtype(n))[0] < 0]
        flipped = {n: (-search.ends(n)[1], -search.ends(n)[0]) for n in signed}
        if all(high < 0 for _, high in flipped.values()):
            yield self.of_ranges("negative divisor", flipped)
        if centred := self.signed_floats(
            [n for n in self.free if n in self.found.centred]
        ):
            yield self.offset(largest_input(self.usual, centred))

    def offset(self, name: str) -> Round:
        """Far from zero, where a variance from the mean of the squares is lost."""
        ends = _OFFSET - 1, _OFFSET + 1
        run = self.search.run({name: ends})
        lost = max(each.error * _OFFSET for each in run.held.values() if each.summed)
        if name in self.search.strained(run) or lost > 0.02:
            return Round("offset", 0)
        rtol = self.tolerance.of_round(self.usual, lost)
        return Round("offset", rtol, self.in_ranges({name: ends}))

    def small(self) -> Iterator[Round]:
        signed = self.signed_floats(self.free)
        for place, (_, other) in list(self.found.epsilons.items())[:1]:
            names = [name for name in self.floats(self.free) if name in other.sources]
            yield self.of_ranges("tiny", self.search.near_epsilon(place, names))
            zeros = dict.fromkeys(self.signed_floats(names), (0, 0))
            if not self.search.run(zeros).found.hazards:
                yield self.of_ranges("zero", zeros)
        if signed:
            name = largest_input(self.usual, signed)
            least = float(
                f"{FLOAT_TYPES[self.search.dtype(name)].least_normal * 0.98:.2g}"
            )
            # Long sums of float32 subnormals are too slow on some CPUs.
            quick = least > 1e-30 or not self.found.sums
            if quick and self.shows(name, (-least, least)):
                yield self.of_ranges(SUBNORMAL, {name: (-least, least)})

    def shows(self, name: str, ends: Ends) -> bool:
        """Whether values so small make a difference to a choice, or to an output."""
        held = self.search.run({name: ends}).held
        outputs = [
            held[n]
            for n, role in self.fills.roles.items()
            if role.is_written and n in held
        ]
        follows = any(each.low <= 0 <= each.high < 1 / 4 for each in outputs)
        return follows or name in self.found.stepped

    def edges(self, wide: Mapping[str, Ends], thresholds: list[Threshold]) -> Round:
        """Exact values may lie beyond the wide ranges, which leave room for rounding."""
        whole = dict(wide)
        for name in self.floats(list(wide)):
            low, top = wide[name][0], max(wide[name][1], _LARGEST_THRESHOLD)
            whole[name] = low if low > 0 else -top, top
        for ranges, ties in ((whole, True), (wide, True), (wide, False)):
            values = edge_values(self.search, ranges, thresholds, ties)
            finite = {
                n: list(filter(math.isfinite, each)) for n, each in values.items()
            }
            hulls = {n: (each[0], each[-1]) for n, each in finite.items() if each}
            run = self.search.run(hulls, listed=hulls)
            if ties and run.found.inexact_steps:
                continue
            if not self.search.strained(run, ignoring=FLIPS if ties else None):
                drawn: dict[str, int | str] = {
                    n: draws.one_of(v) for n, v in values.items()
                }
                return Round("edge", self.tolerance.of_round(run), drawn)
        return Round("edge", 0)

    def runs(self, thresholds: list[Threshold]) -> Iterator[Round]:
        """Whole rows of a value that the kernel looks for, such as a mask's."""
        if (length := self.longest_row()) == 1:
            return
        for each in thresholds:
            name = each.source
            if not each.equality or each.computed or name not in self.free:
                continue
            low, high = self.search.ends(name)
            value = each.value if self.floats([name]) else int(each.value)
            hull = {name: (min(low, value), max(high, value))}
            if math.isinf(value) or not self.search.strained(self.search.run(hull)):
                draw = draws.weighted(
                    {value: length, low if value == high else high: 1}
                )
                yield Round("masked", self.tolerance.of_round(self.usual), {name: draw})
                return

    def longest_row(self) -> Dim:
        rows = [e.reduced_extents for e in self.flow.effects if e.reduction]
        longest = max(
            rows,
            key=lambda extents: math.prod(self.usual.value(e).high for e in extents),
            default=(),
        )
        return total([(1, product(self.flow, longest))])

    def special(self) -> Round:
        """About one NaN, infinity or zero in each row."""
        drawn: dict[str, int | str] = {}
        for name in self.free:
            rare: list[float] = [0] if name in self.found.divisors else []
            if self.floats([name]):
                rare = [0, math.nan, math.inf, -math.inf]
            if rare:
                usual = [end for end in self.search.ends(name) if end]
                weights = dict.fromkeys(usual, tidy(f"2 * ({self.longest_row()})"))
                drawn[name] = draws.weighted(weights | dict.fromkeys(rare, 1))
        return Round(SPECIAL, self.tolerance.of_round(self.usual), drawn)
