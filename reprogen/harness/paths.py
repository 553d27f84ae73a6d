"""Cheap sizes that take the same path through the kernel as those that cost too much"""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
from typing import Any

from .trial import BEFORE_JOB, Record, Sample, Trial, UsageError, plan_samples

LARGEST_SUBSTITUTE = 1025  # of one variable: a search beyond that would itself be slow


class IndexArithmetic:
    """It stands for T when an expression of sizes and indices is worked out."""

    int32 = int64 = int
    float16 = float32 = float64 = float
    min, max, shift_left, shift_right = min, max, operator.lshift, operator.rshift
    bitwise_and, truncdiv, truncmod = operator.and_, operator.floordiv, operator.mod
    Cast = staticmethod(lambda dtype, value: value)
    Select = if_then_else = staticmethod(lambda test, yes, no: yes if test else no)


def substitute_for(trial: Trial, costly: Sample, cheap: list[Sample]) -> Sample:
    """One of `cheap` that takes its path, else a new one that is as small as can be."""
    functions = (
        n
        for n in ast.walk(ast.parse(trial.scheduled))
        if isinstance(n, ast.FunctionDef)
    )
    if not (main := next((each for each in functions if each.name == "main"), None)):
        return costly
    path = path_through(main, costly)
    for sample in cheap:
        if sample.case == costly.case and path_through(main, sample) == path:
            return sample
    best = costly
    for name, size in costly.sizes.items():
        for smaller in range(1, min(size, LARGEST_SUBSTITUTE)):
            other = sample_at(trial, costly.case, best.sizes | {name: smaller})
            if other and path_through(main, other) == path:
                best = other
                break
    return best


def sample_at(trial: Trial, case: int, sizes: dict[str, int]) -> Sample | None:
    with contextlib.suppress(UsageError):  # these sizes are outside the kernel's limits

        for sample in plan_samples(trial.script, {n: [v] for n, v in sizes.items()}):
            if sample.case == case:
                sample.timed = False
                return sample
    return None


def path_through(main: ast.FunctionDef, sample: Sample) -> list[Any]:
    """Which loops repeat, which indices wrap, and how each test of a size or an index comes out.

    It follows the last iteration of every loop: there a tile is whole or has a remainder.
    """
    known: Record = {}
    for param, arg in zip(main.args.args, sample.args, strict=True):
        if arg.shape is None:
            known[param.arg] = arg.value
        for dim, size in zip(shape_of(param, main), arg.shape or (), strict=False):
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


@functools.cache
def compiled(node: ast.expr) -> Any:
    return compile(ast.Expression(node), "<scheduled kernel>", "eval")


def use_substitutes(trial: Trial) -> None:
    trial.hooks["substitute"] = substitute_for


BEFORE_JOB.update(DYM_VAR_DICT=use_substitutes)
