"""Whether TVM can parse what it has printed of a kernel."""

from __future__ import annotations

import re

from ...engine.rules import parse_kernel
from ...system.errors import describe

# Parsing is slow, and kernels of these names and plain text alone are not known to fail.
_USUAL_NAME = re.compile(
    r"Buffer|Cast|Select|axis\.\w+|func_attr|grid|handle|init|match_buffer|prim_func|"
    r"reads|writes|sblock\w*|if_then_else|max|min|pow|r?sqrt|exp|erf|sin|cos|sigmoid|"
    r"bool|u?int(8|16|32)|int64|float(16|32)"
)


def why_unreadable(kernel: str) -> str | None:
    names = set(re.findall(r"\bT\.([\w.]+)", kernel))
    is_plain = kernel.isascii() and "\\" not in kernel and "metadata" not in kernel
    if is_plain and all(map(_USUAL_NAME.fullmatch, names)):
        return None
    try:
        parse_kernel(kernel)
    except Exception as error:
        return f"TVM can't parse its own print of it: {describe(error)}"
    return None
