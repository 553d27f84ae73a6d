"""One call of a kernel, as the list of what it stores, under which loops and conditions.

The kernel's sizes and scalars are replaced by what the call passes, and each loop gets a
name of its own. So an expression holds only loop variables, loads and the caller's sizes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...model.reproducer import Case
from ..arguments import bind_sizes
from ..ir.expr import (
    NAMED,
    ZERO,
    Buffer,
    Expr,
    all_of,
    binary,
    negation,
    opaque,
    parts_of,
    rewritten,
    variable,
)
from ..ir.formulas import read_formula
from ..ir.linear import linear
from ..ir.tree import (
    Allocation,
    Assertion,
    Block,
    Branch,
    Kernel,
    Loop,
    Opaque,
    Order,
    Reduction,
    Repeat,
    Statement,
    Store,
    reduction_of,
)

# Under more sets of guards than this, a part counts as one access under any of them.
_MOST_WAYS = 8

Guards = tuple[Expr, ...]


@dataclass(frozen=True)
class Range:
    """The values of a loop variable, or of a block's axis."""

    name: str
    start: Expr
    extent: Expr
    behind: frozenset[str] = frozenset()
    """For an axis: the loop variables that it is computed from."""


@dataclass(frozen=True, eq=False)
class Context:
    loops: tuple[Range, ...] = ()
    guards: Guards = ()
    while_tests: Guards = ()
    block: Block | None = None
    """The innermost one, without its body."""
    parallel: bool = False
    """In a block or a thread-bound loop, so the order of iterations is open."""


@dataclass(frozen=True, eq=False)
class Effect:
    """A store, or with no target an expression that is only evaluated."""

    target: Expr | None
    value: Expr
    context: Context
    is_assertion: bool = False

    @property
    def buffer(self) -> str | None:
        return str(self.target.value.name) if self.target else None

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.target.args if self.target else ()

    @functools.cached_property
    def parts(self) -> list[Expr]:
        """Of all that it computes: its value, and where that goes."""
        return parts_of(self.value, *self.indices)

    @functools.cached_property
    def reduction(self) -> Reduction | None:
        """If it is a sum, a minimum or a maximum."""
        found = reduction_of(self.target, self.value) if self.target else None
        return found if found and found.op in ("+", "min", "max") else None

    @property
    def is_scattered(self) -> bool:
        """Whether it stores at a place that is read from a buffer."""
        return any(index.buffers for index in self.indices)


@dataclass(frozen=True)
class Access:
    """One index of one load or store."""

    buffer: str
    index: Expr
    extent: Expr
    guards: Guards
    has_hidden_guard: bool
    """A test of the loops behind an axis, as T.where is, says nothing of the axis itself."""
    effect: Effect
    is_store: bool


