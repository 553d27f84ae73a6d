"""A user's own input values and functions, in the form that a script carries."""

from __future__ import annotations

import ast
import base64
import builtins
import hashlib
import inspect
import io
import re
import symtable
import textwrap
import types
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..model.reproducer import StoredInputs
from ..system.errors import ReprogenError, describe
from ..system.files import read_text, require_file
from ..system.writing import PRIVATE_SUFFIX

# Bytes. In base64, that is about as many lines as the rest of a script has.
EMBED_LIMIT = 64 << 10
_PRIVATE_MARK = b"Private values, stored by reprogen"


def load_arrays(path: Path) -> dict[str, Any]:
    require_file(path, 4 << 30)
    try:
        if isinstance(loaded := np.load(path, allow_pickle=False), np.ndarray):
            return {"arr_0": loaded}  # from numpy.save
        with loaded as archive:
            return dict(archive)
    except Exception as error:
        raise ReprogenError(
            f"{path}: not an .npz archive of arrays ({describe(error)}). Write one with "
            "numpy.savez(FILE, NAME=array), named as the inputs or outputs."
        ) from None


def is_numpys(dtype: Any) -> bool:
    """An .npy file can't name the others, such as bfloat16."""
    return bool(dtype.type.__module__ == "numpy" and dtype.kind != "V")


