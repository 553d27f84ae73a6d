"""Runs a kernel on intervals in place of numbers, to see what its inputs can cause."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from ..tir.syntax import SCALAR_TYPE, callee, dotted
from .flow import Effect, Flow, loads_in

INF = math.inf
# A constant this large stands for infinity, as in a mask or a running maximum.
MASK = 6e4
_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.3e38,
    "float32": 3.4e38,
    "float8_e4m3fn": 448.0,
}
_MONOTONE: dict[str, tuple[Callable[[float], float], float, float]] = {
    # function, and the ends of its domain
    "exp": (math.exp, -INF, INF),
    "exp2": (lambda x: 2.0**x, -INF, INF),
    "exp10": (lambda x: 10.0**x, -INF, INF),
    "sqrt": (math.sqrt, 0, INF),
    "rsqrt": (lambda x: x**-0.5, 1e-30, INF),
    "log": (math.log, 1e-30, INF),
    "log2": (math.log2, 1e-30, INF),
    "log10": (math.log10, 1e-30, INF),
    "log1p": (math.log1p, -0.999, INF),
    "asin": (math.asin, -1, 1),
    "acos": (math.acos, -1, 1),
    "acosh": (math.acosh, 1, INF),
    "atanh": (math.atanh, -0.999, 0.999),
    "asinh": (math.asinh, -INF, INF),
    "atan": (math.atan, -INF, INF),
    "sinh": (math.sinh, -INF, INF),
    "tanh": (math.tanh, -INF, INF),
    "erf": (math.erf, -INF, INF),
    "sigmoid": (lambda x: (1 + math.tanh(x / 2)) / 2, -INF, INF),
}
_ROUNDERS = {"floor", "ceil", "round", "trunc", "nearbyint"}
_CALLED_OPERATORS: dict[str, ast.operator] = {
    "Div": ast.Div(),
    "truncdiv": ast.Div(),
    "truncmod": ast.Mod(),
    "Mod": ast.Mod(),
    "fmod": ast.Mod(),
    "shift_right": ast.RShift(),
    "shift_left": ast.LShift(),
    "bitwise_and": ast.BitAnd(),
}


@dataclass(frozen=True)
class Value:
    low: float = -INF
    high: float = INF
    is_float: bool = False
    sources: frozenset[str] = frozenset()
    """The input tensors that the value is computed from."""
    depth: int = 0
    """How many roundings lie behind it."""
    exact: bool = True
    """Whether it has few bits when the inputs are powers of two."""
    summed: bool = False

    def spanning(self, *ends: float) -> Value:
        if any(map(math.isnan, ends)):
            ends = (-INF, INF)
        return replace(self, low=min(ends), high=max(ends))

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


def join(values: Iterable[Value]) -> Value:
    each = list(values) or [Value()]
    return Value(
        min(v.low for v in each),
        max(v.high for v in each),
        any(v.is_float for v in each),
        frozenset().union(*(v.sources for v in each)),
        max(v.depth for v in each),
        all(v.exact for v in each),
        any(v.summed for v in each),
    )


@dataclass(frozen=True)
class Sum:
    """A store that adds to its own target."""

    effect: Effect
    term: Value
    extents: tuple[ast.expr, ...]


class Run:
    """One pass over `flow` with the given sizes and input ranges."""

    def __init__(
        self, flow: Flow, sizes: Mapping[str, int], inputs: Mapping[str, Value]
    ) -> None:
        self.flow, self.sizes = flow, sizes
        self.held = dict(inputs)
        self.hazards: list[frozenset[str]] = []
        """For each division by zero, domain error or overflow: the inputs behind it."""
        self.packed: set[str] = set()
        self.steps = False
        self.sums: list[Sum] = []
        self._seen: dict[int, tuple[ast.expr, Value]] = {}
        self._spans: Mapping[str, tuple[float, float]] = {}
        self._sweep(widen=False)
        if self._feeds_back():
            self._sweep(widen=True)
            self._sweep(widen=True)

    def narrowed(self, spans: Mapping[str, tuple[float, float]]) -> Run:
        """A view in which these loop variables keep to a part of their ranges."""
        view = copy.copy(self)
        view._seen, view._spans, view.hazards = {}, spans, []
        return view

    def _feeds_back(self) -> bool:
        """Whether a loop reads a buffer that it goes on to change, other than by reducing."""
        read: dict[str, set[str]] = {}
        for effect in self.flow.effects:
            outer = {loop.name for loop in effect.context.loops[:1]}
            operand = _reduction(effect)
            for load in loads_in(operand[1] if operand else effect.value):
                read.setdefault(dotted(load.value), set()).update(outer)
            if outer & read.get(effect.buffer or "", set()):
                return True
        return False

    def _sweep(self, widen: bool) -> None:
        self.hazards, self.sums = [], []
        for effect in self.flow.effects:
            self._seen.clear()
            name = effect.buffer
            if name is None:
                self.value(effect.value)
                continue
            before = self.held.get(name)
            if (reduction := _reduction(effect)) and before:
                after = self._reduce(effect, before, *reduction)
            else:
                after = self.value(effect.value)
                after = join([before, after]) if before else after
                if (
                    widen
                    and before
                    and (after.low < before.low or after.high > before.high)
                ):
                    after = after.spanning(
                        -INF if after.low < before.low else after.low,
                        INF if after.high > before.high else after.high,
                    )
            dtype = (
                self.flow.buffers[name].dtype
                if name in self.flow.buffers
                else "float32"
            )
            self._fits(after, dtype)
            self.held[name] = replace(after, is_float="float" in dtype)
        self._seen.clear()

    def _reduce(
        self, effect: Effect, before: Value, kind: str, operand: ast.expr
    ) -> Value:
        term = self.value(operand)
        both = join([before, term])
        if kind != "+":
            return term if before.low == before.high and before.size >= MASK else both
        assert effect.target
        indexed = {
            n.id for n in ast.walk(effect.target.slice) if isinstance(n, ast.Name)
        }
        free = tuple(
            loop.extent for loop in effect.context.loops if loop.name not in indexed
        )
        extents = effect.context.reduce_axes or free
        count = math.prod(max(self.value(extent).high, 1) for extent in extents)
        if term.is_float:
            self.sums.append(Sum(effect, term, extents))
            if term.low < 0 < term.high:  # signs cancel: four standard deviations
                count = min(count, 2 * math.sqrt(count))
        both = both.spanning(
            before.low + _times(term.low, count), before.high + _times(term.high, count)
        )
        return replace(both, depth=both.depth + term.is_float, exact=False, summed=True)

    def _fits(self, value: Value, dtype: str) -> None:
        if value.size > _LARGEST.get(dtype, INF) * 1.01:
            self._hazard(value)

    def _hazard(self, value: Value) -> None:
        if value.sources:
            self.hazards.append(value.sources)

    def value(self, node: ast.expr) -> Value:
        if id(node) not in self._seen:
            self._seen[id(node)] = node, self._value(node)
        return self._seen[id(node)][1]

    def _value(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Constant):
            return _constant(node.value)
        if isinstance(node, ast.Name):
            if node.id in self._spans:
                return Value(*self._spans[node.id])
            if loop := self.flow.ranges.get(node.id):
                start, extent = self.value(loop.start), self.value(loop.extent)
                return join([start, extent]).spanning(
                    start.low, start.high + max(extent.high - 1, 0)
                )
            return _constant(self.sizes.get(node.id))
        if isinstance(node, ast.Subscript):
            self.value(node.slice)
            buffer = self.flow.buffers.get(dotted(node.value))
            unknown = Value(
                is_float=buffer is None or "float" in buffer.dtype, exact=False
            )
            return self.held.get(dotted(node.value), unknown)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            inner = self.value(node.operand)
            return inner.spanning(-inner.low, -inner.high)
        if isinstance(node, ast.BinOp):
            return self._binary(node.op, node.left, node.right)
        if isinstance(node, ast.Compare):
            return self._compare(node)
        if isinstance(node, ast.Call):
            return self._call(callee(node), node.args)
        children = ast.iter_child_nodes(node)
        parts = [self.value(child) for child in children if isinstance(child, ast.expr)]
        operator = getattr(node, "op", None)
        if isinstance(operator, ast.And | ast.Or | ast.Not):
            return join(parts).spanning(*_truth(type(operator).__name__, parts))
        return join(parts).spanning(-INF, INF)

    def _compare(self, node: ast.Compare) -> Value:
        a, b = self.value(node.left), self.value(node.comparators[0])
        self.steps |= bool(a.depth or b.depth)
        answer = Value(0, 1, sources=a.sources | b.sources)
        if isinstance(node.ops[0], ast.Eq | ast.NotEq):
            equal = a.low == a.high == b.low == b.high
            apart = a.high < b.low or b.high < a.low
            if answer.sources or a.is_float or not (equal or apart):
                return answer
            return answer.spanning(int(equal == isinstance(node.ops[0], ast.Eq)))
        if isinstance(node.ops[0], ast.Gt | ast.LtE):
            a, b = b, a
        if a.high < b.low or a.low >= b.high:
            return answer.spanning(
                int((a.high < b.low) == isinstance(node.ops[0], ast.Lt | ast.Gt))
            )
        return answer

    def _binary(self, op: ast.operator, left: ast.expr, right: ast.expr) -> Value:
        a, b = self.value(left), self.value(right)
        out = join([a, b])
        out = replace(out, depth=out.depth + out.is_float)
        if isinstance(op, ast.Add):
            return out.spanning(a.low + b.low, a.high + b.high)
        if isinstance(op, ast.Sub):
            return out.spanning(a.low - b.high, a.high - b.low)
        if isinstance(op, ast.Mult):
            if a == b and _same(left, right):
                return _power(out, a, 2)
            return out.spanning(
                *(_times(x, y) for x in (a.low, a.high) for y in (b.low, b.high))
            )
        if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod):
            out = replace(out, exact=not out.is_float)
            self.steps |= out.is_float and not isinstance(op, ast.Div)
            if b.low <= 0 <= b.high:
                self._hazard(b)
                return out.spanning(-INF, INF)
            if isinstance(op, ast.Mod):
                within_one_period = (
                    b.low == b.high and a.low // b.low == a.high // b.low
                )
                if within_one_period and a.low >= 0 and not (out.is_float or a.sources):
                    return out.spanning(a.low % b.low, a.high % b.low)
                top = b.size - (not out.is_float)
                return out.spanning(
                    0 if b.low > 0 else -top, min(top, a.high) if a.low >= 0 else top
                )
            ends = [x / y for x in (a.low, a.high) for y in (b.low, b.high)]
            whole = not out.is_float
            return out.spanning(
                *(math.floor(e) if whole and math.isfinite(e) else e for e in ends)
            )
        if isinstance(op, ast.RShift | ast.LShift) and not 0 <= b.low <= b.high < 64:
            self._hazard(b)
        if isinstance(op, ast.RShift | ast.BitAnd):
            self.packed.update(a.sources)
            masks = (a, b) if isinstance(op, ast.BitAnd) else (a,)
            if tops := [v.high for v in masks if v.low >= 0]:
                return out.spanning(0, min(tops))
        return out.spanning(-INF, INF)

    def _call(self, name: str, args: list[ast.expr]) -> Value:
        if name in _CALLED_OPERATORS and len(args) == 2:
            return self._binary(_CALLED_OPERATORS[name], *args)
        if name in ("Cast", "reinterpret"):
            return self._cast(
                name, str(getattr(args[0], "value", "")), self.value(args[1])
            )
        values = [self.value(arg) for arg in args]
        out = join(values)
        if SCALAR_TYPE.fullmatch(name):
            return replace(out, is_float="float" in name)
        if name in ("if_then_else", "Select"):
            test = values[0]
            return (
                values[1 if test.low else 2]
                if test.low == test.high
                else join(values[1:])
            )
        if name in ("min", "max"):
            pick = min if name == "min" else max
            return out.spanning(
                pick(v.low for v in values), pick(v.high for v in values)
            )
        if name in ("abs", "fabs"):
            return out.spanning(max(out.low, -out.high, 0), out.size)
        if name in ("likely", "tvm_thread_invariant"):
            return out
        if name in ("And", "Or", "Not"):
            return Value(*_truth(name, values), is_float=False, sources=out.sources)
        if name in ("isnan", "isinf", "isfinite"):
            return Value(0, 1, sources=out.sources)
        if name in _ROUNDERS:
            self.steps |= bool(out.depth)
            return out.spanning(out.low - 1, out.high + 1)
        out = replace(out, depth=out.depth + out.is_float, exact=not out.is_float)
        if name in _MONOTONE:
            function, least, most = _MONOTONE[name]
            if out.low < least or out.high > most:
                self._hazard(out)
            out = out.spanning(
                *(
                    _apply(function, min(max(e, least), most))
                    for e in (out.low, out.high)
                )
            )
            if name.startswith("exp"):
                self._fits(out, "float16")
            return out
        if name == "pow":
            base, exponent = values
            if exponent.low == exponent.high and exponent.low in range(1, 64):
                return _power(out, base, int(exponent.low))
            if base.low > 0:
                logs = [
                    _times(math.log(b), e)
                    for b in (base.low, base.high)
                    for e in (exponent.low, exponent.high)
                ]
                return out.spanning(*(_apply(math.exp, each) for each in logs))
            self._hazard(base)
        return (
            out.spanning(-1, 1) if name in ("sin", "cos") else out.spanning(-INF, INF)
        )

    def _cast(self, name: str, dtype: str, value: Value) -> Value:
        to_float = "float" in dtype
        self.steps |= not to_float and bool(value.depth)
        out = replace(
            value, is_float=to_float, depth=value.depth + to_float if to_float else 0
        )
        if name == "reinterpret":
            return replace(out, low=-INF, high=INF, exact=False)
        if dtype == "bool":
            return out.spanning(0, 1)
        if value.is_float and not to_float:
            if (
                dtype.startswith("uint") and value.low <= -1
            ):  # undefined: targets disagree
                self._hazard(value)
            return out.spanning(
                *(math.trunc(e) if math.isfinite(e) else e for e in (out.low, out.high))
            )
        self._fits(out, dtype)
        return out


def _reduction(effect: Effect) -> tuple[str, ast.expr] | None:
    """For ``A[i] = A[i] + x``, or the same with max or min: the operator and x."""
    value = effect.value
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        kind, sides = "+", [value.left, value.right]
    elif isinstance(value, ast.Call) and callee(value) in ("min", "max"):
        kind, sides = callee(value), value.args
    else:
        return None
    for own, other in (sides, sides[::-1]):
        if (
            effect.target
            and isinstance(own, ast.Subscript)
            and _same(own, effect.target)
        ):
            return kind, other
    return None


def _truth(operator: str, operands: list[Value]) -> tuple[int, int]:
    """The least and the greatest value of And, Or or Not."""
    surely = [value.low > 0 for value in operands]
    maybe = [value.size > 0 for value in operands]
    if operator == "Not":
        return int(not maybe[0]), int(not surely[0])
    combine = all if operator == "And" else any
    return int(combine(surely)), int(combine(maybe))


def _same(a: ast.expr, b: ast.expr) -> bool:
    return ast.dump(a) == ast.dump(b)


def _constant(value: object) -> Value:
    if isinstance(value, str) and value.lstrip("-") == "inf":
        value = float(value)
    if not isinstance(value, int | float) or math.isnan(value):
        return Value()
    few_bits = isinstance(value, int) or (
        abs(value) <= 256 and (value * 16).is_integer()
    )
    return Value(value, value, isinstance(value, float), exact=few_bits)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _apply(function: Callable[[float], float], x: float) -> float:
    try:
        return function(x)
    except OverflowError:
        return math.copysign(INF, x)


def _power(out: Value, base: Value, exponent: int) -> Value:
    ends = (
        [base.low, base.high]
        if exponent % 2
        else [max(base.low, -base.high, 0), base.size]
    )
    return out.spanning(*(_apply(lambda x: float(x) ** exponent, end) for end in ends))
