"""The forms that a script can be exported in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...model.text_enum import TextEnum


class Format(TextEnum):
    CUDA = "cuda"
    MINIMAL = "minimal"
    PYTEST = "pytest"
    STANDALONE = "standalone"


@dataclass(frozen=True)
class Exported:
    text: str
    notes: list[str] = field(default_factory=list)
    """What the user should know of it."""
    failure: str | None = None
    """How its script fails, if it was run and seen to fail likewise."""


def with_its_place(error: str, frames: Sequence[str] | None) -> str:
    """`frames` are file:function, with no folder."""
    return f"{error}\nraised in {frames[-1]}" if frames else error
