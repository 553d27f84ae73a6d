"""What to put in each argument: a range is guessed, then proved on intervals."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...model.analysis import Role
from ...model.formulas import Dim, broken_limits, evaluate
from ...model.reproducer import Case
from ..analysis.bounds import proved_inside
from ..analysis.flow import Access, Flow, loads_in
from ..analysis.intervals import Run
from ..analysis.values import Value, type_range
from ..ir.linear import Linear, extreme, index_and_extent, linear
from ..text.formulas import tidy
from ..text.syntax import dotted

Range = tuple[Dim | float, Dim | float]

_NUMPY_TYPE = re.compile(
    r"u?int(8|16|32|64)|float(16|32|64)|bfloat16|bool|float8_\w+(?<!x\d)"
)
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
    limits: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of formulas, the first no greater than the second."""
    no_inputs: str | None = None
    no_reference: str | None = None

    @property
    def distinct(self) -> list[str]:
        """The inputs whose values must all differ."""
        return [name for name, role in self.roles.items() if role is Role.DISTINCT]

    def run(
        self,
        flow: Flow,
        sizes: Mapping[str, int],
        changed: Mapping[str, Range] | None = None,
    ) -> Run:
        return Run(flow, sizes, self.inputs(flow, sizes, changed or {}))

    def inputs(
        self,
        flow: Flow,
        sizes: Mapping[str, int],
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
                "float" in dtype,
                frozenset([name]),
                exact=low < 0 or "float" not in dtype or name in listed,
                dtype=dtype,
                power_of_two=low > 0 and name in listed,
            )
        return inputs


def guess_fills(flow: Flow, case: Case, sizes: Mapping[str, int]) -> Fills:
    """Roles, and first ranges. `sizes` may be any values of the variables."""
    roles = _roles(flow, case)
    ranges = {
        n: _usual_range(p.dtype)
        for n, p in flow.tensors.items()
        if roles[n] is not Role.OUT
    }
    fills = Fills(roles, ranges)
    for param in flow.params:
        if not _NUMPY_TYPE.fullmatch(param.dtype):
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
        for name in sorted(value.sources):
            if "int" not in flow.buffers[name].dtype:
                continue
            fills.indices.add(name)
            if guess := _index_range(flow, run, access, name):
                lows.setdefault(name, []).append(guess[0])
                highs.setdefault(name, []).append(guess[1])
            if roles[name] is Role.IN and _needs_own_places(flow, access):
                roles[name] = Role.DISTINCT
    for name in highs:
        most = type_range(flow.buffers[name].dtype)[1]
        tops = [*highs[name], str(most)] if most < 2**31 - 1 else highs[name]
        ranges[name] = _pick("max", lows[name]), _pick("min", tops)
        fills.limits.append((str(ranges[name][0]), str(ranges[name][1])))
    for name in fills.distinct:
        fills.limits.append(_room(flow, fills, name))
    for name in sorted(run.found.packed - fills.indices):
        if "int" in flow.buffers[name].dtype:
            ranges[name] = type_range(flow.buffers[name].dtype)
    return fills


def _needs_own_places(flow: Flow, access: Access) -> bool:
    """Threads that store to one place would race, so their indices must not repeat.

    Threads that add to it, as for a histogram, have to cope with that. In a block they
    don't: its axes promise that they keep apart.
    """
    if not access.store or not access.context.parallel:
        return False
    stores = (
        e
        for e in flow.effects
        if e.buffer == access.buffer and e.context is access.context
    )
    return access.context.in_block or not all(each.reduction for each in stores)


def settle_fills(
    flow: Flow,
    fills: Fills,
    samples: Sequence[Mapping[str, int]],
    given: set[str],
    ignore_hazards: bool,
) -> Run:
    """Move ranges out of harm's way, and prove every index. `given` have real values."""
    largest = largest_of(samples)
    run = fills.run(flow, largest)
    # Moving other ranges won't mend an index tensor, and then nothing runs anyway.
    hopeless = unproved_inputs(flow, fills, [largest], run) & (fills.indices - given)
    if len(hopeless) == 1 and _move_to_safe_range(run, fills, samples, *hopeless):
        run, hopeless = fills.run(flow, largest), set()
    while run.found.hazards and not hopeless and not ignore_hazards:
        if not (better := _safer(flow, fills, largest, run)):
            break
        change, run = better
        fills.ranges.update(change)
    unproved = (hopeless or unproved_inputs(flow, fills, samples, run)) - given
    if len(unproved) == 1 and not hopeless:
        if _move_to_safe_range(run, fills, samples, *unproved):
            run, unproved = fills.run(flow, largest), set()
    for names, harm in [
        (unproved, "index out of range"),
        (run.found.asserted - given, "break an assertion"),
    ]:
        if names and not fills.no_inputs:
            listed = ", ".join(sorted(names))
            fills.no_inputs = f"random values of {listed} could {harm}"
    for name in fills.distinct:
        if not all(has_room(flow, fills, name, sizes) for sizes in samples):
            fills.roles[name] = Role.IN
            if name not in given:
                fills.no_reference = f"random values of {name} make writes collide"
    return run


