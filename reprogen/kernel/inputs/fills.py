"""What to put in each argument: a range is guessed, then proved on intervals."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...model.analysis import Role
from ...model.formulas import Dim, Sizes, broken_limits, evaluate
from ...model.reproducer import Case
from ..analysis.bounds import extreme, index_and_extent, proved_inside
from ..analysis.flow import Access, Flow
from ..analysis.intervals import IntervalRun
from ..analysis.values import Value
from ..ir.dtypes import is_float, is_positive_only, numpy_has, type_range
from ..ir.expr import loads_in
from ..ir.formulas import formula, read_formula, tidy
from ..ir.linear import Linear, linear

Range = tuple[Dim | float, Dim | float]

# Tried in turn, where the usual range would do harm.
_FLOAT_RANGES: list[Range] = [
    (0.25, 1),
    (-0.5, 0.5),
    (-0.0625, 0.0625),
    (1, 2),
    (0.125, 0.5),
]
_INT_RANGES: list[Range] = [(1, 7), (0, 1)]
_INDEX_RANGES: list[Range] = [
    (0, 127),
    (0, 15),
    (8, 15),
    (0, 3),
    (4, 7),
    (1, 2),
    (0, 1),
]


@dataclass
class Fills:
    roles: dict[str, Role]
    ranges: dict[str, Range]
    indices: set[str] = field(default_factory=set)
    slacks: list[Linear] = field(default_factory=list)
    """Formulas that must not be negative, or some range is too small."""
    no_inputs: str | None = None
    colliding: str | None = None
    """An input of indices that must not repeat, and has too few values for that."""

    @property
    def outputs(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.is_written]

    @property
    def distinct(self) -> list[str]:
        """The inputs whose values must all differ."""
        return [name for name, role in self.roles.items() if role is Role.DISTINCT]

    def run(
        self,
        flow: Flow,
        sizes: Sizes,
        changed: Mapping[str, Range] | None = None,
    ) -> IntervalRun:
        return IntervalRun(flow, sizes, self.inputs(flow, sizes, changed or {}))

    def inputs(
        self,
        flow: Flow,
        sizes: Sizes,
        changed: Mapping[str, Range],
        listed: Collection[str] = (),
    ) -> dict[str, Value]:
        """The `listed` inputs hold a few short numbers. Positive ones are powers of two."""
        inputs = {}
        for name, ends in {**self.ranges, **changed}.items():
            low, high = (evaluate(end, sizes) for end in ends)
            dtype = flow.buffers[name].dtype
            inputs[name] = Value(
                low,
                high,
                is_float(dtype),
                frozenset([name]),
                exact=low < 0 or not is_float(dtype) or name in listed,
                dtype=dtype,
                power_of_two=low > 0 and name in listed,
            )
        return inputs


def guess_fills(flow: Flow, case: Case, sizes: Sizes) -> Fills:
    """Roles, and first ranges. `sizes` may be any values of the variables."""
    roles = _roles(flow, case)
    ranges = {
        n: _usual_range(p.dtype)
        for n, p in flow.tensors.items()
        if roles[n] is not Role.OUT
    }
    fills = Fills(roles, ranges)
    for param in flow.kernel.parameters:
        if not numpy_has(param.dtype):
            kind = (
                "a raw pointer" if param.dtype == "handle" else f"of type {param.dtype}"
            )
            fills.no_inputs = f"{param.name} is {kind}, which NumPy can't hold"
            return fills
    run = fills.run(flow, sizes)
    lows: dict[str, list[str]] = {}
    highs: dict[str, list[str]] = {}
    for access in flow.accesses:
        value = run.value(access.index)
        for name in flow.in_order(value.sources):
            if "int" not in flow.buffers[name].dtype:
                continue
            fills.indices.add(name)
            if guess := _index_range(run, access, name):
                lows.setdefault(name, []).append(guess[0])
                highs.setdefault(name, []).append(guess[1])
            if roles[name] is Role.IN and _needs_own_places(access):
                roles[name] = Role.DISTINCT
    for name in highs:
        most = type_range(flow.buffers[name].dtype)[1]
        tops = [*highs[name], str(most)] if most < 2**31 - 1 else highs[name]
        ranges[name] = _pick("max", lows[name]), _pick("min", tops)
        fills.slacks.append(linear(read_formula("({1}) - ({0})".format(*ranges[name]))))
    for name in fills.distinct:
        fills.slacks.append(_spare_values(flow, fills, name))
    for name in run.found.packed - fills.indices:
        if "int" in flow.buffers[name].dtype:
            ranges[name] = type_range(flow.buffers[name].dtype)
    return fills


def _needs_own_places(access: Access) -> bool:
    """Threads that store to one place would race, so their indices must not repeat.

    Threads that add to it, as for a histogram, have to cope with that. In a block they
    don't: its axes promise that they keep apart.
    """
    context = access.effect.context
    may_race = access.is_store and context.parallel
    return may_race and bool(context.block or not access.effect.reduction)


def settle_fills(
    flow: Flow,
    fills: Fills,
    samples: Sequence[Sizes],
    given: set[str],
    ignore_hazards: bool,
) -> IntervalRun:
    """Move ranges out of harm's way, and prove every index. `given` have real values."""
    largest = largest_of(samples)
    run = fills.run(flow, largest)
    # Moving other ranges won't mend an index tensor, and then nothing runs anyway.
    hopeless = unproved_inputs(fills, [largest], run) & (fills.indices - given)
    if len(hopeless) == 1 and _move_to_safe_range(run, fills, samples, *hopeless):
        run, hopeless = fills.run(flow, largest), set()
    while run.found.hazards and not hopeless and not ignore_hazards:
        if not (better := _safer(flow, fills, largest, run)):
            break
        change, run = better
        fills.ranges.update(change)
    unproved = (hopeless or unproved_inputs(fills, samples, run)) - given
    if len(unproved) == 1 and not hopeless:
        if _move_to_safe_range(run, fills, samples, *unproved):
            run, unproved = fills.run(flow, largest), set()
    for names, harm in [
        (unproved, "index out of range"),
        (run.found.asserted - given, "break an assertion"),
    ]:
        if names and not fills.no_inputs:
            listed = ", ".join(flow.in_order(names))
            fills.no_inputs = f"random values of {listed} could {harm}"
    for name in fills.distinct:
        if not all(has_room(flow, fills, name, sizes) for sizes in samples):
            fills.roles[name] = Role.IN
            if name not in given:
                fills.colliding = name
    return run


