"""Undoes what a chat, a mail or an editor does to a script on its way."""

from __future__ import annotations

import ast
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from ..system.files import read_text
from .layout import HARNESS_END, MARKER
from .old_formats import MODULE_MARKER
from .seal import is_unedited

_LANDMARK = re.compile(
    rf"(?m)^([> \t\xa0]*)(?:{MARKER}|{MODULE_MARKER}|{HARNESS_END})[ \t]*$"
)
_FENCE = re.compile(r"(`{3,}|~{3,}) *[\w+-]*")
_MOST_FENCES = 4  # that are tried on each side
_INDENT = re.compile(r"(?m)^[ \t\xa0]+")


def read_script_text(path: Path) -> str:
    return as_written(read_text(path))


def as_written(text: str) -> str:
    """Without a Markdown fence, quote marks, tabs or trailing spaces.

    Text that is no script stays as it is.
    """
    return _unwrapped(text).script


def has_text_around(path: Path) -> bool:
    """Whether the file is a message with a script in it, and so holds more than that."""
    return bool(_unwrapped(read_text(path)).around)


class _Unwrapped(NamedTuple):
    script: str
    around: list[str]


def _unwrapped(text: str) -> _Unwrapped:
    if not (landmark := _LANDMARK.search(text)):
        return _Unwrapped(text, [])
    margin, middle = landmark[1], text.count("\n", 0, landmark.start())
    lines = [_without_margin(line.rstrip(), margin) for line in text.split("\n")]
    first = next((n for n, s in enumerate(lines) if s.startswith("FORMAT = ")), middle)
    fences = [n for n, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences:
        return _Unwrapped(_code_of(lines), [])
    above = [n + 1 for n in reversed(fences) if n < first]
    below = [n for n in fences if n > middle]
    starts, ends = [*above[:_MOST_FENCES], 0], [*below[:_MOST_FENCES], len(lines)]
    # A fence may be in one of the script's own strings.
    spans = [(0, len(lines)), *itertools.product(starts, ends)]
    whole = ((a, b) for a, b in spans if _is_python(_code_of(lines[a:b])))
    start, end = next(whole, spans[1])
    outside = [*lines[:start], *lines[end:]]
    around = [line for line in outside if line and not _FENCE.fullmatch(line)]
    return _Unwrapped(_code_of(lines[start:end]), around)


def _code_of(lines: list[str]) -> str:
    code = "\n".join(lines).strip("\n") + "\n"
    if "\t" not in code and "\xa0" not in code:
        return code
    usual, wide = _with_spaces(code, 4), _with_spaces(code, 8)
    return wide if is_unedited(wide) or not _is_python(usual) else usual


def _without_margin(line: str, margin: str) -> str:
    return "" if line == margin.rstrip() else line.removeprefix(margin)


def _with_spaces(code: str, tab: int) -> str:
    return _INDENT.sub(lambda m: m[0].replace("\xa0", " ").expandtabs(tab), code)


def _is_python(source: str | bytes) -> bool:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def runnable(path: Path, scratch: Path) -> Path:
    """The file, or if Python can't read it, a clean copy with the same neighbours."""
    path = path.resolve()
    if _is_python(path.read_bytes()):
        return path
    (folder := scratch / "clean").mkdir()
    for neighbour in path.parent.iterdir():
        if neighbour != path:
            (folder / neighbour.name).symlink_to(neighbour)
    (folder / path.name).write_text(read_script_text(path), "utf-8")
    return folder / path.name