def pack_arrays(
    arrays: Mapping[str, Any], script_name: str, is_private: bool = False
) -> tuple[StoredInputs, dict[str, bytes]]:
    """The INPUTS constant, and the file beside the script for large or private values."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = _PRIVATE_MARK if is_private else b""
        for name in sorted(arrays):
            entry = zipfile.ZipInfo(f"{name}.npy")  # dated 1980, unlike numpy.savez's
            entry.create_system = 3
            with archive.open(entry, "w", force_zip64=True) as member:
                array = np.asarray(arrays[name], order="C")
                if not is_numpys(array.dtype):
                    array = array.view(f"u{array.itemsize}")
                np.save(member, array)
    data, stem = stream.getvalue(), script_name.removesuffix(".py")
    if is_private:
        return StoredInputs(file=stem + PRIVATE_SUFFIX), {stem + PRIVATE_SUFFIX: data}
    if len(data) <= EMBED_LIMIT:
        lines = textwrap.wrap(base64.b64encode(data).decode(), 76)
        return StoredInputs(npz=tuple(lines)), {}
    file = f"{stem}.inputs.npz"
    stored = StoredInputs(file=file, sha256=hashlib.sha256(data).hexdigest())
    return stored, {file: data}


def is_packed_by_us(private: Path) -> bool:
    """Its script has no digest of it, so the archive bears a mark."""
    if not zipfile.is_zipfile(private):
        return False
    with zipfile.ZipFile(private) as archive:
        return archive.comment == _PRIVATE_MARK


def supplied_arrays(inputs: StoredInputs, script: Path) -> dict[str, Any]:
    """By argument. One of a type that NumPy lacks comes as unsigned integers."""
    try:
        embedded = io.BytesIO(base64.b64decode("".join(inputs.npz or ())))
        source = script.with_name(inputs.file) if inputs.file else embedded
        with np.load(source) as archive:
            return dict(archive)
    except (EOFError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise ReprogenError(
            f"{script}: its input values can't be read ({describe(error)}). "
            f"Restore {inputs.file or 'INPUTS'}."
        ) from None


def function_source(function: Callable[..., Any] | str, role: str) -> str:
    """Source that defines `role` (reference, schedule) from a function or ``FILE.py:NAME``.

    The imports, constants and functions of its file that it uses come along.
    """
    if isinstance(function, str):
        file, _, name = function.rpartition(":")
        if not file or not name.isidentifier():
            raise ReprogenError(f"{function}: name the {role} as FILE.py:FUNCTION.")
        source = definition_source(read_text(Path(file)), name, function)
        for module in re.findall(r"(?m)^\s*(?:from|import) (\w+)", source):
            if (neighbour := Path(file).with_name(f"{module}.py")).exists():
                raise ReprogenError(
                    f"{function}: it imports {neighbour.name}, which a script can't take "
                    f"along. Copy what it needs into {Path(file).name}."
                )
    else:
        name = getattr(function, "__name__", repr(function))
        source = _from_object(function, role, set())
    return source if name == role else f"{source}\n\n{role} = {name}\n"


def schedule_source(schedule: Any) -> str:
    """As `function_source`; it also takes a TVM Trace, or a Schedule for its trace."""
    trace = getattr(schedule, "trace", schedule)
    if not hasattr(trace, "as_python"):
        return function_source(schedule, "schedule")
    steps = [str(step) for step in trace.as_python()] or ["pass"]
    # A script calls the function main, whatever it was called.
    body = re.sub(r', func_name="[^"]*"', "", "\n".join(steps))
    return f"def schedule(sch):\n{textwrap.indent(body, '    ')}\n"


def definition_source(text: str, name: str, label: str) -> str:
    """The statements of a file that define `name` and what it uses."""
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ReprogenError(
            f"{label}: line {error.lineno}: {error.msg}. Fix the file."
        ) from None
    lines = text.split("\n")
    sources = {}
    for node in statements:
        first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        if not (isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)):
            sources[first] = "\n".join(lines[first - 1 : node.end_lineno])
    modules = {
        a.asname or a.name.partition(".")[0]
        for n in statements
        if isinstance(n, ast.Import | ast.ImportFrom)
        for a in n.names
    }
    functions = {n.name: n for n in statements if isinstance(n, ast.FunctionDef)}
    touched = {
        n: _defines(source) | _changes(source, functions) - modules
        for n, source in sources.items()
    }
    chosen: set[int] = set()
    wanted = {name}
    while more := {n for n in sources.keys() - chosen if touched[n] & wanted}:
        chosen |= more
        wanted.update(*(global_names_in(sources[n]) for n in more))
    if not chosen:
        raise ReprogenError(f"{label}: the file defines no {name}. Check the name.")
    return _joined([sources[n] for n in sorted(chosen)])


def _from_object(function: Callable[..., Any], role: str, seen: set[str]) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(function))
        usable = (
            isinstance(function, types.FunctionType)
            and function.__name__.isidentifier()
        )
    except (OSError, TypeError):
        usable = False
    if not usable:
        raise ReprogenError(
            f"The {role} {function!r} has no source to carry. Write it as a plain `def` in a file."
        )
    seen.add(function.__name__)
    around = function.__globals__ | inspect.getclosurevars(function).nonlocals  # type: ignore[operator]
    parts: list[str] = []
    for name in sorted(global_names_in(source) - seen):
        value = around.get(name, builtins)
        home = getattr(value, "__module__", None) or ""
        seen.add(name)
        if value is builtins:
            continue
        if isinstance(value, types.ModuleType):
            alias = "" if value.__name__ == name else f" as {name}"
            parts.insert(0, f"import {value.__name__}{alias}")
        elif isinstance(value, types.FunctionType) and home == function.__module__:
            alias = "" if value.__name__ == name else f"{name} = {value.__name__}"
            parts.append(_from_object(value, role, seen) + alias)
        elif (
            home
            and home != function.__module__
            and getattr(value, "__name__", None) == name
        ):
            parts.insert(0, f"from {home} import {name}")
        else:
            try:
                ast.literal_eval(repr(value))
            except (SyntaxError, ValueError):
                raise ReprogenError(
                    f"The {role} {function.__name__} uses {name}, a {type(value).__name__} that "
                    "can't be written as source. Define it inside the function."
                ) from None
            parts.append(f"{name} = {value!r}")
    return _joined([*parts, source])


def _joined(parts: list[str]) -> str:
    return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def _defines(source: str) -> set[str]:
    symbols = symtable.symtable(source, "", "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}


def _changes(source: str, functions: Mapping[str, ast.FunctionDef]) -> set[str]:
    """The names whose value a statement alters, itself or through the file's `functions`."""
    statement = ast.parse(source).body[0]
    is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    run: list[ast.AST] = getattr(statement, "decorator_list", [statement])
    changed = set() if is_definition else _altered_in(statement)
    called: list[str] = []
    for code in run:  # which grows by each function that is called
        for name in {each.id for each in ast.walk(code) if isinstance(each, ast.Name)}:
            is_called = is_definition or f"{name}(" in ast.unparse(code)
            if name in functions and name not in called and is_called:
                called.append(name)
                run.append(function := functions[name])
                changed |= _altered_in(function) & global_names_in(
                    ast.unparse(function)
                )
    return changed


def _altered_in(code: ast.AST) -> set[str]:
    """As in ``W[0] = 0``, ``W.sort()`` or ``global W``."""
    nodes = list(ast.walk(code))
    places = [
        n
        for n in nodes
        if isinstance(n, ast.Subscript | ast.Attribute)
        and not isinstance(n.ctx, ast.Load)
    ]
    places += [
        n.value.func
        for n in nodes
        if isinstance(n, ast.Expr)
        and isinstance(n.value, ast.Call)
        and isinstance(n.value.func, ast.Attribute)
    ]
    declared = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
    return declared | {re.split(r"\W", ast.unparse(place))[0] for place in places}


def global_names_in(source: str, without_its_own: bool = False) -> set[str]:
    """Those that `source` reads."""
    tables, names = [symtable.symtable(source, "", "exec")], set()
    for table in tables:
        names |= {
            s.get_name()
            for s in table.get_symbols()
            if s.is_declared_global() or (s.is_global() and s.is_referenced())
        }
        tables += table.get_children()
    return names - _defines(source) if without_its_own else names
