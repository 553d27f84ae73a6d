"""A kernel's script, fitted to the calls that a program really made of it."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...kernel.analysing import analyse, analyse_a_real_call
from ...kernel.attention.signatures import cache_call
from ...kernel.ir.reader import read_kernel
from ...kernel.real_calls import locate, pair_of_call
from ...model.captured import KernelCall, Signature
from ...model.finding import Values
from ...model.formulas import Sizes
from ...model.reproducer import Pair, RealCalls, Reproducer
from ...script.supplied import pack_arrays
from ..diagnose.stand_ins import LIKE_A_TABLE, StandIns
from ..diagnose.tensors import check_indices_of, inputs_by_name

# A decoding loop has a size for each token, and each sample takes a second to time.
_MOST_SAMPLES = 8


class CaseAtSizes(NamedTuple):
    """A case, at one value of each of its variables."""

    case: int
    sizes: tuple[tuple[str, int], ...]

    @property
    def size(self) -> int:
        return math.prod(value for _, value in self.sizes)


@dataclass
class Usage:
    counts: Counter[Signature] = field(default_factory=Counter)
    tables: list[KernelCall] = field(default_factory=list)


def as_it_ran(
    plain: Reproducer, usage: Usage, name: str, values: Values
) -> tuple[Reproducer, dict[str, bytes]]:
    """The reproducer for the script called `name`, and the files that go beside it."""
    total = usage.counts.total()
    if not total:
        cases = tuple(replace(case, calls=0) for case in plain.pair.cases)
        return replace(plain, pair=replace(plain.pair, cases=cases), real_calls=()), {}
    if usage.tables and _needs_real_tables(plain):
        call = max(
            usage.tables, key=lambda c: usage.counts[c.signature] * _size(c.signature)
        )
        public = call if values is Values.KEPT else _with_public_tables(plain, call)
        if public or values is Values.PRIVATE:
            fitted, files = at_call(plain, public or call, name, is_private=not public)
            only = CaseAtSizes(0, tuple(fitted.samples[0].items()))
            return _weighted(fitted, Counter({only: total})), files
    pair, counts = _located(plain.pair, usage.counts)
    fitted = plain
    if pair is not plain.pair or pair.variables:
        samples = _samples(pair, counts, plain.samples[0])
        analysis = analyse(pair, lambda _: samples)[1]
        fitted = replace(plain, pair=pair, samples=samples, analysis=analysis)
    return _weighted(fitted, counts), {}


def at_call(
    plain: Reproducer, call: KernelCall, name: str, is_private: bool = False
) -> tuple[Reproducer, dict[str, bytes]]:
    """With the call's sizes and scalars, and those of its inputs that it has."""
    pair, sizes = pair_of_call(plain.pair, call.signature)
    arrays = inputs_by_name(pair.kernel, call)
    fills = analyse(pair, lambda _: [sizes], arrays)[1].cases[0].fill
    arrays = {f.name: arrays[f.name] for f in fills if f.ends and f.name in arrays}
    analysis = analyse_a_real_call(pair, [sizes], arrays)
    inputs, files = pack_arrays(arrays, name, is_private) if arrays else (None, {})
    fitted = replace(
        plain, pair=pair, samples=(sizes,), analysis=analysis, inputs=inputs
    )
    return fitted, files


def _needs_real_tables(plain: Reproducer) -> bool:
    has_no_inputs = any(case.no_inputs for case in plain.analysis.cases)
    return plain.analysis.writes_collide or has_no_inputs or _is_of_the_cache(plain)


def _is_of_the_cache(plain: Reproducer) -> bool:
    return bool(cache_call(read_kernel(plain.pair.kernel), plain.pair.cases[0]))


def _with_public_tables(plain: Reproducer, call: KernelCall) -> KernelCall | None:
    """None if no stand-ins are known to be valid: a right kernel might fail on them."""
    has_tables = any(each is not None and each.ndim for each in call.before)
    # The tables of the paged cache give the lengths of sequences, and where their pages
    # are. That is the shape of a ragged tensor, and holds no token.
    if not has_tables or _is_of_the_cache(plain):
        return call
    disguised = replace(call, before=StandIns(LIKE_A_TABLE).of(call.before))
    return disguised if check_indices_of(disguised).is_safe else None


def _located(
    pair: Pair, counts: Counter[Signature]
) -> tuple[Pair, Counter[CaseAtSizes]]:
    """A call that fits no case, such as one from the cache, adds a case of its own."""
    located: Counter[CaseAtSizes] = Counter()
    for signature, count in counts.most_common():
        place = locate(pair, signature)
        if not place and len(pair.cases) < _MOST_SAMPLES:
            own = pair_of_call(pair, signature)[0].cases
            pair, place = replace(pair, cases=pair.cases + own), (len(pair.cases), {})
        case, sizes = place or (len(pair.cases) - 1, {})
        located[CaseAtSizes(case, tuple(sizes.items()))] += count
    return pair, _thinned(located)


def _thinned(counts: Counter[CaseAtSizes]) -> Counter[CaseAtSizes]:
    """A case keeps a few of its sizes. Each other one counts as the nearest of those."""
    thinned: Counter[CaseAtSizes] = Counter()
    for case in sorted({place.case for place in counts}):
        places = sorted((p for p in counts if p.case == case), key=lambda p: p.size)
        step = max((len(places) - 1) / (_MOST_SAMPLES - 1), 1)
        kept = [places[round(n * step)] for n in range(min(len(places), _MOST_SAMPLES))]
        for place in places:
            distances = {each: abs(each.size - place.size) for each in kept}
            nearest = place if place in kept else min(kept, key=distances.__getitem__)
            thinned[nearest] += counts[place]
    return thinned


def _samples(
    pair: Pair, counts: Counter[CaseAtSizes], usual: Sizes
) -> tuple[Sizes, ...]:
    """A call says nothing of the variables that its own case doesn't use."""
    seen = [dict(place.sizes) for place in counts]
    rest = usual | {name: size for sizes in seen for name, size in sizes.items()}
    whole = ({name: (rest | each)[name] for name in pair.variables} for each in seen)
    return tuple(dict(each) for each in dict.fromkeys(tuple(s.items()) for s in whole))


def _weighted(reproducer: Reproducer, counts: Counter[CaseAtSizes]) -> Reproducer:
    calls = tuple(RealCalls(p.case, dict(p.sizes), n) for p, n in counts.items())
    cases = tuple(
        replace(case, calls=sum(each.calls for each in calls if each.case == number))
        for number, case in enumerate(reproducer.pair.cases)
    )
    return replace(
        reproducer, pair=replace(reproducer.pair, cases=cases), real_calls=calls
    )


def _size(signature: Signature) -> int:
    return sum(math.prod(each) for each in signature if isinstance(each, tuple))
