"""Whether given values keep a kernel's indices inside its buffers.

`fills` proves that for whole ranges of values. This works each index out for real ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.formulas import Sizes
from ...model.reproducer import Pair
from ..ir.expr import Expr
from ..ir.reader import read_kernel
from .flow import Access, Flow, flow_of

_MOST_POINTS = 1 << 24  # of one index: 128 MiB of int64
_OPERATIONS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
    "negative": np.negative,
    "not": np.logical_not,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    ">>": np.right_shift,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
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


def check_indices(pair: Pair, sizes: Sizes, given: Mapping[str, Any]) -> IndexCheck:
    """For the pair's first case."""
    flow = flow_of(read_kernel(pair.kernel), pair.cases[0])
    asserts = any(each.is_assertion and each.value.buffers for each in flow.effects)
    is_safe = flow.is_understood and not asserts
    for access in filter(_depends_on_data, flow.accesses):
        try:
            if stray := _Points(flow, sizes, given).stray_of(access):
                return IndexCheck(stray)
        except _UnknownError:
            is_safe = False
        is_safe &= not access.is_store or _has_own_place(access.index, given)
    return IndexCheck(is_safe=is_safe)


def _depends_on_data(access: Access) -> bool:
    extents = (loop.extent for loop in access.effect.context.loops)
    return any(each.buffers for each in (access.index, *extents))


def _has_own_place(index: Expr, given: Mapping[str, Any]) -> bool:
    if not index.buffers:
        return True
    index = index.args[0] if index.op == "cast" else index
    table = given.get(index.value.name) if index.op == "load" else None
    return table is not None and np.unique(table).size == np.size(table)


class _Points:
    """The iterations at which one access happens. Each loop that matters is an axis."""

    def __init__(self, flow: Flow, sizes: Sizes, given: Mapping[str, Any]) -> None:
        self.flow, self.given = flow, given
        self.values: dict[str, Any] = dict(sizes)
        self.happens: Any = np.True_
        self.sources: set[str] = set()

    def stray_of(self, access: Access) -> Stray | None:
        context = access.effect.context
        if access.has_hidden_guard or context.while_tests:
            raise _UnknownError
        with np.errstate(all="ignore"):
            index = self._value(access.index, {})
            extent = self._value(access.extent, {})
            for loop in context.loops:
                if loop.extent.buffers:  # it may not run at all
                    self._variable(loop.name)
            for guard in access.guards:
                holds = self._value(guard, {})  # which may add an axis to `happens`
                self.happens = np.logical_and(self.happens, holds)
        index, extent, happens = np.broadcast_arrays(index, extent, self.happens)
        outside = happens & ((index < 0) | (index >= extent))
        if not outside.any():
            return None
        first, sources = outside.argmax(), tuple(self.flow.in_order(self.sources))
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

    def _value(self, expr: Expr, bound: Mapping[str, Any]) -> Any:
        """`bound` has the loop variables of an earlier store that is being read back."""
        if expr.is_float:
            raise _UnknownError
        if expr.op == "const":
            return expr.value
        if expr.op in ("var", "size"):
            return (
                bound[expr.value] if expr.value in bound else self._variable(expr.value)
            )
        args = [self._value(arg, bound) for arg in expr.args]
        if expr.op == "load":
            return self._load(expr.value.name, args)
        if expr.op == "cast":
            return _as_index(np.asarray(args[0]).astype(expr.dtype))
        if expr.op not in _OPERATIONS:
            raise _UnknownError
        return _OPERATIONS[expr.op](*args)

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
        # A buffer that an earlier step fills element by element, as a fused cast does.
        [store] = stores
        places = zip(store.indices, at, strict=True)
        bound = {index.value: value for index, value in places if index.op == "var"}
        is_plain = all(index.op in ("var", "const") for index in store.indices)
        loops = store.value.variables & self.flow.ranges.keys()
        reads_itself = any(buffer.name == name for buffer in store.value.buffers)
        if store.context.guards or reads_itself or not is_plain or loops - bound.keys():
            raise _UnknownError
        return self._value(store.value, bound)


def _as_index(array: Any) -> Any:
    """In int64, so that arithmetic with a size doesn't wrap in a narrow type."""
    if array.dtype.kind not in "iub":
        raise _UnknownError
    return array if array.dtype.kind == "b" else array.astype("int64")
