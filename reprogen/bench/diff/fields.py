"""How two versions of one script differ, field by field of the model."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import re
from collections.abc import Callable
from typing import Any

from ...kernel.text.digest import func_hash
from ...model.graph import Graph
from ...model.reproducer import Script
from ...script.carried import meaning_of
from .naming import calls_by_signature, numbered

Changes = dict[str, list[str]]

_LONGEST_DIFF = 40
# Any other field, also one that is added later, is compared by its value.
NO_CHANGE = {
    "model_name": "it comes from the input's file name",
    "relax_func": "a new name is reported as renamed",
    "prim_func": "a new name is reported as renamed",
    "scope": "a script doesn't hold it",
    "sources": "they name the model's nodes, and don't change the kernel",
    "func_hash": "it follows from the kernel",
    "analysis": "it follows from the kernel",
    "fit": "it follows from the kernel",
    "recorded_tvm": "the same kernel under another TVM is the same kernel",
}
_SHOWN_AS_TEXT = {
    "kernel",
    "cases",
    "schedule",
    "schedules",
    "reference",
    "inputs",
    "module",
}
_FOLLOW_THE_SHAPES = {"variables", "samples"}


def settings_of(script: Script) -> dict[str, Any]:
    """The fields that are compared by value, those of its pair included."""
    return {
        field.name: getattr(part, field.name)
        for part in (script, script.pair)
        for field in dataclasses.fields(part)
        if field.name not in {"pair", *NO_CHANGE, *_SHOWN_AS_TEXT}
    }


def changes_between(old: Script, new: Script) -> Changes:
    changes = _body(old, new) | _cases(old, new)
    if _schedules(old, meaning_of) != _schedules(new, meaning_of):
        changes["schedule"] = short_diff(_schedules(old), _schedules(new))
    before, after = settings_of(old), settings_of(new)
    for name in before:
        if name in _FOLLOW_THE_SHAPES and "shapes" in changes:
            continue
        a, b = before[name], after[name]
        if a != b and numbered(old, a) != numbered(new, b):
            changes[name] = [f"{_shown(a)} -> {_shown(b)}"]
    if _module(old, meaning_of) != _module(new, meaning_of):
        changes["module"] = short_diff(_module(old), _module(new))
    if meaning_of(old.reference) != meaning_of(new.reference):
        changes["reference"] = short_diff(old.reference or "", new.reference or "")
    if old.inputs != new.inputs:
        changes["inputs"] = []
    return changes


def _body(old: Script, new: Script) -> Changes:
    a, b = old.pair.kernel, new.pair.kernel
    if a == b or func_hash(a) == func_hash(b):
        return {}
    if (
        Graph(a).is_json or Graph(b).is_json
    ):  # one endless line, which tells nobody much
        return {"body": []}
    return {"body": short_diff(_readable(a), _readable(b)) or short_diff(a, b)}


def _cases(old: Script, new: Script) -> Changes:
    changes = {}
    before, after = calls_by_signature(old), calls_by_signature(new)
    if before.keys() != after.keys():
        a, b = ("\n".join(map(str, each.pair.cases)) for each in (old, new))
        changes["shapes"] = short_diff(a, b)
    moved = any(before[key] != after[key] for key in before.keys() & after.keys())
    if moved or old.pair.calls != new.pair.calls:
        a, b = (
            " + ".join(str(c.calls) for c in each.pair.cases) for each in (old, new)
        )
        changes["calls"] = [f"{a} -> {b}"]
    return changes


def _shown(value: object) -> str:
    return str(list(value) if isinstance(value, tuple) else value)


def _module(script: Script, spelled: Callable[[str], str] = str) -> str:
    """What an operator's or a pass's script holds besides the module's text."""
    lines = []
    for name, value in vars(script.module).items() if script.module else ():
        if name in ("the_pass", "node"):
            lines.append(spelled(value or ""))
        elif value:
            lines.append(f"# {name}: {value}")
    return "\n".join(filter(None, lines))


def _schedules(script: Script, spelled: Callable[[str], str] = str) -> str:
    stored = [
        f"# {name}\n{spelled(text)}" for name, text in sorted(script.schedules.items())
    ]
    return "\n".join([f"SCHEDULE = {script.schedule!r}", *stored])


def _readable(kernel: str) -> str:
    """Without what repeats the rest: read and write sets, comments, integer types, the name."""
    for node in ast.parse(kernel).body:
        if isinstance(node, ast.FunctionDef):
            kernel = kernel.replace(f"def {node.name}(", "def kernel(")
    lines = re.sub(r"T\.int64\((-?\d+)\)", r"\1", kernel).split("\n")
    repeats = ("T.reads(", "T.writes(", "#")
    return "\n".join(line for line in lines if not line.lstrip().startswith(repeats))


def short_diff(old: str, new: str) -> list[str]:
    lines = list(
        difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
    )
    shown, rest = lines[2 : 2 + _LONGEST_DIFF], lines[2 + _LONGEST_DIFF :]
    return [*shown, f"@@ and {len(rest)} more lines @@"] if rest else shown


def textconv(script: Script) -> str:
    """What a reviewer wants of a script, for `git diff` to compare."""
    pair, settings = script.pair, settings_of(script)
    lines = [f"# {pair.label}"]
    lines += [f"# {name}: {_shown(value)}" for name, value in settings.items() if value]
    lines += [f"# {case.calls} x ({case})" for case in pair.cases]
    lines += [pair.kernel, _schedules(script), script.reference or ""]
    return "\n".join([*lines, _module(script)] if script.module else lines)
