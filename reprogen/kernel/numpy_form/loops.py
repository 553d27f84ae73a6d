"""Which loops can become axes of arrays. The others stay loops, in Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..ir.expr import (
    ZERO,
    Buffer,
    Expr,
    factors_of,
    load,
    loads_in,
    negation,
    substituted,
    variable,
)
from ..ir.linear import linear
from ..ir.tree import (
    Allocation,
    Branch,
    Loop,
    Order,
    Reduction,
    Repeat,
    Statement,
    Store,
    expressions_read,
    reduction_of,
    walk,
    with_changed_parts,
)
from .lowering import UntranslatableError

REDUCERS = {"+": "sum", "*": "prod", "max": "max", "min": "min", "|": "any", "&": "all"}

Axes = Mapping[str, Expr]
"""Loop variables that have become axes, with their extents, outermost first."""


@dataclass(frozen=True)
class Assignment:
    """A store for all values of its axes at once, wherever its masks hold."""

    target: Expr
    value: Expr
    axes: Axes
    masks: tuple[Expr, ...]
    reducer: str | None = None
    """If there is one, `value` is the term that it takes into the target."""
    initial: Expr | None = None
    """What a reducer starts from, if not from the target."""


@dataclass(frozen=True)
class Control:
    """A statement of Python's own: for, while, if or else."""

    keyword: str
    body: Sequence[Step]
    expression: Expr | None = None
    name: str = ""


Step = Assignment | Control | Allocation


def plan(
    statements: Sequence[Statement], axes: Axes, masks: tuple[Expr, ...] = ()
) -> list[Step]:
    steps: list[Step] = []
    for each in statements:
        if isinstance(each, Store):
            steps.append(_assignment(each, axes, masks))
        elif isinstance(each, Allocation):
            steps.append(each)
        elif isinstance(each, Repeat):
            steps.append(Control("while", plan(each.body, axes, masks), each.test))
        elif isinstance(each, Loop) and _can_be_an_axis(each, axes, masks):
            wider = {**axes, each.name: each.extent}
            steps += plan(_with_own_buffers(each, axes), wider, masks)
        elif isinstance(each, Loop):
            if each.order is Order.THREADS and _threads_meet(each):
                raise UntranslatableError("threads that meet in an argument")
            body = plan(each.body, axes, masks)
            steps.append(Control("for", body, each.extent, each.name))
        elif not isinstance(each, Branch):
            raise AssertionError(f"lowering leaves no {type(each).__name__}")
        elif each.test.variables & axes.keys() or masks:
            steps += plan(each.body, axes, (*masks, each.test))
            steps += plan(each.otherwise, axes, (*masks, negation(each.test)))
        else:
            steps.append(Control("if", plan(each.body, axes), each.test))
            if each.otherwise:
                steps.append(Control("else", plan(each.otherwise, axes)))
    return _with_initial_values(steps)


def _assignment(store: Store, axes: Axes, masks: tuple[Expr, ...]) -> Assignment:
    if reduction := _reduction(store):
        reducer, term = reduction
        return Assignment(store.target, term, axes, masks, reducer)
    return Assignment(store.target, store.value, axes, masks)


def _with_initial_values(steps: list[Step]) -> list[Step]:
    """A constant that is stored, then reduced into: one step."""
    merged: list[Step] = []
    for step in steps:
        last = merged[-1] if merged else None
        if (
            isinstance(step, Assignment)
            and isinstance(last, Assignment)
            and step.reducer
            and not (step.initial or step.masks or last.reducer or last.masks)
            and last.value.op == "const"
            and last.target is step.target
            and last.axes.items() <= step.axes.items()
        ):
            merged[-1] = replace(step, initial=last.value)
        else:
            merged.append(step)
    return merged


def _reduction(store: Store) -> Reduction | None:
    """One whose terms don't read what it has reduced so far."""
    found = reduction_of(store.target, store.value)
    return found if found and store.target.value not in found.term.buffers else None


def strides_of(index: Expr, axes: Axes) -> dict[str, int] | None:
    """How far `index` moves for one step along each axis in it, if that is always the same."""
    strides = {}
    for term, factor in linear(index).terms.items():
        if term.op == "var" and term.value in axes:
            strides[term.value] = factor
        elif term.variables & axes.keys():
            return None
    return strides if strides.keys() == index.variables & axes.keys() else None


def at_start(index: Expr, axes: Axes) -> Expr:
    return substituted(index, lambda name: ZERO if name in axes else None)


