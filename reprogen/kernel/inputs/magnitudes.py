"""How large or small a kernel's inputs can be while it stays valid and can be checked."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...model.draws import Draw
from ...model.formulas import Sizes
from ..analysis.flow import Flow
from ..analysis.intervals import IntervalRun
from ..analysis.observations import Place, StrainKind
from ..ir.dtypes import is_float, type_range
from . import draws
from .fills import Fills, Range

# The usual ranges are scaled by two to one of these powers.
_POWERS = (*range(9), 10, 12, 14, 16, 20, 24, 27, 32, 40, 48, 59, 70, 100)
Ends = tuple[float, float]
Scaler = Callable[[str, int], Ends]


@dataclass(frozen=True)
class InputSpace:
    """The ranges that one call's inputs might have, at its largest sample."""

    flow: Flow
    fills: Fills
    sizes: Sizes

    def run(
        self, changed: Mapping[str, Range], listed: Collection[str] = ()
    ) -> IntervalRun:
        inputs = self.fills.inputs(self.flow, self.sizes, changed, listed)
        return IntervalRun(self.flow, self.sizes, inputs, floats_only=True)

    @functools.cached_property
    def usual(self) -> IntervalRun:
        return self.run({})

    def strained(
        self, run: IntervalRun, ignoring: StrainKind | None = None
    ) -> set[str]:
        """The inputs behind each strain that the usual ranges don't cause."""
        new = run.found.strains.keys() - self.usual.found.strains.keys()
        return set().union(
            *(run.found.strains[each] for each in new if each.kind != ignoring)
        )

    def dtype(self, name: str) -> str:
        return self.flow.buffers[name].dtype

    def ends(self, name: str) -> Ends:
        low, high = self.fills.ranges[name]
        assert not isinstance(low, str)
        assert not isinstance(high, str)
        return low, high

    def floats(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if is_float(self.dtype(name))]

    def signed_floats(self, names: Iterable[str]) -> list[str]:
        return [name for name in self.floats(names) if self.ends(name)[0] < 0]

    def largest(self, names: Iterable[str]) -> str:
        """The first of those inputs that has the most elements."""
        shapes = {
            name: self.flow.buffers[name].shape for name in self.flow.in_order(names)
        }
        return max(shapes, key=lambda name: self.usual.count(shapes[name]))

    def drawn_from(self, ranges: Mapping[str, Range]) -> dict[str, Draw]:
        return {
            name: draws.in_range(ends, self.dtype(name), self.fills.roles[name])
            for name, ends in ranges.items()
        }

    def scaled(self, name: str, power: int) -> Ends:
        """Its usual range, grown or shrunk. A range that keeps clear of zero still does."""
        (low, high), (least, most) = self.ends(name), type_range(self.dtype(name))
        if is_float(self.dtype(name)):
            factor = min(2.0**power, most / max(-low, high))
            return _short(low * factor), _short(high * factor)
        if low < 0:
            return max(low * 2**power, least), min(high * 2**power, most)
        return low, min((high + 1) * 2**power - 1, most)

    def outer_half(self, name: str, power: int, positive: bool) -> Ends:
        """Of one side of its scaled range."""
        low, high = self.scaled(name, power)
        end = high if positive else low
        half = end / 2 if is_float(self.dtype(name)) else end // 2
        return min(end, half), max(end, half)

    def grown(self, names: Sequence[str], scaler: Scaler) -> dict[str, int]:
        """For each input the highest power that strains nothing. They grow together."""
        overflowing = [
            sources
            for strain, sources in self.usual.found.strains.items()
            if strain.kind == StrainKind.OVERFLOW
        ]
        growing = [name for name in names if not any(name in s for s in overflowing)]
        powers, level = dict.fromkeys(names, 0), 0

        def blamed(at: int) -> set[str]:
            trial = powers | dict.fromkeys(growing, _POWERS[at])
            return self.strained(self.run({n: scaler(n, p) for n, p in trial.items()}))

        while growing:
            top = len(_POWERS) - 1
            if blamed(top):
                top = level + bisect.bisect_left(
                    range(level + 1, top), True, key=lambda at: bool(blamed(at))
                )
            level = top
            powers.update(dict.fromkeys(growing, _POWERS[level]))
            stopped = blamed(level + 1) if level + 1 < len(_POWERS) else set()
            growing = (
                [n for n in growing if n not in stopped] if stopped & {*growing} else []
            )
        return powers

    def near_epsilon(self, place: Place, names: Sequence[str]) -> dict[str, Ends]:
        """Ranges under which that epsilon is about as large as what it is added to."""

        def shrunk(power: int) -> dict[str, Ends]:
            return {name: self.scaled(name, -power) for name in names}

        def too_small(power: int) -> bool:
            run = self.run(shrunk(power))
            epsilon, other = run.found.epsilons.get(place, (1, None))
            return not other or other.size < 2 * epsilon or bool(self.strained(run))

        power = bisect.bisect_left(range(1, 64), True, key=too_small)
        return shrunk(power) if power else {}


def _short(end: float) -> float:
    """With few digits, and no further from zero."""
    if not end or (1e-3 < abs(end) < 1e6):
        return int(end) if end == int(end) else end
    unit = 10.0 ** (math.floor(math.log10(abs(end))) - 1)
    return float(f"{math.trunc(end / unit) * unit:.2g}")
