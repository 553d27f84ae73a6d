"""Reads TVMScript's expressions, with the names that are in sight."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..text.syntax import SCALAR_TYPE, callee, dotted, elements
from .dtypes import INDEX, is_float, numpy_has, type_range
from .expr import (
    ONE,
    ROUNDERS,
    ZERO,
    Buffer,
    Expr,
    binary,
    common_type,
    constant,
    loads_in,
    make,
    opaque,
    pointer,
)

_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "truncdiv",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "&",
    ast.Or: "|",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.USub: "negative",
    ast.Not: "not",
    ast.Invert: "bitwise_not",
}
_OTHER_NAMES = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "truncdiv": "Div",
    "//": "FloorDiv floordiv",
    "%": "FloorMod floormod",
    "<<": "shift_left",
    ">>": "shift_right",
    "&": "And bitwise_and",
    "|": "Or bitwise_or",
    "^": "bitwise_xor",
    "<": "LT",
    "<=": "LE",
    ">": "GT",
    ">=": "GE",
    "==": "EQ",
    "!=": "NE",
    "not": "Not",
    "fabs": "abs",
    "fmod": "Mod truncmod",
    "max": "Max",
    "min": "Min",
    "select": "Select if_then_else",
}
_CALLS = {name: op for op, names in _OTHER_NAMES.items() for name in names.split()}
_FUNCTIONS = """exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sigmoid erf fabs popcount
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"""
_TESTS = ("not", "isnan", "isinf")
_ARITY = {
    **dict.fromkeys(_SIGNS.values(), 2),
    **dict.fromkeys(
        ["min", "max", "pow", "fmod", "atan2", "hypot", "copysign", "ceildiv"], 2
    ),
    **dict.fromkeys([*_FUNCTIONS.split(), *ROUNDERS, *_TESTS], 1),
    **dict.fromkeys(["negative", "bitwise_not"], 1),
    **dict.fromkeys(["select", "fma"], 3),
}
# Passes over the tree recurse, with up to three of Python's 1,000 frames for each level.
_DEEPEST = 200


@dataclass(frozen=True)
class View:
    """What a buffer's name stands for: all of a buffer, a part, or another shape of it."""

    buffer: Buffer
    shape: tuple[Expr, ...]
    element: Callable[[Sequence[Expr]], Expr]

    def reshaped(self, shape: tuple[Expr, ...]) -> View:
        def element(indices: Sequence[Expr]) -> Expr:
            flat = ZERO
            for index, size in zip(indices, shape, strict=True):
                flat = binary("+", binary("*", flat, size), index)
            inner: list[Expr] = []
            for size in self.shape[:0:-1]:
                inner.insert(0, binary("%", flat, size))
                flat = binary("//", flat, size)
            return self.element([flat, *inner][: len(self.shape)])

        return self if shape == self.shape else View(self.buffer, shape, element)


def whole(buffer: Buffer) -> View:
    return View(buffer, buffer.shape, lambda at: make("load", buffer.dtype, at, buffer))


