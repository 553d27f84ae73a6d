"""Cheap sizes that take the same path through a kernel as those that cost too much.

It reads TVM's own print, since it is asked about scheduled kernels too.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from ...model.formulas import Sizes
from .syntax import functions_in

Record = dict[str, Any]
Passed = list[Any]
"""For each argument a tensor's shape, as a list, or a scalar's value."""
LARGEST_SUBSTITUTE = 1025  # of one variable: a search beyond that would itself be slow


class IndexArithmetic:
    """It stands for T when an expression of sizes and indices is worked out."""

    int32 = int64 = int
    float16 = float32 = float64 = float
    min, max, shift_left, shift_right = min, max, operator.lshift, operator.rshift
    bitwise_and, truncdiv, truncmod = operator.and_, operator.floordiv, operator.mod
    Cast = staticmethod(lambda dtype, value: value)
    Select = if_then_else = staticmethod(lambda test, yes, no: yes if test else no)


_ARITHMETIC = {name for name in vars(IndexArithmetic) if not name.startswith("_")}


class Paths:
    """Of one case. `passed_at` gives None for sizes outside the kernel's limits."""

    def __init__(
        self, tvmscript: str, entry: str, passed_at: Callable[[Sizes], Passed | None]
    ) -> None:
        named = (f for f in functions_in(ast.parse(tvmscript)) if f.name == entry)
        self.function, self.passed_at = next(named, None), passed_at
        self.known: dict[str, list[Any] | None] = {}

    def at(self, sizes: Sizes) -> list[Any] | None:
        if str(sizes) not in self.known:
            passed, path = self.passed_at(sizes), None
            if self.function and passed is not None:
                path = path_through(self.function, passed)
            self.known[str(sizes)] = path
        return self.known[str(sizes)]

    def first_alike(self, sizes: Sizes, others: Iterable[Sizes]) -> Sizes | None:
        if self.at(sizes) is None:
            return None
        return next((each for each in others if self.at(each) == self.at(sizes)), None)

    def least_alike(self, sizes: Sizes) -> Sizes:
        best = sizes
        for name, size in sizes.items():
            smaller = range(1, min(size, LARGEST_SUBSTITUTE))
            best = self.first_alike(sizes, [best | {name: n} for n in smaller]) or best
        return best


def path_through(main: ast.FunctionDef, passed: Passed) -> list[Any]:
    """Which loops repeat, which indices wrap, and how each test of a size or an index comes out.

    It follows the last iteration of every loop: there a tile is whole or has a remainder.
    """
    known: Record = {}
    for param, given in zip(main.args.args, passed, strict=False):
        if not isinstance(given, list):
            known[param.arg] = given
            continue
        for dim, size in zip(shape_of(param, main), given, strict=False):
            known[ast.unparse(dim).strip("'")] = size  # TVM 0.26 prints "n" for n
    return [step for statement in main.body for step in follow(statement, known)]


def shape_of(param: Any, main: Any) -> list[ast.expr]:
    """From T.match_buffer(NAME, SHAPE), or else from NAME: T.Buffer(SHAPE)."""
    for call in (getattr(statement, "value", None) for statement in main.body):
        if (
            call
            and called(call) == "match_buffer"
            and ast.unparse(call.args[0]) == param.arg
        ):
            return list(getattr(call.args[1], "elts", []))
    shapes = getattr(param.annotation, "args", [])[:1]
    return [dim for shape in shapes for dim in getattr(shape, "elts", [])]


def called(node: Any) -> str:
    """The last part of the function's name, if it is a call."""
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def follow(node: Any, known: Record) -> Any:
    """Yields the steps of the path, and notes in `known` what each name holds."""
    if isinstance(node, ast.For):
        yield from follow_loop(node.target, node.iter, known)
    elif isinstance(node, ast.Assign) and called(node.value) == "launch_thread":
        yield from follow_loop(node.targets[0], node.value, known)
    elif isinstance(node, ast.Assign):
        note(node.targets[0], values_given_by(node.value, known), known)
    elif isinstance(node, ast.AnnAssign) and node.value:
        note(node.target, [value_of(node.value, known)], known)
    elif isinstance(node, ast.Compare):
        yield outcome_of(node, known)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
        number, divisor = value_of(node.left, known), value_of(node.right, known)
        yield None not in (number, divisor) and number >= divisor  # it has wrapped
    elif called(node) in ("min", "max"):
        yield value_of(node, known) == value_of(node.args[0], known)
    for child in ast.iter_child_nodes(node):
        yield from follow(child, known)


def outcome_of(test: ast.Compare, known: Record) -> Any:
    """If a test of sizes can't be worked out, only the same sizes surely pass it alike."""
    if (outcome := value_of(test, known)) is not None:
        return outcome
    if any(isinstance(part, ast.Subscript) for part in ast.walk(test)):
        return None
    names = (part.id for part in ast.walk(test) if isinstance(part, ast.Name))
    values = [known.get(name) for name in names if name != "T"]
    return None if None in values else values


def follow_loop(target: Any, call: Any, known: Record) -> Any:
    ends = [a for a in call.args if not isinstance(getattr(a, "value", 0), str)]
    stops = ends if called(call) == "grid" else ends[:2][-1:]  # (start,) stop(, step)
    lasts = [None if (n := value_of(stop, known)) is None else n - 1 for stop in stops]
    note(target, lasts, known)
    yield from (bool(last) for last in lasts)


def values_given_by(source: Any, known: Record) -> list[Any]:
    if called(source) == "remap":
        return [value_of(each, known) for each in source.args[1].elts]
    if called(source) in ("spatial", "reduce", "opaque", "scan"):
        return [value_of(source.args[1], known)]
    is_declaration = called(source) and not source.args  # as n = T.int64()
    return [] if is_declaration else [value_of(source, known)]


def note(target: Any, values: list[Any], known: Record) -> None:
    for name, value in zip(getattr(target, "elts", [target]), values, strict=False):
        if isinstance(name, ast.Name):
            known[name.id] = value


def value_of(node: ast.expr, known: Record) -> Any:
    """None if it depends on a tensor's values, or on more than index arithmetic."""
    try:
        return eval(compiled(node), {"T": IndexArithmetic, "__builtins__": {}}, known)
    except (ArithmeticError, AttributeError, NameError, TypeError, ValueError):
        return None


@functools.lru_cache(maxsize=8192)
def compiled(node: ast.expr) -> Any:
    """A stranger's script may hold it. It can reach IndexArithmetic, and nothing else."""
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr not in _ARITHMETIC:
            raise ValueError(f"{part.attr} is no index arithmetic")
    return compile(ast.Expression(node), "<scheduled kernel>", "eval")
