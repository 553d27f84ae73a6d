"""A kernel with one change at a random place. It knows nothing of the rounds of inputs."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable, Iterator

from reprogen.kernel.text.syntax import callee, dotted, elements, entry_of, expression

Change = Callable[[random.Random], None]

_OPERATORS: list[list[type]] = [
    [ast.Add, ast.Sub, ast.Mult, ast.Div],
    [ast.FloorDiv, ast.Mod, ast.Mult],
    [ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor],
    [ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq],
    [ast.And, ast.Or],
]
_FUNCTIONS = [
    ["min", "max"],
    ["exp", "exp2", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "erf", "sin", "cos"],
    ["floor", "ceil", "round", "trunc", "fabs"],
]
_TYPES = [
    ["float64", "float32", "float16", "bfloat16"],
    ["int64", "int32", "int16", "int8", "uint32", "uint8"],
]


def mutant(kernel: str, generator: random.Random) -> tuple[str, str] | None:
    """A kind of change and the changed text, if the kernel has a place for that kind."""
    tree = ast.parse(kernel)
    for node in ast.walk(tree):  # TVM infers these, and stale ones would mislead it
        if isinstance(node, ast.With):
            node.body = [each for each in node.body if not _declares_regions(each)]
    kind = generator.choice(sorted(_KINDS))
    if not (changes := list(_KINDS[kind](entry_of(tree)))):
        return None
    generator.choice(changes)(generator)
    return kind, ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def _declares_regions(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and callee(statement.value) in (
        "reads",
        "writes",
    )


def _computed(function: ast.FunctionDef) -> Iterator[ast.AST]:
    """The nodes of all that it stores, names or tests."""
    for node in ast.walk(function):
        is_store = isinstance(node, ast.Assign) and isinstance(
            node.targets[0], ast.Subscript
        )
        if is_store:
            yield from ast.walk(node)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield from ast.walk(node.value)
        elif isinstance(node, ast.If):
            yield from ast.walk(node.test)


def _setter(place: object, key: str | int, choices: list[object]) -> Change:
    def change(generator: random.Random) -> None:
        if isinstance(place, list) and isinstance(key, int):
            place[key] = generator.choice(choices)
        else:
            setattr(place, str(key), generator.choice(choices))

    return change


def _kin(item: object, families: list[list[str]] | list[list[type]]) -> list[object]:
    family: list[object] = next((list(each) for each in families if item in each), [])
    return [each for each in family if each != item]


def _operators(function: ast.FunctionDef) -> Iterator[Change]:
    for node in _computed(function):
        if isinstance(node, ast.BinOp | ast.BoolOp):
            yield _setter(node, "op", _instances(_kin(type(node.op), _OPERATORS)))
        elif isinstance(node, ast.Compare):
            yield _setter(node.ops, 0, _instances(_kin(type(node.ops[0]), _OPERATORS)))
        elif isinstance(node, ast.Call) and (others := _kin(callee(node), _FUNCTIONS)):
            yield _setter(node.func, "attr", others)


def _instances(classes: list[object]) -> list[object]:
    return [each() for each in classes if callable(each)]


def _constants(function: ast.FunctionDef) -> Iterator[Change]:
    for node in _computed(function):
        if isinstance(node, ast.Constant) and isinstance(x := node.value, float):
            others = {x * 2, x / 2, -x, x + 1, x * 1.1, 0.0} - {x}
            yield _setter(node, "value", [*sorted(others)])
        elif isinstance(node, ast.Constant) and type(x := node.value) is int:
            yield _setter(node, "value", [*sorted({x + 1, x - 1, x * 2, x // 2} - {x})])


def _indices(function: ast.FunctionDef) -> Iterator[Change]:
    for node in (
        each for each in _computed(function) if isinstance(each, ast.Subscript)
    ):
        indices = [ast.unparse(each) for each in elements(node.slice)]
        for axis, index in enumerate(indices):
            texts = {
                f"{index} + 1",
                f"T.max({index} - 1, 0)",
                f"({index}) // 2",
                "0",
                *indices,
            }
            others: list[object] = [
                expression(each) for each in sorted(texts - {index})
            ]
            if isinstance(node.slice, ast.Tuple):
                yield _setter(node.slice.elts, axis, others)
            else:
                yield _setter(node, "slice", others)


def _bounds(function: ast.FunctionDef) -> Iterator[Change]:
    for node in ast.walk(function):
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):
            for number, bound in enumerate(map(ast.unparse, node.iter.args)):
                texts = (
                    f"{bound} - 1",
                    f"{bound} + 1",
                    f"({bound}) // 2",
                    f"({bound}) // 4 * 4",
                )
                yield _setter(
                    node.iter.args, number, [expression(each) for each in texts]
                )


def _types(function: ast.FunctionDef) -> Iterator[Change]:
    """A value takes a detour through another type, or a buffer gets another."""
    for node in _computed(function):
        if isinstance(node, ast.Call) and callee(node) == "Cast":
            dtype, value = ast.literal_eval(node.args[0]), ast.unparse(node.args[1])
            detours = [f"T.Cast({other!r}, {value})" for other in _kin(dtype, _TYPES)]
            if detours:
                yield _setter(node.args, 1, [expression(each) for each in detours])
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and dotted(node.func).endswith("alloc_buffer"):
            node.args += [ast.Constant("float32")] * (len(node.args) == 1)
            if others := _kin(ast.literal_eval(node.args[1]), _TYPES):
                yield _setter(node.args[1], "value", others)


_KINDS = {
    "operator": _operators,
    "constant": _constants,
    "index": _indices,
    "bound": _bounds,
    "type": _types,
}
