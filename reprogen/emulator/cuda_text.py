"""Finds things in CUDA source, and edits it so that every line keeps its number."""

from __future__ import annotations

import re
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*\"""", re.S)
_KERNEL = re.compile(
    r'(?:extern "C" )?__global__\s+void\s+(?:__\w+__\([^)]*\)\s*)*(\w+)\(([^)]*)\)\s*([;{])'
)
_PAIRS = {"(": r"[()]", "{": r"[{}]"}


@dataclass(frozen=True)
class KernelText:
    """A kernel's definition, or a declaration of it, by offsets into the source."""

    name: str
    parameters: str
    start: int
    body: int
    end: int

    @property
    def is_definition(self) -> bool:
        return self.end > self.body


def blank(text: str) -> str:
    """Nothing but its line breaks."""
    return "\n" * text.count("\n")


def without_comments(source: str) -> str:
    return _COMMENT_OR_STRING.sub(
        lambda found: found[0] if found[0][0] == '"' else f" {blank(found[0])}", source
    )


def without_strings(source: str) -> str:
    """Of the same length, so that an offset into one is an offset into the other."""
    return _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), source)


def after_closing(code: str, opening: int) -> int:
    """Where the bracket at `opening` has ended. `code` has no strings."""
    depth = 0
    for bracket in re.compile(_PAIRS[code[opening]]).finditer(code, opening):
        depth += 1 if bracket[0] in _PAIRS else -1
        if not depth:
            return bracket.end()
    return len(code)


def kernels_in(source: str) -> list[KernelText]:
    """`source` has no comments."""
    code, found = without_strings(source), []
    for match in _KERNEL.finditer(source):
        end = after_closing(code, match.start(3)) if match[3] == "{" else match.end()
        found.append(KernelText(match[1], match[2], match.start(), match.end(), end))
    return found
