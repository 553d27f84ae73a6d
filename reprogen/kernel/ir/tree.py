"""A kernel as loops, conditions and stores of typed expressions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from .expr import Buffer, Expr, parts_of, rewritten


@dataclass(frozen=True)
class Store:
    target: Expr
    """A load of the element that is written."""
    value: Expr


@dataclass(frozen=True)
class Allocation:
    buffer: Buffer
    is_shared: bool = False
    """Between threads."""


@dataclass(frozen=True)
class Assertion:
    test: Expr


@dataclass(frozen=True)
class Opaque:
    """A statement that isn't understood. It may write through the pointers in `expr`."""

    expr: Expr
    may_jump: bool = False
    """Whether it may leave a loop, or hide statements of its own."""


class Order(Enum):
    """Of a loop's iterations."""

    SERIAL = auto()
    PARALLEL = auto()
    THREADS = auto()


@dataclass(frozen=True)
class Loop:
    """Its variable counts from 0 in steps of 1."""

    name: str
    extent: Expr
    order: Order = Order.SERIAL
    body: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Branch:
    test: Expr
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Repeat:
    """A while loop."""

    test: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Block:
    """By declaring axes, it promises that its iterations keep apart but for a reduction."""

    body: tuple[Statement, ...]
    reduced: tuple[Expr, ...]
    """The extents of its reduction axes."""
    is_init: bool = False


Statement = Store | Allocation | Assertion | Opaque | Loop | Branch | Repeat | Block


class Parameter(NamedTuple):
    """A tensor if it has a shape; else a scalar, or a raw pointer of dtype ``handle``."""

    name: str
    dtype: str
    shape: tuple[Expr, ...] | None


@dataclass(frozen=True, eq=False)
class Kernel:
    """Lets, views and calls of helpers are resolved, and TIRx's thread ids are loops."""

    name: str
    parameters: tuple[Parameter, ...]
    sizes: Mapping[str, str]
    """The type of each variable that a shape, a stride or an offset defines."""
    body: tuple[Statement, ...]
    attributes: frozenset[str]
    """The keys of its T.func_attr."""
    on_threads: bool
    """Whether it is bound to a GPU's threads, so that no CPU can run it as it is."""
    is_tirx: bool
    """Whether it is written by hand for a GPU, with T.device_entry and thread ids."""

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @functools.cached_property
    def parts(self) -> list[Expr]:
        """Every distinct expression of its body."""
        roots: list[Expr] = []
        for each in walk(self.body):
            roots += [each.target] if isinstance(each, Store) else []
            roots += expressions_read(each)
        return parts_of(*roots)

    @functools.cached_property
    def dtypes(self) -> set[str]:
        return {p.dtype for p in self.parameters} | {p.dtype for p in self.parts}

    @functools.cached_property
    def operations(self) -> set[str]:
        return {part.op for part in self.parts}

    @property
    def blocks(self) -> list[Block]:
        return [each for each in walk(self.body) if isinstance(each, Block)]


class Reduction(NamedTuple):
    """Of ``A[i] = A[i] + term`` and its kin."""

    op: str
    term: Expr


def reduction_of(target: Expr, value: Expr) -> Reduction | None:
    is_logical = value.op in ("&", "|") and value.dtype == "bool"
    if (is_logical or value.op in ("+", "*", "min", "max")) and target in value.args:
        first, second = value.args
        return Reduction(value.op, second if first is target else first)
    return None


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | Branch | Repeat | Block):
            yield from walk(statement.body)
        if isinstance(statement, Branch):
            yield from walk(statement.otherwise)


def expressions_read(statement: Statement) -> list[Expr]:
    """By the statement itself, not by those inside it."""
    match statement:
        case Store(target, value):
            return [value, *target.args]
        case Allocation(buffer):
            return list(buffer.shape)
        case Loop(extent=expr) | Opaque(expr) | Assertion(expr):
            return [expr]
        case Branch(test) | Repeat(test):
            return [test]
    return []


def with_changed_parts(
    statements: Sequence[Statement],
    change: Callable[[Expr], Expr],
    allocated: Callable[[Buffer], Buffer] = lambda buffer: buffer,
) -> tuple[Statement, ...]:
    """With `change` applied to every expression, and `allocated` to each new buffer."""

    def new(expr: Expr) -> Expr:
        return rewritten(expr, change)

    def inside(body: Sequence[Statement]) -> tuple[Statement, ...]:
        return with_changed_parts(body, change, allocated)

    def changed(old: Statement) -> Statement:
        match old:
            case Store(target, value):
                return Store(new(target), new(value))
            case Allocation(buffer, is_shared):
                return Allocation(allocated(buffer), is_shared)
            case Assertion(test):
                return Assertion(new(test))
            case Opaque(expr, may_jump):
                return Opaque(new(expr), may_jump)
            case Loop(name, extent, order, body):
                return Loop(name, new(extent), order, inside(body))
            case Branch(test, body, otherwise):
                return Branch(new(test), inside(body), inside(otherwise))
            case Repeat(test, body):
                return Repeat(new(test), inside(body))
            case Block():
                return replace(old, body=inside(old.body))

    return tuple(map(changed, statements))


def unused_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, with a number if it is taken."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name