@dataclass
class Flow:
    kernel: Kernel
    buffers: dict[str, Buffer] = field(default_factory=dict)
    """By name, each with its shape in this call. The arguments come first, in order."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """Outermost first."""
    effects: list[Effect] = field(default_factory=list)
    may_jump: bool = False
    """Whether some statement may do what these effects don't show."""

    @property
    def tensors(self) -> dict[str, Buffer]:
        return {name: each for name, each in self.buffers.items() if each.is_argument}

    def in_order(self, names: Iterable[str]) -> list[str]:
        """As the signature has them, so that nothing depends on how they are spelled."""
        return sorted(names, key=list(self.buffers).index)

    @functools.cached_property
    def opaque(self) -> set[str]:
        """The buffers that are reached through a pointer, so in unknown ways."""
        parts = (part for effect in self.effects for part in effect.parts)
        return {part.value.name for part in parts if part.op == "pointer"}

    @property
    def is_understood(self) -> bool:
        return not (self.opaque or self.may_jump)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return [each for effect in self.effects for each in self._accesses(effect)]

    def _accesses(self, effect: Effect) -> Iterator[Access]:
        places = [(load, guards, False) for load, guards in _guarded_loads(effect)]
        if effect.target:
            places.append((effect.target, effect.context.guards, True))
        for place, guards, is_store in places:
            buffer = self.buffers[place.value.name]
            for index, extent in zip(place.args, buffer.shape, strict=True):
                behind = self._loops_behind(index)
                seen = tuple(each for each in guards if not each.variables & behind)
                hidden = len(seen) < len(guards)
                yield Access(buffer.name, index, extent, seen, hidden, effect, is_store)

    def _loops_behind(self, expr: Expr) -> set[str]:
        axes = (self.ranges[name] for name in expr.variables & self.ranges.keys())
        return {name for axis in axes for name in axis.behind if name in self.ranges}

    def _overlapping(self, index: Expr) -> set[str]:
        """The loops whose steps stay within the reach of others, as i does in ``i + j``."""
        factors = {
            term.value: abs(n)
            for term, n in linear(index).terms.items()
            if term.op == "var"
        }
        innermost_first = [name for name in reversed(self.ranges) if name in factors]
        reach, found = 0.0, set()
        for name in sorted(innermost_first, key=factors.__getitem__):
            extent = self.ranges[name].extent
            if factors[name] < reach:
                found.add(name)
            else:
                reach = (
                    factors[name] * extent.value if extent.op == "const" else math.inf
                )
        return found

    def reduced_extents(self, effect: Effect) -> tuple[Expr, ...]:
        """Of the loops along which it may store to one element again."""
        context, target = effect.context, effect.target
        if context.block and context.block.reduced:
            return context.block.reduced
        indexed: set[str] = set()
        if target and not effect.is_scattered:
            indexed = self._loops_behind(target)
            for index in target.args:
                indexed |= index.variables - self._overlapping(index)
        free = [loop.extent for loop in context.loops if loop.name not in indexed]
        shared = (
            _sharing(loop, effect.indices)
            for loop in context.loops
            if loop.name in indexed
        )
        return (*free, *filter(None, shared))

    @functools.cached_property
    def feeds_back(self) -> bool:
        """Whether a loop reads a buffer that it goes on to change, other than by reducing."""
        read: set[tuple[str | None, str]] = set()
        for effect in (each for each in self.effects if each.context.loops):
            outermost = effect.context.loops[0].name
            value = effect.reduction.term if effect.reduction else effect.value
            for expr in (value, *effect.indices):
                read.update((buffer.name, outermost) for buffer in expr.buffers)
            if (effect.buffer, outermost) in read:
                return True
        return False

    def effects_behind(self, name: str) -> list[Effect]:
        """Those that have a part in what that buffer holds in the end."""
        if not self.is_understood:
            return self.effects
        needed, found = {name}, list[Effect]()
        while more := [
            e for e in self.effects if e.buffer in needed and e not in found
        ]:
            found += more
            for effect in more:
                uses = [effect.value, *effect.indices, *effect.context.guards]
                uses += [loop.extent for loop in effect.context.loops]
                needed.update(buffer.name for expr in uses for buffer in expr.buffers)
        return [effect for effect in self.effects if effect in found]


def _sharing(loop: Range, indices: Sequence[Expr]) -> Expr | None:
    """How many iterations of a fused loop meet in one element, as 256 do in ``i // 256``."""
    terms = (term for index in indices for term in linear(index).terms)
    match [term for term in terms if loop.name in term.variables]:
        case [Expr("//", (_, divisor))]:
            return divisor
        case [Expr("%", (_, divisor))]:
            return binary("//", loop.extent, divisor)
    return None


def _guarded_loads(effect: Effect) -> Iterator[tuple[Expr, Guards]]:
    """Each load, with the tests that hold wherever it is made."""
    ways: dict[Expr, dict[Guards, None]] = {part: {} for part in effect.parts}
    for root in (effect.value, *effect.indices):
        ways[root][effect.context.guards] = None
    for part in reversed(effect.parts):  # so each part comes after all that use it
        own = list(ways[part]) if part.buffers else []
        if len(own) > _MOST_WAYS:
            either = functools.partial(binary, "|")
            own = [(functools.reduce(either, map(all_of, own)),) if all(own) else ()]
        for guards in own:
            if part.op == "load":
                yield part, guards
            further: list[Guards] = [()] * len(part.args)
            if part.op == "select":
                further = [(), (part.args[0],), (negation(part.args[0]),)]
            for arg, more in zip(part.args, further, strict=True):
                ways[arg][guards + more] = None