@dataclass(frozen=True)
class Scope:
    names: dict[str, Expr | View] = field(default_factory=dict)
    helpers: dict[str, Callable[[list[Expr | View]], Expr]] = field(
        default_factory=dict
    )
    """The module's functions, for calls that give a value."""
    loops: tuple[str, ...] = ()

    def inner(self, *loops: str) -> Scope:
        return replace(self, names=dict(self.names), loops=(*self.loops, *loops))

    def view(self, node: ast.expr) -> View | None:
        """Of a buffer, named as itself or by its pointer."""
        found = self.names.get(dotted(node).removesuffix(".data"))
        return found if isinstance(found, View) else None

    def pointers_in(self, node: ast.AST) -> list[Expr]:
        """To every buffer that is named anywhere in it."""
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        return [pointer(view.buffer) for view in map(self.view, names) if view]

    def read(self, node: ast.expr) -> Expr:
        if (found := self._read(node)).depth > _DEEPEST:
            return opaque("an expression that is nested too deeply", loads_in(found))
        return found

    def _read(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(bool(truth)):
                return constant(truth, "bool")
            case ast.Constant(int(number)):
                return constant(number)
            case ast.Constant(float(number)):
                return constant(number, "float32")
            case ast.Name(name) if isinstance(found := self.names.get(name), Expr):
                return found
            case ast.Name() | ast.Attribute():
                what = f"{dotted(node)}, whose value it can't tell"
                return opaque(what, self.pointers_in(node))
            case ast.Subscript(value, place) if view := self.view(value):
                indices = [self.read(index) for index in elements(place)]
                if len(indices) == len(view.shape):
                    return view.element(indices)
                what = f"a flat index into {dotted(value)}"
                return opaque(what, [pointer(view.buffer), *indices], view.buffer.dtype)
            case ast.UnaryOp(unary, operand) if type(unary) in _SIGNS:
                return operation(_SIGNS[type(unary)], [self.read(operand)])
            case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]) if (
                type(sign) in _SIGNS
            ):
                return operation(_SIGNS[type(sign)], [self.read(a), self.read(b)])
            case ast.BoolOp(logical, values):
                join = functools.partial(binary, _SIGNS[type(logical)])
                return functools.reduce(join, map(self.read, values))
            case ast.IfExp(test, yes, no):
                return operation("select", [self.read(e) for e in (test, yes, no)])
            case ast.Call():
                return self._call(callee(node), node)
        kind = "a vector" if isinstance(node, ast.Slice) else type(node).__name__
        inside = [e for e in ast.iter_child_nodes(node) if isinstance(e, ast.expr)]
        return opaque(f"{kind} in an expression", [self.read(each) for each in inside])

    def _call(self, name: str, call: ast.Call) -> Expr:
        match name, call.args:
            case _, [number] if SCALAR_TYPE.fullmatch(name):
                return self._number(name, number)
            case "FloatImm" | "IntImm", [ast.Constant(str(dtype)), number]:
                return self._number(dtype, number)
            case "max_value", [ast.Constant("uint64")]:
                return constant(type_range("uint64")[1], "uint64")
            case "Cast", [ast.Constant(str(dtype)), value]:
                return cast(dtype, self.read(value))
            case "reinterpret", [ast.Constant(str(dtype)), value]:
                return make(name, dtype, [self.read(value)])
            case "Let", [body] if isinstance(table := call.keywords[0].value, ast.Dict):
                inner = self.inner()
                for key, value in zip(table.keys, table.values, strict=True):
                    inner.names[dotted(key or value)] = self.read(value)
                return inner.read(body)
            case "likely" | "tvm_thread_invariant", [value]:
                return self.read(value)
            case "min" | "max", [_, _, *_]:  # a formula's may have more than two
                join = functools.partial(binary, name)
                return functools.reduce(join, map(self.read, call.args))
        if helper := self.helpers.get(name):
            return helper([self.view(arg) or self.read(arg) for arg in call.args])
        if _ARITY.get(op := _CALLS.get(name, name)) == len(call.args):
            return operation(op, [self.read(arg) for arg in call.args])
        # By TVM's custom, a first argument that names a type is that of the result.
        first = str(getattr(call.args[0], "value", "")) if call.args else ""
        uses = [self.read(arg) for arg in call.args]
        uses += self.pointers_in(call if name == "address_of" else call.func)
        return opaque(dotted(call.func), uses, first if numpy_has(first) else None)

    def _number(self, dtype: str, node: ast.expr) -> Expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return constant(float(node.value), dtype)
        if (number := self.read(node)).op != "const":
            return cast(dtype, number)
        return typed_constant(number.value, dtype)


def typed_constant(number: float, dtype: str) -> Expr:
    kind = float if is_float(dtype) else bool if dtype == "bool" else int
    return constant(kind(number), dtype)


def cast(dtype: str, value: Expr) -> Expr:
    counts_loops = value.dtype == INDEX and not value.buffers
    if dtype == value.dtype or (counts_loops and dtype == "int32"):
        return value
    if dtype == "bool":
        return binary("!=", value, ZERO)
    return make("cast", dtype, [value])


def operation(op: str, args: list[Expr]) -> Expr:
    first, last = args[0], args[-1]
    dtype = common_type(args[1:] if op == "select" else args)
    if op == "negative" and first.op == "const":
        return constant(-first.value, dtype)
    if op == "fma":
        return binary("+", binary("*", first, args[1]), last)
    if op == "ceildiv":
        return binary("//", binary("+", first, binary("-", last, ONE)), last)
    if op == "truncdiv" and is_float(dtype):
        return binary("/", first, last)
    if len(args) == 2:
        return binary(op, first, last)
    return make(op, "bool" if op in _TESTS else dtype, args)
