"""Whether given values keep a kernel's indices inside its buffers.

`fills` proves that for whole ranges of values. This works each index out for real ones.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.formulas import Sizes
from ...model.reproducer import Pair
from ..inputs.supplied import Supplied
from ..text.syntax import callee, dotted, elements, names_in, read_kernel
from .flattening import flatten
from .flow import Access, Flow, loads_in

_MOST_POINTS = 1 << 24  # of one index: 128 MiB of int64
_OPERATIONS: dict[object, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    "min": np.minimum,
    "max": np.maximum,
    "if_then_else": np.where,
    "Select": np.where,
    "bitwise_and": operator.and_,
    "shift_right": operator.rshift,
}


@dataclass(frozen=True)
class Stray:
    """An index that is out of range."""

    buffer: str
    index: int
    extent: int
    sources: tuple[str, ...]
    """The given arrays that it comes from."""

    def __str__(self) -> str:
        return (
            f"{', '.join(self.sources)} gives the index {self.index}, where "
            f"{self.buffer} takes 0 to {self.extent - 1}"
        )


@dataclass(frozen=True)
class IndexCheck:
    stray: Stray | None = None
    is_safe: bool = False
    """Whether every index is known to be inside, and no two stores can meet."""


class _UnknownError(Exception):
    """The expression needs a value that isn't given, or an operation that isn't known."""


def check_indices(pair: Pair, sizes: Sizes, given: Supplied) -> IndexCheck:
    """For the pair's first case."""
    flow = flatten(read_kernel(pair.kernel), pair.cases[0])
    is_safe = not flow.unknown and not flow.opaque
    is_safe &= not any(e.is_assertion and any(loads_in(e.value)) for e in flow.effects)
    for access in filter(_depends_on_data, flow.accesses):
        try:
            if stray := _Points(flow, sizes, given).stray_of(access):
                return IndexCheck(stray)
        except _UnknownError:
            is_safe = False
        is_safe &= not access.store or _has_own_place(access, given)
    return IndexCheck(is_safe=is_safe)


def _depends_on_data(access: Access) -> bool:
    ends = (end for loop in access.context.loops for end in (loop.start, loop.extent))
    return any(any(loads_in(node)) for node in (access.index, *ends))


def _has_own_place(store: Access, given: Supplied) -> bool:
    if not any(loads_in(store.index)):
        return True
    index = store.index.args[1] if _is_cast(store.index) else store.index  # type: ignore[attr-defined]
    table = given.get(dotted(index.value)) if isinstance(index, ast.Subscript) else None
    return table is not None and np.unique(table).size == np.size(table)


def _is_cast(node: ast.expr) -> bool:
    return callee(node) == "Cast"


class _Points:
    """The iterations at which one access happens. Each loop that matters is an axis."""

    def __init__(self, flow: Flow, sizes: Sizes, given: Supplied) -> None:
        self.flow, self.given = flow, given
        self.values: dict[str, Any] = dict(sizes)
        self.happens: Any = np.True_
        self.sources: set[str] = set()

    def stray_of(self, access: Access) -> Stray | None:
        if access.context.predicated or access.context.while_tests:
            raise _UnknownError
        with np.errstate(all="ignore"):
            index, extent = self._value(access.index, {}), self._value(
                access.extent, {}
            )
            for loop in access.context.loops:
                if any(loads_in(loop.extent)):  # it may not run at all
                    self._variable(loop.name)
            for guard in access.guards:
                holds = self._value(guard, {})
                self.happens = self.happens & holds
        index, extent, happens = np.broadcast_arrays(index, extent, self.happens)
        outside = happens & ((index < 0) | (index >= extent))
        if not outside.any():
            return None
        first, sources = outside.argmax(), tuple(sorted(self.sources))
        return Stray(
            access.buffer, int(index.flat[first]), int(extent.flat[first]), sources
        )

    def _variable(self, name: str) -> Any:
        if name not in self.values:
            if not (loop := self.flow.ranges.get(name)):
                raise _UnknownError
            start, extent = self._value(loop.start, {}), self._value(loop.extent, {})
            longest = max(int(np.max(extent)), 0)
            if longest * np.size(self.happens) > _MOST_POINTS:
                raise _UnknownError
            # The new axis comes before all that there are, so they broadcast as they were.
            steps = np.arange(longest).reshape(longest, *[1] * np.ndim(self.happens))
            self.happens = self.happens & (steps < extent)
            self.values[name] = start + steps
        return self.values[name]

    def _value(self, node: ast.expr, bound: Mapping[str, Any]) -> Any:
        """`bound` has the loop variables of an earlier store that is being read back."""
        parts: list[ast.expr]
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return bound[name] if name in bound else self._variable(name)
            case ast.Subscript():
                at = [self._value(each, bound) for each in elements(node.slice)]
                return self._load(dotted(node.value), at)
            case ast.Call(args=[ast.Constant(str(dtype)), value]) if _is_cast(node):
                return _as_index(np.asarray(self._value(value, bound)).astype(dtype))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                key, parts = type(op), [left, right]
            case ast.UnaryOp(unary, operand):
                key, parts = type(unary), [operand]  # type: ignore[assignment]
            case ast.BoolOp(logical, [first, *rest]):
                others = ast.BoolOp(logical, rest) if len(rest) > 1 else rest[0]
                key, parts = type(logical), [first, others]  # type: ignore[assignment]
            case ast.Call(args=args):
                key, parts = callee(node), args  # type: ignore[assignment]
            case _:
                raise _UnknownError
        if key not in _OPERATIONS:
            raise _UnknownError
        return _OPERATIONS[key](*(self._value(each, bound) for each in parts))

    def _load(self, name: str, at: list[Any]) -> Any:
        stores = [each for each in self.flow.effects if each.buffer == name]
        if not stores and name in self.given and np.size(self.given[name]):
            self.sources.add(name)
            array = self.given[name]
            # A load that is out of range is an access too, and gets its own check.
            inside = (
                np.clip(i, 0, n - 1) for i, n in zip(at, array.shape, strict=True)
            )
            return _as_index(array[tuple(inside)])
        if name in self.flow.tensors or len(stores) != 1:
            raise _UnknownError
        if stores[0].context.guards or not stores[0].target:
            raise _UnknownError
        # A buffer that an earlier step fills element by element, as a fused cast does.
        names = [dotted(each) for each in elements(stores[0].target.slice)]
        used = set(names_in(stores[0].value))
        if name in used or not used & self.flow.ranges.keys() <= set(names):
            raise _UnknownError
        if not set(names) <= self.flow.ranges.keys():
            raise _UnknownError
        return self._value(stores[0].value, dict(zip(names, at, strict=True)))


def _as_index(array: Any) -> Any:
    """In int64, so that arithmetic with a size doesn't wrap in a narrow type."""
    if array.dtype.kind not in "iub":
        raise _UnknownError
    return array if array.dtype.kind == "b" else array.astype("int64")