def largest_of(samples: Sequence[Sizes]) -> Sizes:
    return max(
        samples, key=lambda sizes: math.prod(size + 1 for size in sizes.values())
    )


def _move_to_safe_range(
    run: IntervalRun, fills: Fills, samples: Sequence[Sizes], name: str
) -> bool:
    """For an index that isn't linear in its input: the first small range that is safe."""
    candidates = (
        _FLOAT_RANGES if is_float(run.flow.buffers[name].dtype) else _INDEX_RANGES
    )
    for ends in () if run.flow.opaque else candidates:
        if is_safe_range(run, fills, samples, name, ends):
            fills.ranges[name] = ends
            return True
    return False


def is_safe_range(
    run: IntervalRun, fills: Fills, samples: Sequence[Sizes], name: str, ends: Range
) -> bool:
    """Whether the indices that come from `name` stay inside if it has this range."""
    other = replace(fills, ranges=fills.ranges | {name: ends})
    return name not in unproved_inputs(other, samples, run)


def unproved_inputs(
    fills: Fills, samples: Sequence[Sizes], run: IntervalRun
) -> set[str]:
    """The inputs behind each index that may leave its buffer."""
    flow = run.flow
    unproved = {
        name
        for name in flow.opaque & set(fills.ranges)
        if flow.buffers[name].dtype in ("int32", "int64")
    }
    computed = [access for access in flow.accesses if run.value(access.index).sources]
    if not computed:
        return unproved
    for sizes in samples:
        proof = fills.run(flow, sizes)
        for access in computed:
            index = proof.value(access.index)
            # Coordinates computed from floats come with the kernel's own test.
            tested = not index.sources & fills.indices and _is_tested(access)
            if not tested and not proved_inside(proof, access):
                unproved |= index.sources
    return unproved


