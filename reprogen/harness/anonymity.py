"""Folders and names, which must stay out of a result that may be posted"""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import re
from typing import Any

# A folder's name may have spaces in it, but it doesn't go on after a file's name.
FOLDER = r"""(?! )(?:(?!\.(?:py|c[cu]|so|json) )[^\n/\\"':]|\b'\b)+(?<! )[/\\]+"""
ABSOLUTE = rf"(?<![\w/.>)\]])(?:[A-Z]:|~)?[/\\]+(?:{FOLDER})+"
IN_QUOTES = rf"""(?<=['"])(?<!\w')(?:{FOLDER})+"""
BEFORE_A_FILE = rf"""(?:{IN_QUOTES}|[^\s='"]+/)(?<!\.\.\./)(?=\w[\w -]*\.[A-Za-z])"""
# One slash alone may be a target's tag or a unit.
RELATIVE = r"(?<![\w/.:-])(?:\.\.?/(?:[\w.-]+/)*|(?:[\w.-]+/){2,})(?=\w)"
LAST_PART = r"""([^\s/\\"':,]*)((?: [\w-]+)*)"""
FREE_TEXT = {"error", "log", "warnings", "reason", "recorded", "nvrtc_error"}


def anonymous(text: str) -> str:
    text = re.sub(rf"({ABSOLUTE}){LAST_PART}", last_part, text)
    text = re.sub(BEFORE_A_FILE, ".../", text)
    text = re.sub(rf"({RELATIVE}){LAST_PART}", last_part, text)
    names = {platform.node(): "<host>"}
    with contextlib.suppress(KeyError, OSError, ImportError):  # a user with no name
        names[getpass.getuser()] = "<user>"
    for name in names.keys() - {"", "root"}:  # root is nobody, and a block of TVM's
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", names[name], text)
    return text


def last_part(path: re.Match[str]) -> str:
    """It stays, unless it is a folder too. Only the disk knows where that name ends."""
    folders, rest = path[1], path[2] + path[3]
    ends = [word.end() for word in re.finditer(r"\S*[^\s.)]", rest)]
    for end in reversed(ends):
        if os.path.isdir(os.path.expanduser(folders + rest[:end])):
            return f".../{rest[end:]}"
    return f".../{rest}"


def with_text_changed(value: Any, change: Any, key: str = "") -> Any:
    """A copy of a result, in which every message has been through `change`."""
    if isinstance(value, dict):
        return {k: with_text_changed(each, change, k) for k, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_text_changed(each, change, key) for each in value]
    return change(value) if isinstance(value, str) and key in FREE_TEXT else value
