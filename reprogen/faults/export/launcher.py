"""TVM's lowered host function as the body of a C++ function."""

from __future__ import annotations

import ast
import re

from ...engine.launches import DYNAMIC_SHARED, BuildLog
from ...kernel.text.syntax import Function, buffer_param, callee, dotted

_OPERATORS: dict[type, str] = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.Div: "({} / {})",
    ast.FloorDiv: "floor_div({}, {})",
    ast.Mod: "floor_mod({}, {})",
    ast.RShift: "({} >> {})",
    ast.LShift: "({} << {})",
    ast.BitAnd: "({} & {})",
    ast.Lt: "({} < {})",
    ast.LtE: "({} <= {})",
    ast.Gt: "({} > {})",
    ast.GtE: "({} >= {})",
    ast.Eq: "({} == {})",
    ast.NotEq: "({} != {})",
}
_CALLS = {
    "min": "least({}, {})",
    "max": "most({}, {})",
    "Div": "({} / {})",
    "truncmod": "({} % {})",
    "Select": "({} ? {} : {})",
    "if_then_else": "({} ? {} : {})",
    "shift_right": "({} >> {})",
    "bitwise_and": "({} & {})",
}


class UnsupportedError(Exception):
    """The host code does something besides computing sizes, allocating and launching."""


def c_type(dtype: str) -> str:
    names = {
        "float16": "half",
        "bfloat16": "nv_bfloat16",
        "float32": "float",
        "float64": "double",
        "bool": "bool",
    }
    if dtype not in names and not re.fullmatch(r"u?int(8|16|32|64)", dtype):
        raise UnsupportedError(f"the type {dtype}")
    return names.get(dtype, f"{dtype}_t")


def c_expression(node: ast.expr) -> str:
    """Variables get the prefix v_, so that none is a C++ keyword."""
    name = callee(node)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return (
            repr(node.value)
            if isinstance(node.value, float)
            else f"{int(node.value)}LL"
        )
    if isinstance(node, ast.Name):
        return f"v_{node.id}"
    if isinstance(node, ast.Attribute) and node.attr == "data":
        return c_expression(node.value)
    if isinstance(node, ast.Attribute) and node.attr == "elem_offset":
        return "0LL"  # each tensor has an allocation of its own
    if isinstance(node, ast.UnaryOp):
        return f"({'!' if isinstance(node.op, ast.Not) else '-'}{c_expression(node.operand)})"
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)].format(
            c_expression(node.left), c_expression(node.right)
        )
    if isinstance(node, ast.Compare):
        return _OPERATORS[type(node.ops[0])].format(
            c_expression(node.left), c_expression(node.comparators[0])
        )
    if isinstance(node, ast.BoolOp):
        operator = " && " if isinstance(node.op, ast.And) else " || "
        return f"({operator.join(map(c_expression, node.values))})"
    if isinstance(node, ast.Call) and name in _CALLS:
        return _CALLS[name].format(*map(c_expression, node.args))
    if isinstance(node, ast.Call) and name == "Cast":
        return f"({c_type(ast.literal_eval(node.args[0]))}){c_expression(node.args[1])}"
    if isinstance(node, ast.Call) and re.fullmatch(r"(u?int|float)\d+|bool", name):
        return c_expression(node.args[0])
    raise UnsupportedError(ast.unparse(node))


def launcher_body(function: Function, log: BuildLog) -> list[str]:
    return _block(function.body, log, [])


def _block(
    statements: list[ast.stmt], log: BuildLog, workspaces: list[str]
) -> list[str]:
    lines = []
    for statement in statements:
        value = getattr(statement, "value", None)
        if isinstance(statement, ast.Expr) and (launch := log.launch(statement.value)):
            sizes = {tag: c_expression(dim) for tag, dim in launch.dims.items()}
            grid, block = (
                ", ".join(sizes.get(f"{kind}Idx.{axis}", "1") for axis in "xyz")
                for kind in ("block", "thread")
            )
            rest = ", ".join(
                [sizes.get(DYNAMIC_SHARED, "0"), *map(c_expression, launch.args)]
            )
            lines.append(
                f"launch({launch.kernel}, dim3({grid}), dim3({block}), {rest});"
            )
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            lines.append(
                f"auto v_{dotted(statement.target)} = {c_expression(statement.value)};"
            )
        elif (
            isinstance(statement, ast.Assign)
            and isinstance(value, ast.Call)
            and isinstance(statement.targets[0], ast.Name)
        ):
            lines.append(_buffer(statement.targets[0].id, value, workspaces))
        elif isinstance(statement, ast.Assign) and (whole := _viewed(statement.value)):
            lines.append(f"void* v_{dotted(statement.targets[0])} = v_{whole};")
        elif isinstance(statement, ast.If):
            inner = [
                [f"  {line}" for line in _block(body, log, workspaces)]
                for body in (statement.body, statement.orelse)
            ]
            lines += [
                f"if ({c_expression(statement.test)}) {{",
                *inner[0],
                "} else {",
                *inner[1],
                "}",
            ]
        elif (
            isinstance(statement, ast.For)
            and isinstance(loop := statement.iter, ast.Call)
            and callee(loop) in ("range", "serial")
        ):
            start, stop = ["0", *map(c_expression, loop.args)][-2:]
            index = c_expression(statement.target)
            lines += [
                f"for (long long {index} = {start}; {index} < {stop}; {index}++) {{",
                *(f"  {line}" for line in _block(statement.body, log, workspaces)),
                "}",
            ]
        elif isinstance(statement, ast.With):
            lines += _block(statement.body, log, workspaces)
        elif not isinstance(statement, ast.Assert) and callee(
            value or statement
        ) not in ("attr", "evaluate"):
            raise UnsupportedError(ast.unparse(statement).partition("\n")[0])
    return lines


def _viewed(node: ast.expr) -> str | None:
    """The buffer of `x[0:8]`, as TVM 0.25 prints a view that starts where `x` does."""
    if not isinstance(node, ast.Subscript):
        return None
    axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    for axis in axes:
        if not isinstance(axis, ast.Slice):
            return None
        if axis.lower and c_expression(axis.lower) != "0LL":
            return None
    return dotted(node.value)


def _buffer(name: str, call: ast.Call, workspaces: list[str]) -> str:
    kind = callee(call)
    data = [keyword.value for keyword in call.keywords if keyword.arg == "data"]
    if data or kind.endswith(".view"):
        return f"void* v_{name} = {c_expression(data[0]) if data else 'v_' + kind.partition('.')[0]};"
    if kind not in ("alloc_buffer", "decl_buffer"):
        return f"auto v_{name} = {c_expression(call)};"
    buffer = buffer_param(name, call.args, call.keywords)
    workspaces.append(name)
    size = " * ".join(
        [f"sizeof({c_type(buffer.dtype)})", *map(c_expression, buffer.shape or [])]
    )
    return f"void* v_{name} = workspace({len(workspaces) - 1}, {size});"
