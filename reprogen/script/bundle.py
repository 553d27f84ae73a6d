"""Joins the harness's modules, whole, into the lower part of a script."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

from ..harness import HELPERS, SECTIONS
from .layout import (
    HARNESS_END,
    HARNESS_START,
    HELPERS_START,
    SHARED_HARNESS,
    SHARED_IMPORT,
)
from .statements import name_of

_IMPORTED_FIRST = {"__future__", "os", "sys"}
_HARNESS = """\
{start}B904, BLE001, E402, PLR0124, RUF059, RUF100
import os
import sys

# A file beside this one, such as another kernel's copy.py, must not hide a library.
while sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

{imports}

{sections}


{end}"""
IMPORT_OF_SHARED = f"""\
{HARNESS_START}E402, F403, F405, PLR0124, RUF059, RUF100
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
try:
    {SHARED_IMPORT} *
    {SHARED_IMPORT} run_command_line  # which an older harness lacks
except ImportError as error:
    print(f"error: {{error}}. Copy {SHARED_HARNESS} along with this file.", file=sys.stderr)
    sys.exit(2)

{HARNESS_END}"""


@dataclass(frozen=True)
class Section:
    title: str
    code: str
    imports: frozenset[tuple[str, str | None]]
    """Each a module, and the name that is taken from it if one is."""
    names: frozenset[str]
    """Those that it defines."""


@functools.cache
def harness_text(shared: bool = False) -> str:
    """The same in every script. One that scripts share has all helpers too."""
    names = ["lazy", *SECTIONS, *HELPERS] if shared else SECTIONS
    sections = [section(name) for name in names]
    return _HARNESS.format(
        start=HARNESS_START,
        imports=_imports(sections),
        sections=_joined(sections),
        end=HARNESS_END,
    )


def helpers_text(used: Iterable[str]) -> str:
    """The helpers that define any of these names."""
    used = set(used)
    sections = [each for each in map(section, HELPERS) if each.names & used]
    return f"{HELPERS_START}\n{_joined(sections)}\n\n\n" if sections else ""


def _imports(sections: Sequence[Section]) -> str:
    needed = {each for section in sections for each in section.imports}
    lines = sorted(f"import {module}" for module, name in needed if name is None)
    for source in sorted({module for module, name in needed if name}):
        names = sorted(name for module, name in needed if module == source and name)
        lines.append(f"from {source} import {', '.join(names)}")
    return "\n".join(lines)


def _joined(sections: Sequence[Section]) -> str:
    return "\n\n\n".join(f"# ---- {each.title}\n{each.code}" for each in sections)


@functools.cache
def section(name: str) -> Section:
    path = resources.files("reprogen.harness") / f"{name.replace('.', '/')}.py"
    text = path.read_text("utf-8")
    tree = ast.parse(text)
    statements = [n for n in tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    imports: set[tuple[str, str | None]] = set()
    for node in statements:
        if isinstance(node, ast.Import):
            imports.update((alias.name, None) for alias in node.names)
        elif not node.level:  # a sibling's names are in the same file
            imports.update((str(node.module), alias.name) for alias in node.names)
    code = "\n".join(text.split("\n")[statements[-1].end_lineno :]).strip("\n")
    return Section(
        title=ast.get_docstring(tree) or name,
        code=code,
        imports=frozenset(each for each in imports if each[0] not in _IMPORTED_FIRST),
        names=frozenset(filter(None, map(name_of, tree.body))),
    )
