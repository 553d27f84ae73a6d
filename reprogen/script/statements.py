"""A script's top-level statements, each with the comments above it."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Statement:
    name: str | None
    """What it defines, if that is one thing."""
    above: list[str]
    """The comments and blank lines since the last statement."""
    lines: list[str]
    node: ast.stmt | None
    """None for the comments at the very end."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def name_of(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None


def statements_in(source: str) -> list[Statement]:
    lines, found, done = source.split("\n"), [], 0
    for node in ast.parse(source).body:
        decorators = getattr(node, "decorator_list", [])
        # A second statement on one line has gone with the first.
        start = max(min(each.lineno for each in [node, *decorators]) - 1, done)
        end = node.end_lineno or node.lineno
        found.append(
            Statement(name_of(node), lines[done:start], lines[start:end], node)
        )
        done = end
    return [*found, Statement(None, lines[done:], [], None)]


def constants_in(statements: list[Statement]) -> dict[str, Any]:
    found = {}
    for each in statements:
        if each.name and isinstance(each.node, ast.Assign):
            with contextlib.suppress(ValueError):  # it is no literal
                found[each.name] = ast.literal_eval(each.node.value)
    return found
