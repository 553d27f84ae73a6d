"""The forms that a script can be exported in."""

from __future__ import annotations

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
