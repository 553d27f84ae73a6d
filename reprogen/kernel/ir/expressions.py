"""TVMScript's expressions as `Expr`."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..numpy_form.spelling import OPERATIONS
from ..text.syntax import callee, dotted, elements
from .tree import (
    INDEX,
    ONE,
    ZERO,
    Buffer,
    Expr,
    UntranslatableError,
    binary,
    common_type,
    constant,
    load,
    make,
    parts_of,
)

_TYPE = re.compile(r"u?int(8|16|32|64)|b?float(16|32|64)|float8_e\dm\d[a-z]*|bool")
_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "Div",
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
    "Div": "truncdiv",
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
_GIVE_BOOL = {"<", "<=", ">", ">=", "==", "!=", "not", "isnan", "isinf"}


@dataclass(frozen=True)
class View:
    """What a buffer's name stands for: all of a buffer, a part, or another shape of it."""

    dtype: str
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

        return self if shape == self.shape else View(self.dtype, shape, element)


def whole(buffer: Buffer) -> View:
    return View(buffer.dtype, buffer.shape, functools.partial(load, buffer))


@dataclass(frozen=True)
class Scope:
    helpers: dict[str, Callable[[list[Expr | View]], Expr]]
    """The module's functions that return a value."""
    names: dict[str, Expr | View] = field(default_factory=dict)
    loops: tuple[str, ...] = ()

    def inner(self, *loops: str) -> Scope:
        return replace(self, names=dict(self.names), loops=(*self.loops, *loops))

    def view(self, node: ast.expr) -> View:
        """Of a buffer, named as itself or by its pointer."""
        found = self.names.get(dotted(node).removesuffix(".data"))
        if not isinstance(found, View):
            raise UntranslatableError(f"the pointer {dotted(node)}")
        return found

    def argument(self, node: ast.expr) -> Expr | View:
        is_view = isinstance(self.names.get(dotted(node).removesuffix(".data")), View)
        return self.view(node) if is_view else self.read(node)

    def read(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            dtypes = {bool: "bool", int: INDEX, float: "float32"}
            return constant(node.value, dtypes[type(node.value)])
        if isinstance(node, ast.Name):
            if not isinstance(found := self.names.get(node.id), Expr):
                raise UntranslatableError(f"{node.id}, whose value it can't tell")
            return found
        if isinstance(node, ast.Subscript):
            indices = [self.read(index) for index in elements(node.slice)]
            if len(indices) != len((view := self.view(node.value)).shape):
                raise UntranslatableError(f"a flat index into {dotted(node.value)}")
            return view.element(indices)
        if isinstance(node, ast.UnaryOp) and type(node.op) in _SIGNS:
            return operation(_SIGNS[type(node.op)], [self.read(node.operand)])
        if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
            sides = [self.read(node.left), self.read(node.right)]
            return operation(_SIGNS[type(node.op)], sides)
        if isinstance(node, ast.BoolOp):
            join = functools.partial(binary, _SIGNS[type(node.op)])
            return functools.reduce(join, map(self.read, node.values))
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            sides = [self.read(node.left), self.read(node.comparators[0])]
            return operation(_SIGNS.get(type(node.ops[0]), "in"), sides)
        if isinstance(node, ast.Call):
            return self._call(callee(node), node)
        kind = "a vector" if isinstance(node, ast.Slice) else type(node).__name__
        raise UntranslatableError(f"{kind} in an expression")

    def _call(self, name: str, call: ast.Call) -> Expr:
        first = getattr(call.args[0], "value", None) if call.args else None
        if _TYPE.fullmatch(name) and call.args:
            return self._number(name, call.args[0])
        if name in ("FloatImm", "IntImm"):
            return self._number(checked_type(first), call.args[1])
        if name == "max_value" and first == "uint64":
            return constant(2**64 - 1, "uint64")
        if name == "Cast":
            return cast(checked_type(first), self.read(call.args[1]))
        if name == "reinterpret":
            return make(name, checked_type(first), [self.read(call.args[1])])
        if name == "Let" and isinstance(table := call.keywords[0].value, ast.Dict):
            inner = self.inner()
            for key, value in zip(table.keys, table.values, strict=True):
                inner.names[dotted(key or value)] = self.read(value)
            return inner.read(call.args[0])
        if name in ("likely", "tvm_thread_invariant"):
            return self.read(call.args[0])
        if helper := self.helpers.get(name):
            return helper([self.argument(arg) for arg in call.args])
        name = _CALLS.get(name, name)
        if name not in (*OPERATIONS, "Div", "fma", "ceildiv"):
            raise UntranslatableError(dotted(call.func))
        return operation(name, [self.read(arg) for arg in call.args])

    def _number(self, dtype: str, node: ast.expr) -> Expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return constant(float(node.value), dtype)
        if (number := self.read(node)).op != "const":
            return cast(dtype, number)
        kind = float if "float" in dtype else bool if dtype == "bool" else int
        return constant(kind(number.value), dtype)


def checked_type(dtype: object) -> str:
    if not isinstance(dtype, str) or not _TYPE.fullmatch(dtype):
        raise UntranslatableError(f"the type {dtype}")
    return dtype


def cast(dtype: str, value: Expr) -> Expr:
    counts_loops = value.dtype == INDEX and not value.buffers
    if dtype == value.dtype or (counts_loops and dtype == "int32"):
        return value
    if dtype == "bool":
        return operation("!=", [value, ZERO])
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
    if "float" in dtype and op in ("Div", "//", "%"):
        return _float_division(op, first, last)
    if op in ("Div", "fmod") and _never_negative(first, last):
        return binary("//" if op == "Div" else "%", first, last)
    if op == "Div":  # it rounds towards zero
        return binary("//", binary("-", first, operation("fmod", args)), last)
    if op == "popcount":
        if not dtype.startswith("uint"):
            raise UntranslatableError("T.popcount of a signed integer")
        return make("cast", dtype, [make(op, "object", args)])
    if op not in OPERATIONS or OPERATIONS[op].count("{}") != len(args):
        raise UntranslatableError(f"the operation {op}")
    if op in _GIVE_BOOL:
        return make(op, "bool", args)
    return binary(op, first, last) if len(args) == 2 else make(op, dtype, args)


def _float_division(op: str, a: Expr, b: Expr) -> Expr:
    quotient = binary("/", a, b)
    floor = make("floor", quotient.dtype, [quotient])
    if op == "%":
        return binary("-", a, binary("*", floor, b))
    return floor if op == "//" else quotient


def _never_negative(*values: Expr) -> bool:
    return all(
        part.op in ("var", "+", "*", "//", "%")
        or (part.op == "const" and part.value >= 0)
        for part in parts_of(*values)
    )
