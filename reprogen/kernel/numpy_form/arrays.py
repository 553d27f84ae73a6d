"""Expressions as the text of NumPy arrays that broadcast over some axes."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence

from ..ir.dtypes import INDEX
from ..ir.expr import NAMED, ONE, ZERO, Expr, binary, constant, parts_of
from .loops import Axes, at_start, strides_of
from .spelling import OPERATIONS, exact_type, literal, working_type

_WORTH_A_NAME = 28  # characters


def tidy(text: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(text, mode="eval")).replace("'", '"')


class Arrays:
    """Writes `roots` and their parts. A long part that they use twice gets a name."""

    def __init__(
        self,
        axes: Axes,
        roots: Sequence[Expr],
        define: Callable[[str], str],
        masked: bool = False,
    ) -> None:
        """`define` gives a name to a text. `masked`: not every element is used."""
        self.axes, self.define = axes, define
        self.needs_grid = False
        """Whether a text uses an axis as an array of indices."""
        parts = parts_of(*roots)
        self.uses = Counter([*roots, *(arg for part in parts for arg in part.args)])
        chosen = [arg for part in parts if part.op == "select" for arg in part.args[1:]]
        self.guarded = set(parts if masked else parts_of(*chosen))
        self.texts: dict[Expr, str] = {}

    def grid(self) -> str:
        extents = [self.text(extent) for extent in self.axes.values()]
        if len(extents) == 1:
            return f"{next(iter(self.axes))} = np.arange({tidy(extents[0])})"
        slices = ", ".join(f":{extent}" for extent in extents)
        return f"{', '.join(self.axes)} = {tidy(f'np.ogrid[{slices}]')}"

    def text(self, expr: Expr) -> str:
        if expr not in self.texts:
            text = self._text(expr)
            if self.uses[expr] > 1 and len(text) > _WORTH_A_NAME:
                if len(short := tidy(text)) > _WORTH_A_NAME:
                    text = self.define(short)
            self.texts[expr] = text
        return self.texts[expr]

    def _text(self, expr: Expr) -> str:
        if expr.op == "const":
            return literal(expr)
        if expr.op in NAMED:
            self.needs_grid |= expr.value in self.axes
            return str(expr.value)
        if expr.op == "load":
            return self._load(expr)
        args = [
            (
                literal(arg, typed=True)
                if expr.op == "select" and arg.op == "const"
                else self.text(arg)
            )
            for arg in expr.args
        ]
        if expr.op in OPERATIONS:
            return OPERATIONS[expr.op].format(*args)
        [source], [text] = expr.args, args
        if expr.op == "reinterpret":
            text = f"{exact_type(source.dtype)}({text}).view({exact_type(expr.dtype)})"
            if not expr.is_float:
                return text
        elif source.dtype == INDEX and not expr.is_float:
            if not source.buffers and not source.variables & self.axes.keys():
                text = f"np.int64({text})"  # Python's own integers don't wrap
        return f"{working_type(expr.dtype)}({text})"

    def _load(self, load: Expr) -> str:
        if not (sliced := self.sliced(load)):
            pairs = zip(load.args, load.value.shape, strict=True)
            indices = [self._index(index, size, load) for index, size in pairs]
            return f"{load.value.name}[{', '.join(indices)}]"
        text, order = sliced
        wanted = [name for name in self.axes if name in order]
        if order != wanted:
            axes = ", ".join(str(order.index(name)) for name in wanted)
            text += ".T" if len(order) == 2 else f".transpose({axes})"
        return text + spread(wanted, list(self.axes))

    def _index(self, index: Expr, size: Expr, load: Expr) -> str:
        """One that may not be used is held inside its buffer."""
        if load not in self.guarded or self._is_inside(index, size):
            return self.text(index)
        return f"np.clip({self.text(index)}, 0, {self.text(binary('-', size, ONE))})"

    def _is_inside(self, index: Expr, size: Expr) -> bool:
        if index is ZERO or (index.op == "var" and self.axes.get(index.value) is size):
            return True
        span = self._span(index)
        return bool(
            span and size.op == "const" and span[0] >= 0 and span[1] < size.value
        )

    def _span(self, index: Expr) -> tuple[int, int] | None:
        if index.op == "const":
            return index.value, index.value
        if index.op == "var":
            extent = self.axes.get(index.value)
            return (0, extent.value - 1) if extent and extent.op == "const" else None
        if index.op not in ("+", "-", "*", "//", "%"):
            return None
        a, b = map(self._span, index.args)
        if index.op == "%":
            return (0, b[1] - 1) if b and b[0] > 0 else None
        if not a or not b or (index.op == "//" and b[0] < 1):
            return None
        ends = [binary(index.op, constant(x), constant(y)).value for x in a for y in b]
        return min(ends), max(ends)

    def sliced(self, load: Expr) -> tuple[str, list[str]] | None:
        """The load as plain slices, and the axis that each slice runs along."""
        steps: list[dict[str, int]] = []
        for index, size in zip(load.args, load.value.shape, strict=True):
            strides = strides_of(index, self.axes)
            if strides is None or len(strides) > 1 or min([1, *strides.values()]) < 1:
                return None
            if strides and load in self.guarded and not self._is_inside(index, size):
                return None
            steps.append(strides)
        order = [name for strides in steps for name in strides]
        if len(set(order)) < len(order):
            return None
        items = []
        for strides, index, size in zip(
            steps, load.args, load.value.shape, strict=True
        ):
            if not strides:
                items.append(self._index(index, size, load))
                continue
            [(name, step)], start = strides.items(), at_start(index, self.axes)
            stop = binary("+", start, binary("*", self.axes[name], constant(step)))
            first = "" if start is ZERO else self.text(start)
            last = "" if stop is size else self.text(stop)
            items.append(f"{first}:{last}" + (f":{step}" if step > 1 else ""))
        while items and items[-1] == ":":
            items.pop()
        return load.value.name + (f"[{', '.join(items)}]" if items else ""), order


def spread(present: Sequence[str], axes: Sequence[str]) -> str:
    """The subscript that makes an array with some of the axes broadcast over all."""
    needed = axes[axes.index(present[0]) :] if present else []
    items = [":" if name in present else "None" for name in needed]
    while items and items[-1] == ":":
        items.pop()
    return f"[{', '.join(items)}]" if items else ""
