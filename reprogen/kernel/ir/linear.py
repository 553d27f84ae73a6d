"""Index arithmetic as sums of terms, to find an index's exact extremes as formulas."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ..analysis.flow import Flow
from ..text.formulas import formula, is_index_cast, tidy


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of terms: variables, size formulas, or ``name[]`` loads."""

    constant: int = 0
    terms: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        other = Linear(other) if isinstance(other, int) else other
        terms = {
            t: self.terms.get(t, 0) + other.terms.get(t, 0)
            for t in self.terms | other.terms
        }
        return Linear(
            self.constant + other.constant, {t: c for t, c in terms.items() if c}
        )

    def __mul__(self, factor: int) -> Linear:
        return Linear(
            self.constant * factor,
            {t: c * factor for t, c in self.terms.items() if factor},
        )

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def without(self, term: str) -> Linear:
        return Linear(self.constant, {t: c for t, c in self.terms.items() if t != term})

    @property
    def loads(self) -> list[str]:
        return [term for term in self.terms if term.endswith("[]")]

    def __str__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, item[0]))
        parts = [(c, t if abs(c) == 1 else f"{t} * {abs(c)}") for t, c in ordered]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def plain(self) -> int | str:
        return str(self) if self.terms else self.constant


def linear(node: ast.expr) -> Linear | None:
    if isinstance(node, ast.Name):
        return Linear(0, {node.id: 1})
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return Linear(0, {node.value.id + "[]": 1})
    if isinstance(node, ast.Call) and is_index_cast(node):
        return linear(node.args[1])
    if isinstance(node, ast.BinOp):
        left, right = linear(node.left), linear(node.right)
        if left and right:
            if isinstance(node.op, ast.Add):
                return left + right
            if isinstance(node.op, ast.Sub):
                return left - right
            if isinstance(node.op, ast.Mult) and not (left.terms and right.terms):
                return left * right.constant if left.terms else right * left.constant
            if isinstance(node.op, ast.Mult) and formula(node):
                return _product(left, right)
    if (text := formula(node)) is None:
        return None
    value = tidy(text)
    return Linear(value) if isinstance(value, int) else Linear(0, {text: 1})


def _product(left: Linear, right: Linear) -> Linear:
    """Multiplied out, with factors in one order so that equal products cancel."""
    result = left * right.constant + Linear(0, right.terms) * left.constant
    for a, m in left.terms.items():
        for b, n in right.terms.items():
            plain = "(" not in a + b
            factors = f"{a} * {b}".split(" * ") if plain else [a, b]
            result += Linear(0, {" * ".join(sorted(factors)): m * n})
    return result


def extreme(value: Linear | None, flow: Flow, highest: bool) -> Linear | None:
    """The largest or least that `value` gets over all loops, innermost first."""
    while value and (loops := [term for term in value.terms if term in flow.ranges]):
        name = max(loops, key=lambda term: int(term.rpartition("@")[2]))
        factor, loop = value.terms[name], flow.ranges[name]
        start, extent = linear(loop.start), linear(loop.extent)
        if not start or not extent or start.loads or extent.loads:
            return None
        end = start + extent - 1 if (factor > 0) == highest else start
        value = value.without(name) + end * factor
    return value


def index_and_extent(index: ast.expr, extent: ast.expr) -> tuple[Linear, Linear] | None:
    """Both in linear form. ``i // 8 < n`` comes back as ``i < n * 8``."""
    scale = 1
    while (
        linear(index) is None
        and isinstance(index, ast.BinOp)
        and isinstance(index.op, ast.FloorDiv)
    ):
        divisor = linear(index.right)
        if not divisor or divisor.terms or divisor.constant < 1:
            return None
        index, scale = index.left, scale * divisor.constant
    value, size = linear(index), linear(extent)
    return (value, size * scale) if value and size and not size.loads else None
