"""Index arithmetic as a sum of terms, for slices and for an index's exact extremes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from .expr import Expr, binary, factors_of, parts_of
from .formulas import formula, is_index_cast


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of terms. A term is whatever is no sum or multiple itself."""

    constant: int = 0
    terms: dict[Expr, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        other = Linear(other) if isinstance(other, int) else other
        sums = {
            term: self.terms.get(term, 0) + other.terms.get(term, 0)
            for term in self.terms | other.terms
        }
        kept = {term: factor for term, factor in sums.items() if factor}
        return Linear(self.constant + other.constant, kept)

    def __mul__(self, factor: int) -> Linear:
        terms = {term: each * factor for term, each in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def without(self, term: Expr) -> Linear:
        return self - Linear(0, {term: self.terms[term]})

    @property
    def is_formula(self) -> bool:
        """Whether it is of sizes alone, so that `str` gives what a script can evaluate."""
        return all(map(formula, self.terms))

    @property
    def has_plain_terms(self) -> bool:
        """Whether each term is at least 1 if each size is."""
        return all(
            part.op in ("size", "+", "*", "min", "max")
            or (part.op == "const" and part.value > 0)
            for part in parts_of(*self.terms)
        )

    @property
    def at_one(self) -> int:
        """Its value if each term is 1."""
        return self.constant + sum(self.terms.values())

    def __str__(self) -> str:
        parts = []
        for term, factor in self.terms.items():
            text = " * ".join(str(formula(each)) for each in factors_of(term))
            parts.append((factor < 0, text + f" * {abs(factor)}" * (abs(factor) != 1)))
        parts.sort()
        if self.constant or not parts:
            parts.append((self.constant < 0, str(abs(self.constant))))
        text = " ".join(f"{'-' if minus else '+'} {part}" for minus, part in parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]


@functools.lru_cache(maxsize=4096)
def linear(expr: Expr) -> Linear:
    if expr.is_float:
        return Linear(0, {expr: 1})
    if expr.op == "const":
        return Linear(int(expr.value))
    if is_index_cast(expr):
        return linear(expr.args[0])
    if expr.op == "negative":
        return linear(expr.args[0]) * -1
    if expr.op in ("+", "-", "*"):
        a, b = map(linear, expr.args)
        if expr.op != "*":
            return a + b if expr.op == "+" else a - b
        if not (a.terms and b.terms):
            return a * b.constant if a.terms else b * a.constant
        if formula(expr):
            return _product(a, b)
    return Linear(0, {expr: 1})


def _product(a: Linear, b: Linear) -> Linear:
    """Multiplied out, with factors in one order so that equal products cancel."""
    result = a * b.constant + Linear(0, b.terms) * a.constant
    for first, m in a.terms.items():
        for second, n in b.terms.items():
            factors = [*factors_of(first), *factors_of(second)]
            factors.sort(key=lambda factor: str(formula(factor)))
            term = functools.reduce(functools.partial(binary, "*"), factors)
            result += Linear(0, {term: m * n})
    return result