def _can_be_an_axis(loop: Loop, axes: Axes, masks: tuple[Expr, ...]) -> bool:
    inside = list(walk(loop.body))
    stores = [each for each in inside if isinstance(each, Store)]
    written = {store.target.value for store in stores}
    for each in inside:
        if isinstance(each, Repeat):
            return False
        if isinstance(each, Loop | Allocation):
            sizes = expressions_read(each)
            if any(loop.name in s.variables or s.buffers & written for s in sizes):
                return False
    extents = {each.name: each.extent for each in inside if isinstance(each, Loop)}
    extents[loop.name] = loop.extent
    read = loads_in(*(e for each in inside for e in expressions_read(each)))
    written -= {each.buffer for each in inside if isinstance(each, Allocation)}
    if len(stores) == 1 and loop.name not in stores[0].target.variables and written:
        tests = [each.test for each in inside if isinstance(each, Branch)]
        return _reduces_at_once(loop, stores[0], [*masks, *tests], {**axes, **extents})
    for buffer in written:
        targets = [store.target for store in stores if store.target.value is buffer]
        sources = [each for each in read if each.value is buffer]
        if not all(loop.name in target.variables for target in targets):
            return False
        # Computed indices may repeat, and NumPy would then add only one of their terms.
        if any(_reduction(s) and len(s.target.buffers) > 1 for s in stores):
            return False
        only_written = len(targets) == 1 and not sources
        if not (
            loop.order is Order.THREADS  # threads that met in a buffer would race
            or (only_written and extents.keys() <= targets[0].variables)
            or _keeps_iterations_apart(loop.name, [*targets, *sources], extents)
        ):
            return False
    return True


def _threads_meet(loop: Loop) -> bool:
    """Whether all read an element that all write. One after another, they would see each other."""
    inside = list(walk(loop.body))
    stores = [each for each in inside if isinstance(each, Store)]
    shared = {s.target.value for s in stores if loop.name not in s.target.variables}
    read: list[Expr] = []
    for each in inside:
        reduction = _reduction(each) if isinstance(each, Store) else None
        read += [reduction[1]] if reduction else expressions_read(each)
    return any(
        each.value in shared and each.value.is_argument for each in loads_in(*read)
    )


def _keeps_iterations_apart(name: str, accesses: list[Expr], extents: Axes) -> bool:
    """Whether all have an index in common that no two values of `name` can share."""
    for first, *others in zip(*(access.args for access in accesses), strict=True):
        strides = strides_of(first, extents)
        if not strides or name not in strides or any(i is not first for i in others):
            continue
        reach: float = 0
        for each, factor in sorted(strides.items(), key=lambda item: abs(item[1])):
            if abs(factor) <= reach:
                break
            count = extents[each].value if extents[each].op == "const" else float("inf")
            reach += abs(factor) * (count - 1)
        else:
            if not first.buffers:
                return True
    return False


def _reduces_at_once(loop: Loop, store: Store, masks: list[Expr], axes: Axes) -> bool:
    """Whether the loop reduces, and needs no array much larger than the kernel's own."""
    reduction = _reduction(store)
    if not reduction or any(store.target.value in mask.buffers for mask in masks):
        return False
    reducer, term = reduction
    if loop.name not in term.variables or store.target.buffers != {store.target.value}:
        return False
    for index in (index for each in loads_in(term) for index in each.args):
        if loop.name in index.variables and _slides(index, loop, store.target, axes):
            return False
    varying = [mask for mask in masks if mask.variables & axes.keys()]
    if reducer == "+" and not varying and is_contraction(term, axes, {loop.name}):
        groups = [[factor] for factor in factors_of(term)]
    else:
        groups = [[term, *varying]]
    for group in groups:
        used = axes.keys() & set().union(*(each.variables for each in group))
        if loop.name in used and len(used) > 1:
            if not any(used <= each.variables for each in loads_in(*group)):
                return False
    return True


def is_contraction(term: Expr, axes: Axes, reduced: set[str]) -> bool:
    """Whether it is a product of arrays that have different axes."""
    shapes = {frozenset(each.variables & axes.keys()) for each in factors_of(term)}
    return len(shapes - {frozenset()}) > 1 and any(each & reduced for each in shapes)


def _slides(index: Expr, loop: Loop, target: Expr, axes: Axes) -> bool:
    """As ``y + ry`` in a convolution: the windows of neighbouring outputs overlap."""
    if not (moving := index.variables & target.variables & axes.keys()):
        return False
    strides = strides_of(index, axes)
    if not strides or loop.extent.op != "const":
        return True
    window = abs(strides[loop.name]) * loop.extent.value
    return any(abs(strides[name]) < window for name in moving)


def _with_own_buffers(loop: Loop, outer: Axes) -> Sequence[Statement]:
    """Each iteration had its own copy of what the loop allocates. That becomes an axis."""
    wider: dict[Buffer, Buffer] = {}
    for each in walk(loop.body):
        if isinstance(each, Allocation):
            shape = list(each.buffer.shape)
            shape.insert(len(outer), loop.extent)
            wider[each.buffer] = replace(each.buffer, shape=tuple(shape))

    def change(part: Expr) -> Expr:
        if part.op != "load" or part.value not in wider:
            return part
        indices = list(part.args)
        indices.insert(len(outer), variable(loop.name))
        return load(wider[part.value], indices)

    if not wider:
        return loop.body
    return with_changed_parts(loop.body, change, wider.__getitem__)