def flow_of(kernel: Kernel, case: Case) -> Flow:
    flow = Flow(kernel)
    for (name, dtype, _), arg in zip(kernel.parameters, case.args, strict=True):
        if arg.shape is not None:
            shape = tuple(map(read_formula, arg.shape))
            flow.buffers[name] = Buffer(name, dtype, shape, is_argument=True)
    _Flattener(flow, bind_sizes(kernel, case)).add(kernel.body, Context())
    return flow


class _Flattener:
    def __init__(self, flow: Flow, passed: dict[str, Expr]) -> None:
        self.flow = flow
        self.names = passed
        """What each size, scalar and loop variable of the kernel has become."""
        self.axes: dict[Expr, Expr] = {}

    def bound(self, expr: Expr) -> Expr:
        return rewritten(expr, self._bound_part)

    def _bound_part(self, part: Expr) -> Expr:
        if part.op in NAMED:  # a size that no shape binds is an offset or a stride
            return self.names.get(part.value) or opaque("not passed", dtype=part.dtype)
        if part.op == "axis" and part not in self.axes:
            binding, start, extent = part.args
            axis = self.new_range(start, extent, binding.variables)
            self.axes[part] = variable(axis.name)
        return self.axes.get(part, part)

    def new_range(
        self, start: Expr, extent: Expr, behind: frozenset[str] = frozenset()
    ) -> Range:
        name = f"@{len(self.flow.ranges)}"  # which no size can be called
        self.flow.ranges[name] = Range(name, start, extent, behind)
        return self.flow.ranges[name]

    def evaluated(
        self, expr: Expr, context: Context, is_assertion: bool = False
    ) -> Expr:
        effect = Effect(None, self.bound(expr), context, is_assertion)
        self.flow.effects.append(effect)
        return effect.value

    def add(self, statements: Sequence[Statement], context: Context) -> None:
        for statement in statements:
            match statement:
                case Store(target, value):
                    store = Effect(self.bound(target), self.bound(value), context)
                    self.flow.effects.append(store)
                case Allocation(buffer):
                    shape = tuple(map(self.bound, buffer.shape))
                    self.flow.buffers[buffer.name] = replace(buffer, shape=shape)
                case Assertion(test):
                    self.evaluated(test, context, is_assertion=True)
                case Opaque(expr, may_jump):
                    self.evaluated(expr, context)
                    self.flow.may_jump |= may_jump
                case Branch(test, body, otherwise):
                    test = self.evaluated(test, context)
                    self.add(body, _under(test, context))
                    self.add(otherwise, _under(negation(test), context))
                case Block(body, reduced, is_init):
                    block = Block((), tuple(map(self.bound, reduced)), is_init)
                    self.add(body, replace(context, block=block, parallel=True))
                case Loop():
                    self.add_loop(statement, context)
                case Repeat():
                    self.add_repeat(statement, context)

    def add_loop(self, loop: Loop, outer: Context) -> None:
        if loop.extent.buffers:
            self.evaluated(loop.extent, outer)
        values = self.new_range(ZERO, self.bound(loop.extent))
        self.names[loop.name] = variable(values.name)
        parallel = outer.parallel or loop.order is not Order.SERIAL
        self.add(
            loop.body, replace(outer, loops=(*outer.loops, values), parallel=parallel)
        )

    def add_repeat(self, repeat: Repeat, outer: Context) -> None:
        count = self.new_range(ZERO, opaque("how often a while loop runs"))
        context = replace(outer, loops=(*outer.loops, count))
        test = self.evaluated(repeat.test, context)
        inside = replace(_under(test, context), while_tests=(*outer.while_tests, test))
        self.add(repeat.body, inside)


def _under(test: Expr, context: Context) -> Context:
    return replace(context, guards=(*context.guards, test))
