"""Joins the harness's modules, whole, into the lower part of a script."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass
from importlib import resources

from ..model.reproducer import Reproducer
from ..model.target import NATIVE
from .layout import HARNESS_END, HARNESS_START, SHARED_HARNESS, SHARED_IMPORT

SECTIONS = (
    "job",
    "comparing",
    "inputs",
    "trial",
    "budget",
    "machine",
    "process",
    "isolating",
    "command",
    "outputs",
    "summary",
    "anonymity",
)
"""What every script carries, in the order in which it is read."""
EXTRA_SECTIONS = (
    "paths",
    "stored",
    "foreign",
    "pipeline",
    "rounding",
    "branches",
    "supplied",
    "finite",
    "calls",
    "expected",
)

_IMPORTED_FIRST = {"__future__", "numpy", "os", "sys"}
_HARNESS = """\
{start}B904, BLE001, E402, RUF100, S102
{contents}

import os
import sys

# A file beside this one, such as another kernel's copy.py, must not hide a library.
while sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

{imports}

{sections}


{end}"""
IMPORT_OF_SHARED = f"""\
{HARNESS_START}E402, RUF100
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
try:
    {SHARED_IMPORT}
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


@dataclass(frozen=True)
class Bundle:
    modules: tuple[Section, ...]

    @functools.cached_property
    def imports(self) -> str:
        needed = {each for module in self.modules for each in module.imports}
        lines = sorted(f"import {module}" for module, name in needed if name is None)
        for source in sorted({module for module, name in needed if name}):
            names = sorted(name for module, name in needed if module == source and name)
            lines.append(f"from {source} import {', '.join(names)}")
        return "\n".join(lines)

    @property
    def titles(self) -> list[str]:
        return [f"{n}. {module.title}" for n, module in enumerate(self.modules, 1)]

    @property
    def sections(self) -> str:
        pairs = zip(self.titles, self.modules, strict=True)
        return "\n\n\n".join(f"# ---- {title}\n{each.code}" for title, each in pairs)

    @functools.cached_property
    def text(self) -> str:
        """All of it, after a table of contents."""
        return _HARNESS.format(
            start=HARNESS_START,
            contents="\n".join(f"#   {title}" for title in self.titles),
            imports=self.imports,
            sections=self.sections,
            end=HARNESS_END,
        )


def bundle_for(reproducer: Reproducer) -> Bundle:
    """With those of the extra sections that this script has a use for."""
    wanted = {
        "paths": reproducer.pair.variables,
        "stored": reproducer.schedules,
        "foreign": reproducer.target.is_cpu
        and reproducer.target not in ("llvm", NATIVE),
        "pipeline": reproducer.tir_pipeline != "default",
        "rounding": reproducer.analysis.sensitive,
        "branches": reproducer.analysis.branches,
        "supplied": reproducer.reference or reproducer.inputs,
        "finite": reproducer.must_be_finite,
        "calls": reproducer.real_calls is not None,
        "expected": reproducer.expected_failure,
    }
    return bundle(*SECTIONS, *(name for name in EXTRA_SECTIONS if wanted[name]))


@functools.cache
def bundle(*names: str) -> Bundle:
    return Bundle(tuple(map(_load, names)))


@functools.cache
def _load(name: str) -> Section:
    text = (resources.files("reprogen.harness") / f"{name}.py").read_text("utf-8")
    tree = ast.parse(text)
    statements = [n for n in tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    imports: set[tuple[str, str | None]] = set()
    for node in statements:
        if isinstance(node, ast.Import):
            imports.update((alias.name, None) for alias in node.names)
        elif not node.level:  # a sibling's names are in the same file
            imports.update((str(node.module), alias.name) for alias in node.names)
    code = "\n".join(text.split("\n")[statements[-1].end_lineno :]).strip("\n")
    needed = frozenset(each for each in imports if each[0] not in _IMPORTED_FIRST)
    return Section(ast.get_docstring(tree) or name, code, needed)