def largest_of(samples: Sequence[Mapping[str, int]]) -> Mapping[str, int]:
    return max(
        samples, key=lambda sizes: math.prod(size + 1 for size in sizes.values())
    )


def _move_to_safe_range(
    run: Run, fills: Fills, samples: Sequence[Mapping[str, int]], name: str
) -> bool:
    """For an index that isn't linear in its input: the first small range that is safe."""
    is_float = "float" in run.flow.buffers[name].dtype
    candidates = _FLOAT_RANGES if is_float else _INDEX_RANGES
    for ends in () if run.flow.opaque else candidates:
        if is_safe_range(run, fills, samples, name, ends):
            fills.ranges[name] = ends
            return True
    return False


def is_safe_range(
    run: Run, fills: Fills, samples: Sequence[Mapping[str, int]], name: str, ends: Range
) -> bool:
    """Whether the indices that come from `name` stay inside if it has this range."""
    other = replace(fills, ranges=fills.ranges | {name: ends})
    return name not in unproved_inputs(run.flow, other, samples, run)


def unproved_inputs(
    flow: Flow, fills: Fills, samples: Sequence[Mapping[str, int]], run: Run
) -> set[str]:
    """The inputs behind each index that may leave its buffer."""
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
    seen = {ast.dump(load) for guard in access.guards for load in loads_in(guard)}
    return seen.issuperset(map(ast.dump, loads_in(access.index)))


def has_room(flow: Flow, fills: Fills, name: str, sizes: Mapping[str, int]) -> bool:
    """Whether its range has a different value for each element."""
    return not broken_limits([" <= ".join(_room(flow, fills, name))], sizes)


def _room(flow: Flow, fills: Fills, name: str) -> tuple[str, str]:
    """How many elements `name` has, and how many values its range holds."""
    count = " * ".join(
        f"({ast.unparse(dim)})" for dim in flow.buffers[name].shape or []
    )
    low, high = fills.ranges[name]
    return count or "1", f"({high}) - ({low}) + 1"


def _safer(
    flow: Flow, fills: Fills, sizes: Mapping[str, int], run: Run
) -> tuple[dict[str, Range], Run] | None:
    """The first change of ranges that leaves fewer hazards: one input, else all of them."""
    tried: list[dict[str, Range]] = []
    for sources in dict.fromkeys(run.found.hazards):
        free = [
            n
            for n in sorted(sources - fills.indices - run.found.packed)
            if flow.buffers[n].dtype != "bool"
        ]
        floats = [name for name in free if "float" in flow.buffers[name].dtype]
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


def _index_range(
    flow: Flow, run: Run, access: Access, name: str
) -> tuple[str, str] | None:
    """The values of `name` that keep this index in range."""
    forms = index_and_extent(access.index, access.extent)
    if (
        forms
        and forms[0].loads == [name + "[]"]
        and (factor := forms[0].terms[name + "[]"]) > 0
    ):
        rest = forms[0].without(name + "[]")
        low, high = extreme(rest, flow, False), extreme(rest, flow, True)
        if low and high:
            ends = low * -1 + (factor - 1), forms[1] - high - 1
            first, last = (
                str(e) if factor == 1 else f"({e}) // {factor}" for e in ends
            )
            return (first if _may_be_positive(ends[0]) else "0"), last
    wraps = isinstance(access.index, ast.BinOp) and isinstance(access.index.op, ast.Mod)
    extent = linear(access.extent)
    if not extent or extent.loads or (wraps and proved_inside(run, access)):
        return None
    return "0", str(extent - 1)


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
        for load in loads_in(effect.value):
            written_first.setdefault(dotted(load.value), False)
        if effect.buffer:
            # A store at a computed place leaves the rest of the buffer as it was.
            assert effect.target
            scattered = any(loads_in(effect.target.slice))
            written_first.setdefault(effect.buffer, not scattered)
            written.add(effect.buffer)
    roles = {}
    for index, param in enumerate(flow.params):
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
    if "float" in dtype:
        return (0.25, 1) if dtype.endswith("fnu") else (-1, 1)  # e8m0fnu has no sign
    return (0, 1) if dtype == "bool" else (0, 15) if dtype.startswith("u") else (-8, 8)
