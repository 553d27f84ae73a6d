"""A kernel as loops, conditions and stores of typed expressions."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

INDEX = "int64"


class UntranslatableError(Exception):
    """Its text names the construct that has no NumPy form."""


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: str
    shape: tuple[Expr, ...]
    is_argument: bool = False


@dataclass(frozen=True, eq=False)
class Expr:
    """Made by `make` alone, so that equal expressions are one object."""

    op: str
    """One of `spelling.OPERATIONS`, or const, load, cast, reinterpret, scalar for an
    argument, or var for a loop variable or a size."""
    dtype: str
    args: tuple[Expr, ...] = field(repr=False)
    value: Any
    """A constant's number, a variable's name, or the buffer of a load."""
    variables: frozenset[str]
    buffers: frozenset[Buffer] = field(repr=False)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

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
    key = op, dtype, tuple(args), value if op == "load" else repr(value)
    if (found := _MADE.get(key)) is None:
        variables = frozenset([value] if op in ("var", "scalar") else [])
        buffers = frozenset([value] if op == "load" else [])
        found = _MADE[key] = Expr(
            op,
            dtype,
            tuple(args),
            value,
            variables.union(*(arg.variables for arg in args)),
            buffers.union(*(arg.buffers for arg in args)),
        )
    return found


def constant(value: float, dtype: str = INDEX) -> Expr:
    return make("const", INDEX if dtype == "int32" else dtype, value=value)


def variable(name: str) -> Expr:
    return make("var", INDEX, value=name)


def scalar(name: str, dtype: str) -> Expr:
    return make("scalar", INDEX if dtype == "int32" else dtype, value=name)


def load(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    return make("load", buffer.dtype, indices, buffer)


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
    return make(op, common_type([a, b]), [a, b])


def all_of(tests: Sequence[Expr]) -> Expr:
    return functools.reduce(functools.partial(binary, "&"), tests)


def parts_of(*roots: Expr) -> list[Expr]:
    """Each distinct part once, before the parts that use it."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found:
            for arg in expr.args:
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
        args = [new[arg] for arg in part.args]
        if part.op in _FOLDED:
            new[part] = change(binary(part.op, *args))
        else:
            new[part] = change(make(part.op, part.dtype, args, part.value))
    return new[root]


class LinearForm(NamedTuple):
    """A sum of multiples of some variables, plus a rest that has none of them."""

    factors: dict[str, int]
    rest: Expr


def linear(index: Expr, names: frozenset[str]) -> LinearForm | None:
    """`index` as a linear form in `names`, if it is one."""
    if not index.variables & names:
        return LinearForm({}, index)
    if index.op == "var":
        return LinearForm({index.value: 1}, ZERO)
    if index.op not in ("+", "-", "*"):
        return None
    a, b = index.args
    if index.op == "*":
        factor, other = (a, b) if a.op == "const" else (b, a)
        if factor.op != "const" or not (form := linear(other, names)):
            return None
        scaled = {name: each * factor.value for name, each in form.factors.items()}
        return LinearForm(scaled, binary("*", form.rest, factor))
    left, right = linear(a, names), linear(b, names)
    if not left or not right or left.factors.keys() & right.factors.keys():
        return None
    sign = 1 if index.op == "+" else -1
    factors = left.factors | {name: each * sign for name, each in right.factors.items()}
    return LinearForm(factors, binary(index.op, left.rest, right.rest))


@dataclass(frozen=True)
class Store:
    target: Expr
    value: Expr


@dataclass(frozen=True)
class Allocation:
    buffer: Buffer


@dataclass(frozen=True)
class Loop:
    """Its variable counts from 0."""

    name: str
    extent: Expr
    body: tuple[Statement, ...] = ()
    on_threads: bool = False


@dataclass(frozen=True)
class Branch:
    test: Expr
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Repeat:
    test: Expr
    body: tuple[Statement, ...]


Statement = Store | Allocation | Loop | Branch | Repeat


@dataclass(frozen=True)
class Kernel:
    parameters: Sequence[Buffer | Expr]
    sizes: Mapping[str, tuple[Buffer, int]]
    """For each size variable, an argument and the axis that has that size."""
    body: Sequence[Statement]


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | Branch | Repeat):
            yield from walk(statement.body)
        if isinstance(statement, Branch):
            yield from walk(statement.otherwise)


def expressions_read(statement: Statement) -> list[Expr]:
    """By the statement itself, not by those inside it."""
    if isinstance(statement, Store):
        return [statement.value, *statement.target.args]
    if isinstance(statement, Allocation):
        return list(statement.buffer.shape)
    return [statement.extent if isinstance(statement, Loop) else statement.test]


def with_changed_parts(
    statements: Sequence[Statement],
    change: Callable[[Expr], Expr],
    buffers: Mapping[Buffer, Buffer],
) -> tuple[Statement, ...]:
    """With `change` applied to every expression, and `buffers` allocated for others."""

    def inside(body: Sequence[Statement]) -> tuple[Statement, ...]:
        return with_changed_parts(body, change, buffers)

    def changed(old: Statement) -> Statement:
        if isinstance(old, Store):
            return Store(rewritten(old.target, change), rewritten(old.value, change))
        if isinstance(old, Allocation):
            return Allocation(buffers.get(old.buffer, old.buffer))
        if isinstance(old, Loop):
            extent = rewritten(old.extent, change)
            return replace(old, extent=extent, body=inside(old.body))
        test = rewritten(old.test, change)
        if isinstance(old, Branch):
            return Branch(test, inside(old.body), inside(old.otherwise))
        return Repeat(test, inside(old.body))

    return tuple(map(changed, statements))
