"""Joins the harness's modules, whole, into the lower part of a script."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass
from importlib import resources

# The template imports these itself.
_PROVIDED = {"__future__", "numpy", "os", "sys"}


@dataclass(frozen=True)
class Module:
    title: str
    code: str
    siblings: tuple[str, ...]
    imports: frozenset[tuple[str, str | None]]


@dataclass(frozen=True)
class Bundle:
    imports: str
    modules: tuple[Module, ...]


@functools.cache
def bundle(*roots: str) -> Bundle:
    """The named modules and all that they import, each after what it needs."""
    ordered: dict[str, Module] = {}

    def add(name: str) -> None:
        if name not in ordered:
            module = _load(name)
            for sibling in module.siblings:
                add(sibling)
            ordered[name] = module

    for root in roots:
        add(root)
    imports = {each for module in ordered.values() for each in module.imports}
    lines = sorted(f"import {module}" for module, name in imports if name is None)
    for source in sorted({module for module, name in imports if name}):
        names = sorted(name for module, name in imports if module == source and name)
        lines.append(f"from {source} import {', '.join(names)}")
    return Bundle("\n".join(lines), tuple(ordered.values()))


@functools.cache
def _load(name: str) -> Module:
    text = (resources.files("reprogen.harness") / f"{name}.py").read_text("utf-8")
    tree = ast.parse(text)
    statements = [n for n in tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    siblings: list[str] = []
    imports: set[tuple[str, str | None]] = set()
    for node in statements:
        if isinstance(node, ast.Import):
            imports.update((alias.name, None) for alias in node.names)
        elif node.level:
            siblings.append(str(node.module))
        else:
            imports.update((str(node.module), alias.name) for alias in node.names)
    first, *more = (ast.get_docstring(tree) or name).splitlines()
    title = "\n".join([first, *(f"# {line}".rstrip() for line in more)])
    code = "\n".join(text.split("\n")[statements[-1].end_lineno :]).rstrip()
    needed = frozenset(each for each in imports if each[0] not in _PROVIDED)
    return Module(title, code.removeprefix("\n"), tuple(siblings), needed)
