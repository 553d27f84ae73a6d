"""Typed expressions. Equal ones are one object, so `is` compares them and sets hold them."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .dtypes import INDEX, is_float

COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
DIVISIONS = {"/", "//", "%", "truncdiv", "fmod"}
ROUNDERS = {"floor", "ceil", "round", "trunc", "nearbyint"}
NAMED = ("var", "size", "scalar")


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    """No other buffer of the kernel has it."""
    dtype: str
    shape: tuple[Expr, ...]
    is_argument: bool = False


@dataclass(frozen=True, eq=False)
class Expr:
    """Made by `make` alone. `op` is an operator, a function of TIR's, or one of these:

    const              `value` is the number
    var, size, scalar  `value` names a loop variable, a dynamic size or a scalar argument
    load               `value` is the buffer, and `args` are the indices
    cast, reinterpret  to `dtype`
    select             a test and two alternatives
    axis               a block's axis: its binding, and the start and extent that it declares
    pointer            `value` is a buffer that is reached in ways that can't be followed
    opaque             not understood; `value` says what it is, and `args` what it uses
    """

    op: str
    args: tuple[Expr, ...] = field(repr=False)
    value: Any
    dtype: str
    variables: frozenset[str]
    """The names of all vars, sizes and scalars in it."""
    buffers: frozenset[Buffer] = field(repr=False)
    depth: int

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def equals(self, number: float) -> bool:
        return self.op == "const" and self.value == number


_MADE: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


def make(op: str, dtype: str, args: Sequence[Expr] = (), value: Any = None) -> Expr:
    # By its repr, a constant differs from those that equal it: 0.0 from -0.0, and 1 from True.
    key = op, dtype, tuple(args), repr(value) if op == "const" else value
    if (found := _MADE.get(key)) is None:
        variables = frozenset([value] if op in NAMED else [])
        buffers = frozenset([value] if isinstance(value, Buffer) else [])
        found = _MADE[key] = Expr(
            op,
            tuple(args),
            value,
            dtype,
            variables.union(*(arg.variables for arg in args)),
            buffers.union(*(arg.buffers for arg in args)),
            1 + max((arg.depth for arg in args), default=0),
        )
    return found


def constant(value: float, dtype: str = INDEX) -> Expr:
    return make("const", INDEX if dtype == "int32" else dtype, value=value)


def variable(name: str) -> Expr:
    return make("var", INDEX, value=name)


def size(name: str) -> Expr:
    return make("size", INDEX, value=name)


def scalar(name: str, dtype: str) -> Expr:
    return make("scalar", INDEX if dtype == "int32" else dtype, value=name)


def load(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    return make("load", buffer.dtype, indices, buffer)


def pointer(buffer: Buffer) -> Expr:
    return make("pointer", INDEX, value=buffer)


def opaque(what: str, uses: Sequence[Expr] = (), dtype: str | None = None) -> Expr:
    return make("opaque", dtype or common_type(uses), uses, what)


ZERO, ONE = constant(0), constant(1)


def common_type(operands: Sequence[Expr]) -> str:
    """A plain number or a loop variable takes the type of what it meets."""
    return next((each.dtype for each in operands if each.dtype != INDEX), INDEX)


def binary(op: str, a: Expr, b: Expr) -> Expr:
    """Index arithmetic is simplified, since a loop of one iteration leaves a 0 behind."""
    if a.dtype == b.dtype == INDEX and op in _FOLDED:
        if a.op == b.op == "const" and b.value:
            return constant(_FOLDED[op](a.value, b.value))
        if op == "*" and ZERO in (a, b):
            return ZERO
        if b is (ZERO if op in ("+", "-") else ONE) and op != "%":
            return a
        if (op, a) in (("+", ZERO), ("*", ONE)):
            return b
    return make(op, "bool" if op in COMPARISONS else common_type([a, b]), [a, b])


def negation(test: Expr) -> Expr:
    return make("not", "bool", [test])


def all_of(tests: Sequence[Expr]) -> Expr:
    return functools.reduce(functools.partial(binary, "&"), tests)


def conjuncts(test: Expr) -> list[Expr]:
    """The tests that ``a and b and c`` is made of."""
    if test.op == "&" and test.dtype == "bool":
        return [each for arg in test.args for each in conjuncts(arg)]
    return [test]


def factors_of(term: Expr) -> list[Expr]:
    """A product's factors. A cast between float types goes to each of them."""
    if term.op == "*":
        return [factor for arg in term.args for factor in factors_of(arg)]
    if term.op == "cast" and term.is_float and term.args[0].is_float:
        return [make("cast", term.dtype, [each]) for each in factors_of(term.args[0])]
    return [term]


def parts_of(*roots: Expr) -> list[Expr]:
    """Each distinct part once, before the parts that use it."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        for arg in expr.args:
            if arg not in found:
                visit(arg)
        found[expr] = None

    for root in roots:
        visit(root)
    return list(found)


def loads_in(*roots: Expr) -> list[Expr]:
    return [part for part in parts_of(*roots) if part.op == "load"]


def rewritten(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`change` gets each part, after that part's own arguments were changed."""
    new: dict[Expr, Expr] = {}
    for part in parts_of(root):
        args = tuple(new[arg] for arg in part.args)
        if args == part.args:
            new[part] = change(part)
        elif part.op in _FOLDED:
            new[part] = change(binary(part.op, *args))
        else:
            new[part] = change(make(part.op, part.dtype, args, part.value))
    return new[root]


def substituted(root: Expr, values: Callable[[str], Expr | None]) -> Expr:
    """With each var, size and scalar replaced, if `values` gives something for its name."""

    def change(part: Expr) -> Expr:
        return (values(part.value) if part.op in NAMED else None) or part

    return rewritten(root, change)
