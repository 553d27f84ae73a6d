"""Which other values a kernel's sizes and integer scalars may take."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...model.analysis import Round
from ...model.formulas import Sizes, evaluate
from ...model.reproducer import Case
from ..analysis.bounds import found_outside, proved_inside
from ..analysis.flattening import flatten
from ..analysis.flow import Flow, loads_in
from ..text.syntax import Function, callee, names_in
from .fills import Fills, unproved_inputs

_MOST_MODES = 8


def is_valid_at(flow: Flow, fills: Fills, case: Case, sizes: Sizes) -> bool:
    """Whether no tensor or launch is empty, no divisor is 0 and no index is outside."""
    try:
        if any(evaluate(dim, sizes) < 1 for a in case.args for dim in a.shape or ()):
            return False
        run = fills.run(flow, sizes)
    except ZeroDivisionError:
        return False
    extents = [loop.extent for loop in flow.ranges.values()]
    for effect in flow.effects:
        for node in ast.walk(effect.value):
            if isinstance(node, ast.BinOp) and isinstance(
                node.op, ast.Div | ast.FloorDiv | ast.Mod
            ):
                if (divisor := run.value(node.right)).is_constant and not divisor.low:
                    return False
    if flow.opaque or any(run.value(extent).high < 1 for extent in extents):
        return False
    doubtful = {
        tuple(map(ast.dump, (access.index, access.extent, *access.guards))): access
        for access in flow.accesses
        if not proved_inside(run, access)
    }
    plain = [each for each in doubtful.values() if not any(loads_in(each.index))]
    return not unproved_inputs(flow, fills, [sizes], run) and not any(
        found_outside(run, access) for access in plain
    )


def flag_rounds(
    function: Function, case: Case, fills: Fills, samples: Sequence[Sizes], like: Round
) -> Iterator[Round]:
    """A round with each constant, for each scalar that is only compared with constants."""
    for index, param in enumerate(function.params):
        if param.shape is None:
            values = _flag_values(function, param.name, param.dtype)
            for value in sorted(values - {case.args[index].value}):
                args = list(case.args)
                args[index] = replace(args[index], value=value)
                other = replace(case, args=tuple(args))
                flow = flatten(function, other)
                if all(is_valid_at(flow, fills, other, sizes) for sizes in samples[:2]):
                    yield Round(f"{param.name}={value}", like.rtol, {param.name: value})


def _flag_values(function: Function, name: str, dtype: str) -> set[int]:
    if dtype == "bool":
        return {0, 1}
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    uses = sum(isinstance(node, ast.Name) and node.id == name for node in nodes)
    in_shape = any(name in names_in(*each.shape or []) for each in function.params)
    if "int" not in dtype or in_shape:
        return set()
    constants = []
    for node in nodes:
        if isinstance(node, ast.Compare):
            sides = [ast.unparse(side) for side in (node.left, *node.comparators)]
            numbers = [re.fullmatch(r"(?:T\.\w+\()?(-?\d+)\)?", s) for s in sides]
            constants += [int(each[1]) for each in numbers if each and name in sides]
        elif isinstance(node, ast.Call) and callee(node) == "Cast":
            constants += [0] if ast.unparse(node) == f"T.Cast('bool', {name})" else []
    return {0, 1, *constants[:_MOST_MODES]} if 0 < len(constants) == uses else set()
