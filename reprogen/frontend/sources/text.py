"""Takes off the wrapping that code gets in a chat, a mail or a bug report."""

from __future__ import annotations

import re
import textwrap

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([\w+-]*)\s*")
_CODE = re.compile(r'prim_func|ir_module|R\.function|\btvm\b|"root_index"')
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def unwrap(text: str) -> str:
    """The code alone, on the lines where it was, so that errors point at the right one."""
    text = _TERMINAL_COLOUR.sub("", text).replace("\ufeff", "")  # as from mod.show()
    lines = text.split("\n")
    if all(line.startswith(">") for line in lines if line.strip()):
        lines = [line[1:] for line in lines]
    if "\xa0" in text:  # a web page's no-break spaces
        lines = [
            re.sub(r"^\s+", lambda m: m[0].replace("\xa0", " "), line) for line in lines
        ]
    code = _dedent(lines)
    if any(_FENCE.fullmatch(line) for line in lines) and not _is_python(code):
        return _fenced(lines) or code
    return code


def _dedent(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines))


def _is_python(code: str) -> bool:
    """A fence may stand in a docstring."""
    try:
        compile(code, "", "exec", dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _fenced(lines: list[str]) -> str:
    """The fenced blocks that hold TVM code, and no log or shell command."""
    kept = [""] * len(lines)
    fences = [
        (i, m)
        for i, line in enumerate([*lines, "```"])
        if (m := _FENCE.fullmatch(line))
    ]
    for (start, opening), (end, _) in zip(fences[::2], fences[1::2], strict=False):
        block = _dedent(lines[start + 1 : end])
        language = opening[2].lower()
        tagged = language.startswith(("py", "json", "tvm"))
        untagged = not language and (
            _is_python(block) or block.lstrip().startswith("@")
        )
        if (
            (tagged or untagged)
            and _CODE.search(block)
            and "Traceback (most" not in block
        ):
            kept[start + 1 : end] = block.split("\n")
    return "\n".join(kept) if any(kept) else ""
