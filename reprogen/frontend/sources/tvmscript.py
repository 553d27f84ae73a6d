"""Executes a Python file, TVMScript or not, and collects the TVM objects that it defines."""

from __future__ import annotations
import __future__

import ast
import contextlib
import re
import sys
import tempfile
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ...engine.rules import speed_up_parsing
from ...kernel.text.syntax import dotted
from ...system.errors import ReprogenError, describe
from .dialect import modernise
from .objects import is_ir

MAX_DEPTH = 200
_RECORDED = ("MODEL_NAME", "RELAX_FUNC_NAME", "PRIM_FUNC_NAME", "WEIGHT", "INPUT_ARGS")
_MODULE = "_reprogen_input"
_TYPE_PARAMETERS = re.compile(r"^(\s*def \w+)\[([\w, ]+)\]\(", re.MULTILINE)


def load_python(
    text: str, label: str, path: Path | None, name: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The TVM objects by name, and what a script of TVM's own extractor says of its call.

    With `name`, that object alone, called if it is a function.
    """
    if (
        "Metadata omitted" in text
        and not re.search(r"^\s*metadata\s*=", text, re.MULTILINE)
        and "metadata[" in text
    ):
        raise ReprogenError(
            f'{label}: its constants were left out ("Metadata omitted"). Print the '
            "module again with mod.script(show_meta=True)."
        )
    # Python 3.12's ``def f[n](...)`` says the same as ``n = TypeVar("n")``.
    sizes = [
        size.strip()
        for match in _TYPE_PARAMETERS.finditer(text)
        for size in match[2].split(",")
    ]
    text = _TYPE_PARAMETERS.sub(r"\1(", text)
    printed = re.search(r"TypeVar|__future__|# from tvm", text)
    tree = _parse(text, label)
    if translated := modernise(tree, text):
        text = ast.unparse(ast.fix_missing_locations(tree)) + "\n"
        tree = ast.parse(text)
    found: dict[str, Any] = {}
    with _input_module(text, path) as module:
        scope, file = vars(module), str(module.__file__)
        scope.update({size: TypeVar(size) for size in sizes})
        # Python must not evaluate a printed signature: it mentions sizes not yet defined.
        lazy = __future__.annotations.compiler_flag
        flags = lazy if sizes or printed else 0
        try:
            for node in tree.body:
                defined = (
                    node.name
                    if isinstance(node, ast.FunctionDef | ast.ClassDef)
                    else ""
                )
                if is_ir(scope.get(defined)):  # keep both of two kernels with one name
                    found[f"{defined}#{node.lineno}"] = scope[defined]
                if printed and _is_plain_module(node):
                    scope[defined] = _parse_module(text, node, scope)
                else:
                    exec(
                        compile(ast.Module([node], []), file, "exec", flags, True),
                        scope,
                    )
            if name in scope and callable(scope[name]) and not is_ir(scope[name]):
                scope[name] = scope[name]()
        except (Exception, SystemExit) as error:
            raise ReprogenError(
                _explain(error, label, None if translated else file)
            ) from None
        found.update({key: value for key, value in scope.items() if is_ir(value)})
        if name is None:
            return found, {key: scope[key] for key in _RECORDED if key in scope}
        if name not in scope:
            choices = ", ".join(key for key in found if "#" not in key) or "none"
            raise ReprogenError(
                f"{label}: it defines no {name}. Its TVM objects are: {choices}."
            )
        return {name: scope[name]}, {}


def _is_plain_module(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ClassDef) or list(map(dotted, node.decorator_list)) != [
        "I.ir_module"
    ]:
        return False
    decorators = [
        d for member in node.body for d in getattr(member, "decorator_list", [])
    ]
    return not any("pyfunc" in ast.unparse(decorator) for decorator in decorators)


def _parse_module(text: str, node: ast.stmt, scope: dict[str, Any]) -> Any:
    """Quicker than running the class, for which TVM reads the file several times."""
    import tvm

    lines = text.split("\n")[node.lineno - 1 : node.end_lineno]
    return tvm.script.from_source(
        "#\n" * (node.lineno - 2) + "\n".join(["@I.ir_module", *lines]), dict(scope)
    )


def _parse(text: str, label: str) -> ast.Module:
    too_deep = ReprogenError(
        f"{label}: nested more than {MAX_DEPTH} levels deep. Split the expression up, or "
        "pass the module to the Python API."
    )
    try:
        tree = ast.parse(text)
    except RecursionError:
        raise too_deep from None
    except MemoryError:  # which is also how the parser's stack overflows
        raise ReprogenError(
            f"{label}: too large for the memory here, or nested too deeply. Move its "
            "data out of the text, or pass the module to the Python API."
        ) from None
    except SyntaxError as error:
        if "too many" in error.msg:
            raise too_deep from None
        raise ReprogenError(
            f"{label}: line {error.lineno}: {error.msg}. This is not TVMScript, or it was "
            "cut short: save it again with mod.script(show_meta=True)."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


@contextlib.contextmanager
def _input_module(text: str, path: Path | None) -> Iterator[types.ModuleType]:
    """A module with TVMScript's usual imports. TVM reads source through its file."""
    import tvm
    from tvm.script import ir, relax, tirx
    from tvm.tirx.layout import Axis

    speed_up_parsing()
    module = types.ModuleType(_MODULE)
    vars(module).update(tvm=tvm, I=ir, R=relax, T=tirx, Axis=Axis, TypeVar=TypeVar)
    search_path, limit = list(sys.path), sys.getrecursionlimit()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(sys.stderr),
    ):
        copy = Path(folder, "input.py")
        copy.write_text(re.sub(r"\A(.*\n)?(#.*)coding", r"\1\2", text), "utf-8")
        as_is = (
            path is not None and path.is_file() and path.read_bytes() == text.encode()
        )
        module.__file__ = str(path.resolve() if path and as_is else copy)
        sys.modules[_MODULE] = module
        sys.path.append(str(path.resolve().parent if path else Path.cwd()))
        sys.setrecursionlimit(max(limit, 20 * MAX_DEPTH))
        try:
            yield module
        finally:
            del sys.modules[_MODULE]
            sys.path[:] = search_path
            sys.setrecursionlimit(limit)


def _explain(error: BaseException, label: str, file: str | None) -> str:
    """Without `file`, the text was rewritten and its line numbers mean nothing."""
    lines = [
        frame.lineno
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == file
    ]
    pointed = re.search(r"--> .*:(\d+):\d+", str(error))
    line = pointed[1] if pointed else lines[-1] if lines else None
    where = f"{label}: line {line}" if line and file else label
    if type(error).__name__ == "DiagnosticError":
        cause = (
            describe(error).removeprefix("DiagnosticError: ").removeprefix("error: ")
        )
        return (
            f"{where}: TVM can't parse this: {cause.rstrip('.')}. If the text is whole and TVM "
            "printed it, save the module with tvm.ir.save_json(mod) instead."
        )
    return (
        f"{where}: running the file raised {describe(error)}. Fix that, or move what "
        'does not define the model under `if __name__ == "__main__":`.'
    )