def _is_tested(access: Access) -> bool:
    """Whether its guards look at every element that the index is computed from."""
    return set(loads_in(*access.guards)).issuperset(loads_in(access.index))


def has_room(flow: Flow, fills: Fills, name: str, sizes: Sizes) -> bool:
    """Whether its range has a different value for each element."""
    return not broken_limits([f"{_spare_values(flow, fills, name)} >= 0"], sizes)


def _spare_values(flow: Flow, fills: Fills, name: str) -> Linear:
    """How many more values the range of `name` holds than it has elements."""
    count = " * ".join(formula(dim) or "1" for dim in flow.buffers[name].shape) or 1
    low, high = fills.ranges[name]
    return linear(read_formula(f"({high}) - ({low}) + 1 - {count}"))


def _safer(
    flow: Flow, fills: Fills, sizes: Sizes, run: IntervalRun
) -> tuple[dict[str, Range], IntervalRun] | None:
    """The first change of ranges that leaves fewer hazards: one input, else all of them."""
    tried: list[dict[str, Range]] = []
    for sources in dict.fromkeys(run.found.hazards):
        free = [
            n
            for n in flow.in_order(sources - fills.indices - run.found.packed)
            if flow.buffers[n].dtype != "bool"
        ]
        floats = [name for name in free if is_float(flow.buffers[name].dtype)]
        changes = [
            {name: ends}
            for name in free
            for ends in (_FLOAT_RANGES if name in floats else _INT_RANGES)
        ]
        if len(floats) > 1:
            changes += [dict.fromkeys(floats, ends) for ends in _FLOAT_RANGES]
        for change in changes:
            if change in tried:
                continue
            tried.append(change)
            trial = fills.run(flow, sizes, change)
            if len(trial.found.hazards) < len(run.found.hazards):
                return change, trial
    return None


def _index_range(run: IntervalRun, access: Access, name: str) -> tuple[str, str] | None:
    """The values of `name` that keep this index in range."""
    index, extent = index_and_extent(access)
    if not extent.is_formula:
        return None
    loads = (t for t in index.terms if t.op == "load" and t.value.name == name)
    if (load := next(loads, None)) and (factor := index.terms[load]) > 0:
        rest = index.without(load)
        low, high = extreme(rest, run.flow, False), extreme(rest, run.flow, True)
        if low and high:
            ends = low * -1 + (factor - 1), extent - high - 1
            first, last = (
                str(e) if factor == 1 else f"({e}) // {factor}" for e in ends
            )
            return (first if _may_be_positive(ends[0]) else "0"), last
    if access.index.op == "%" and proved_inside(run, access):  # it wraps by itself
        return None
    return "0", str(linear(access.extent) - 1)


def _may_be_positive(value: Linear) -> bool:
    return value.constant > 0 or any(factor > 0 for factor in value.terms.values())


def _pick(function: str, formulas: list[str]) -> Dim:
    each = list(dict.fromkeys(formulas))
    return tidy(each[0] if len(each) == 1 else f"{function}({', '.join(each)})")


def _roles(flow: Flow, case: Case) -> dict[str, Role]:
    written_first: dict[str, bool] = {}
    # The inputs of a call_tir are read-only.
    written = set() if case.outputs else set(flow.opaque)
    for effect in flow.effects:
        for buffer in effect.value.buffers:
            written_first.setdefault(buffer.name, False)
        if effect.buffer:
            # A store at a computed place leaves the rest of the buffer as it was.
            written_first.setdefault(effect.buffer, not effect.is_scattered)
            written.add(effect.buffer)
    roles = {}
    for index, param in enumerate(flow.kernel.parameters):
        if param.shape is None:
            roles[param.name] = Role.SCALAR
        elif index in case.outputs or (
            not case.outputs and written_first.get(param.name)
        ):
            roles[param.name] = Role.OUT
        else:
            roles[param.name] = Role.INOUT if param.name in written else Role.IN
    return roles


def _usual_range(dtype: str) -> Range:
    if is_float(dtype):
        return (0.25, 1) if is_positive_only(dtype) else (-1, 1)
    return (0, 1) if dtype == "bool" else (0, 15) if dtype.startswith("u") else (-8, 8)
