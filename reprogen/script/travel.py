"""Undoes what a chat, a mail or an editor does to a script on its way."""

from __future__ import annotations

import ast
import re
from pathlib import Path

from ..files import read_text
from .layout import GRAPH_MARKER, HARNESS_END, MARKER
from .seal import is_unedited

_LANDMARK = re.compile(
    rf"(?m)^([> \t\xa0]*)(?:{MARKER}|{GRAPH_MARKER}|{HARNESS_END})[ \t]*$"
)
_FENCE = re.compile(r"(`{3,}|~{3,}) *[\w+-]*")
_INDENT = re.compile(r"(?m)^[ \t\xa0]+")


def read_script_text(path: Path) -> str:
    return as_written(read_text(path))


def as_written(text: str) -> str:
    """Without a Markdown fence, quote marks, tabs or trailing spaces.

    Text that is no script stays as it is.
    """
    if not (landmark := _LANDMARK.search(text)):
        return text
    margin, middle = landmark[1], text.count("\n", 0, landmark.start())
    lines = [_without_margin(line.rstrip(), margin) for line in text.split("\n")]
    first = next((n for n, s in enumerate(lines) if s.startswith("FORMAT = ")), middle)
    fences = [n for n, line in enumerate(lines) if _FENCE.fullmatch(line)]
    start = max((n + 1 for n in fences if n < first), default=0)
    end = min((n for n in fences if n > middle), default=len(lines))
    code = "\n".join(lines[start:end]).strip("\n") + "\n"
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
