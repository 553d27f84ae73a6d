"""A kernel as the list of what it stores, under which loops and conditions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..text.syntax import Param, callee, dotted, names_in


@dataclass(frozen=True)
class Loop:
    name: str
    start: ast.expr
    extent: ast.expr


@dataclass(frozen=True)
class Context:
    loops: tuple[Loop, ...] = ()
    guards: tuple[ast.expr, ...] = ()
    reduce_axes: tuple[ast.expr, ...] = ()
    """The extents of the enclosing block's reduction axes."""
    init: bool = False
    parallel: bool = False
    """In a block or a thread-bound loop, so the order of iterations is open."""
    in_block: bool = False
    """Under a block's axes, by which the kernel says that its iterations keep apart."""
    predicated: bool = False
    """Under a T.where, whose test isn't among the guards."""
    while_tests: tuple[ast.expr, ...] = ()


class Reduction(NamedTuple):
    """Of ``A[i] = A[i] + term``, or the same with max or min."""

    kind: str
    """+, max or min."""
    term: ast.expr


@dataclass(frozen=True)
class Effect:
    """A store, or with no target an expression that is only evaluated."""

    target: ast.Subscript | None
    value: ast.expr
    context: Context
    is_assertion: bool = False

    @property
    def buffer(self) -> str | None:
        return dotted(self.target.value) if self.target else None

    @functools.cached_property
    def reduction(self) -> Reduction | None:
        value = self.value
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
            kind, sides = "+", [value.left, value.right]
        elif isinstance(value, ast.Call) and callee(value) in ("min", "max"):
            kind, sides = callee(value), value.args
        else:
            return None
        for own, other in (sides, sides[::-1]):
            if (
                self.target
                and isinstance(own, ast.Subscript)
                and same(own, self.target)
            ):
                return Reduction(kind, other)
        return None

    @functools.cached_property
    def reduced_extents(self) -> tuple[ast.expr, ...]:
        """Of the loops along which it may store to one element again."""
        assert self.target
        scattered = any(loads_in(self.target.slice))
        indexed = [] if scattered else names_in(self.target.slice)
        free = (loop.extent for loop in self.context.loops if loop.name not in indexed)
        return self.context.reduce_axes or tuple(free)


@dataclass(frozen=True)
class Access:
    """One index of one load or store."""

    buffer: str
    index: ast.expr
    extent: ast.expr
    guards: tuple[ast.expr, ...]
    context: Context
    store: bool


@dataclass
class Flow:
    params: list[Param]
    buffers: dict[str, Param] = field(default_factory=dict)
    ranges: dict[str, Loop] = field(default_factory=dict)
    """Every loop variable and block axis, outermost first."""
    effects: list[Effect] = field(default_factory=list)
    opaque: set[str] = field(default_factory=set)
    """Buffers that are reached through a pointer or a view, so in unknown ways."""
    accesses: list[Access] = field(default_factory=list)
    unknown: bool = False
    """Whether it has a kind of statement that the analysis doesn't understand."""

    @functools.cached_property
    def _computed(self) -> set[int]:
        nodes = (node for e in self.effects for node in (e.value, e.target) if node)
        loads = (load for node in nodes for load in loads_in(node))
        return {id(load) for load in loads if any(loads_in(load.slice))}

    def is_computed(self, load: ast.Subscript) -> bool:
        """Whether its index is read from a buffer."""
        return id(load) in self._computed

    @functools.cached_property
    def feeds_back(self) -> bool:
        """Whether a loop reads a buffer that it goes on to change, other than by reducing."""
        read: dict[str, set[str]] = {}
        for effect in self.effects:
            outer = {loop.name for loop in effect.context.loops[:1]}
            nodes = [effect.reduction.term if effect.reduction else effect.value]
            for node in [*nodes, *([effect.target.slice] if effect.target else [])]:
                for load in loads_in(node):
                    read.setdefault(dotted(load.value), set()).update(outer)
            if outer & read.get(effect.buffer or "", set()):
                return True
        return False

    @property
    def tensors(self) -> dict[str, Param]:
        return {p.name: p for p in self.params if p.shape is not None}


def loads_in(node: ast.AST) -> Iterator[ast.Subscript]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Subscript))


def same(a: ast.expr, b: ast.expr) -> bool:
    return a is b or ast.dump(a) == ast.dump(b)
