"""One spelling of a printed kernel that TVM 0.25, 0.26 and 0.27 all parse.

The versions differ in how a signature declares dynamic sizes. The signature is
rewritten, to ``T.handle`` and ``T.match_buffer``; the body keeps the printer's lines.
"""

from __future__ import annotations

import ast
import functools
import re

from .syntax import (
    Function,
    Param,
    as_printed,
    callee,
    dotted,
    functions_in,
    names_in,
    read_function,
)


@functools.lru_cache(maxsize=256)  # a watched build prints each kernel twice
def portable(printed: str, entry: str) -> str:
    """`printed` is a PrimFunc, or a module of PrimFuncs. `entry` names the kernel."""
    printed = re.sub(r"\bT\.float64\((-?\d{39,}\.\d*)\)", _large_float, printed)
    printed = re.sub(r"\bT\.uint64\((\d{19,})\)", _large_integer, printed)
    printed = re.sub(r"\\\\|(?:\\x[89A-Fa-f]\w)+", _characters, printed)
    tree, lines = ast.parse(printed), printed.split("\n")
    kept = [
        "\n".join(lines[node.lineno - 1 : node.end_lineno])
        for node in tree.body
        if isinstance(node, ast.Assign) and callee(node.value) != "TypeVar"  # metadata
    ]
    nodes = functions_in(tree)
    if not any(isinstance(node, ast.ClassDef) for node in tree.body):
        return "\n".join([*kept, _function(read_function(nodes[0]), entry, lines), ""])
    nodes.sort(key=lambda node: node.name == entry)
    members = [_function(read_function(node), node.name, lines) for node in nodes]
    return "\n".join([*kept, "@I.ir_module", "class Module:", "\n\n".join(members), ""])


def _characters(match: re.Match[str]) -> str:
    """The printer escapes each byte of UTF-8, and the parser takes each for a character."""
    if "x" not in match[0]:  # an escaped backslash
        return match[0]
    try:
        text = bytes.fromhex(match[0].replace("\\x", "")).decode()
    except ValueError:
        return match[0]
    return ascii(text)[1:-1]


def _large_float(match: re.Match[str]) -> str:
    """The parser takes the number in ``T.float64(...)`` for a float32 first."""
    return f'T.FloatImm("float64", {float(match[1])!r})'


def _large_integer(match: re.Match[str]) -> str:
    """The parser takes the number in ``T.uint64(...)`` for an int64 first."""
    if int(match[1]) == 2**64 - 1:
        return 'T.max_value("uint64")'
    return match[0] if int(match[1]) < 2**63 else f'T.IntImm("uint64", {match[1]})'


def _function(function: Function, name: str, lines: list[str]) -> str:
    node = function.node
    outer, inner = " " * node.col_offset, " " * node.body[0].col_offset
    taken = set(names_in(node)) if function.sizes else set()
    taken -= {arg.arg for arg in node.args.args} - {p.name for p in function.params}
    signature, bindings = [], []
    for param in function.params:
        if param.shape is None:
            signature.append(f"{param.name}: {as_printed(param.rest[0])}")
        elif not set(names_in(*param.shape, *param.rest)) - {"T", "Axis"}:
            signature.append(f"{param.name}: T.Buffer({_buffer_arguments(param)})")
        else:
            handle = f"var_{param.name}"
            while handle in taken:
                handle += "_"
            taken.add(handle)
            signature.append(f"{handle}: T.handle")
            bindings.append(
                f"{param.name} = T.match_buffer({handle}, {_buffer_arguments(param)})"
            )
    returns = f" -> {as_printed(node.returns)}" if node.returns else ""
    head = lines[node.decorator_list[0].lineno - 1 : node.lineno - 1]
    head.append(f"{outer}def {name}({', '.join(signature)}){returns}:")
    if function.attrs:
        head += lines[function.attrs.lineno - 1 : function.attrs.end_lineno]
    head += [f"{inner}{size} = T.{dtype}()" for size, dtype in function.sizes.items()]
    head += [inner + binding for binding in bindings]
    dropped = {
        number
        for statement in node.body
        if statement not in function.body
        for number in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }
    moved = _early_allocations(node)
    dropped.update(moved.values())
    body = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
    return "\n".join(
        head + [lines[moved.get(n, n) - 1] for n in body if n not in dropped]
    )


def _early_allocations(function: ast.FunctionDef) -> dict[int, int]:
    """For the line that declares a buffer ahead of its allocation: that allocation's.

    The printer does that if a block's T.reads names the buffer. The parser refuses it.
    """
    moved = {}
    for block in (node for node in ast.walk(function) if isinstance(node, ast.With)):
        declared: dict[str, int] = {}
        for each in (node for node in block.body if isinstance(node, ast.Assign)):
            name, kind = dotted(each.targets[0]), callee(each.value)
            if kind == "Buffer":
                declared[name] = each.lineno
            elif kind == "sblock_alloc_buffer" and name in declared:
                moved[declared.pop(name)] = each.lineno
    return moved


def _buffer_arguments(param: Param) -> str:
    shape = ast.Tuple(param.shape or [], ast.Load())
    return ", ".join(
        [as_printed(shape), f'"{param.dtype}"', *map(as_printed, param.rest)]
    )
