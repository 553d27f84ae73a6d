"""Somebody's own code as one function of a script, and back.

Such code is the source of a small module that defines an *entry*, such as `schedule`. A
lone function is only renamed. More than that goes inside a function, so that its names
stay its own and its imports wait for the child process.
"""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Callable

from .supplied import global_names_in

_INDENT = "    "
# What a schedule may use without importing it. A trace does.
_IMPORTS = {"s_tir": "from tvm import s_tir", "T": "from tvm.script import tirx as T"}
_INTRINSICS = "from tvm.s_tir import tensor_intrin  # noqa: F401"


def imports_for(source: str) -> list[str]:
    used = global_names_in(source, without_its_own=True)
    lines = [line for name, line in _IMPORTS.items() if name in used]
    return [*lines, _INTRINSICS] if "tensorize(" in source else lines


def as_function(source: str, entry: str, name: str, is_called: bool = True) -> str:
    """It calls the entry with its arguments. If not `is_called`, it returns the entry."""
    source = _without_added(source, ast.parse(source).body).lstrip("\n")
    tree, needed = ast.parse(source), imports_for(source)
    if is_called and (function := _lone_function(tree, entry, source)):
        lines = source.replace(f"def {entry}(", f"def {name}(", 1).split("\n")
        first = function.body[0]
        margin = lines[first.lineno - 1][: first.col_offset]
        if not needed or margin.isspace():
            lines[first.lineno - 1 : first.lineno - 1] = [margin + s for s in needed]
            return "\n".join(lines)
    imports = [f"{_INDENT}{line}\n" for line in needed]
    shared = [
        n for each in ast.walk(tree) if isinstance(each, ast.Global) for n in each.names
    ]
    if shared:  # its functions look for these at the top of the file
        imports.insert(0, f"{_INDENT}global {', '.join(dict.fromkeys(shared))}\n")
    inner = _shifted(source.rstrip("\n"), lambda line: _INDENT + line if line else "")
    parameters, call = ("*passed", "(*passed)") if is_called else ("", "")
    text = f"def {name}({parameters}):\n{''.join(imports)}{inner}\n\n    return {entry}{call}\n"
    compile(text, name, "exec")  # `import *` is refused only here
    return text


def source_of(function: str, entry: str) -> str:
    """What `as_function` was given, as black has laid it out."""
    [node] = ast.parse(function).body
    assert isinstance(node, ast.FunctionDef)
    text = _without_added(function, node.body)
    if ast.unparse(node.body[-1]) not in (
        f"return {entry}",
        f"return {entry}(*passed)",
    ):
        return text.replace(f"def {node.name}(", f"def {entry}(", 1)
    margin = " " * node.body[0].col_offset
    dedented = _shifted(text, lambda line: line.removeprefix(margin))
    return "\n".join(dedented.strip().split("\n")[1:-1]).strip("\n") + "\n"


def meaning_of(source: str | None) -> str:
    """The same for two that differ in layout and comments, or by a trip through a script."""
    try:
        tree = ast.parse(source or "")
    except SyntaxError:
        return source or ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = [each for each in node.body if not _is_added(each)]
            if docstring := ast.get_docstring(node):  # which black indents anew
                node.body[0] = ast.Expr(ast.Constant(" ".join(docstring.split())))
    return ast.unparse(tree)


def _without_added(source: str, body: list[ast.stmt]) -> str:
    """Without those of these statements that `as_function` writes where they are needed."""
    lines = source.split("\n")
    for statement in reversed([each for each in body if _is_added(each)]):
        end = statement.end_lineno or statement.lineno
        is_before_a_gap = lines[end : end + 1] == [""] and end + 1 < len(lines)
        del lines[statement.lineno - 1 : end + is_before_a_gap]
    return "\n".join(lines)


def _is_added(statement: ast.stmt) -> bool:
    ours = [*_IMPORTS.values(), _INTRINSICS.partition("  #")[0]]
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or ast.unparse(statement) in ours
    return isinstance(statement, ast.Global)


def _lone_function(tree: ast.Module, entry: str, source: str) -> ast.FunctionDef | None:
    """None if any of it would be worked out before NumPy and TVM are imported."""
    match tree.body:
        case [ast.FunctionDef(name, arguments, _, []) as function] if name == entry:
            has_defaults = arguments.defaults or any(arguments.kw_defaults)
            needs_a_module = any(
                isinstance(each, ast.Global) or getattr(each, "id", "") == entry
                for each in ast.walk(function)
            )
            if source.startswith(f"def {entry}(") and not (
                has_defaults or needs_a_module
            ):
                return function
    return None


def _shifted(source: str, change: Callable[[str], str]) -> str:
    """With each line changed, but for those that go on a string."""
    inside: set[int] = set()
    opened: list[int] = []  # from Python 3.12 on, an f-string is several tokens
    for token in tokenize.generate_tokens(io.StringIO(source + "\n").readline):
        kind = tokenize.tok_name[token.type]
        if kind in ("STRING", "FSTRING_START"):
            opened.append(token.start[0])
        if kind in ("STRING", "FSTRING_END"):
            inside.update(range(opened.pop() + 1, token.end[0] + 1))
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(
        line if number in inside else change(line) for number, line in lines
    )
