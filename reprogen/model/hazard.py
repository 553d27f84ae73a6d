"""What the emulator can find wrong with a CUDA kernel, whatever its numbers."""

from __future__ import annotations

from dataclasses import dataclass

from .text_enum import TextEnum

EMULATOR = "emulator (not a GPU)"
"""The device in a result."""


class HazardKind(TextEnum):
    BOUNDS = "bounds"
    ALIGNMENT = "alignment"
    RACE = "race"
    UNINITIALISED = "uninitialised"
    BARRIER = "barrier"


_WIDEST = 160
_HEADLINES = {
    HazardKind.BOUNDS: "an access out of bounds",
    HazardKind.ALIGNMENT: "a misaligned access",
    HazardKind.RACE: "a race",
    HazardKind.UNINITIALISED: "a read of uninitialised memory",
    HazardKind.BARRIER: "a barrier that not all threads reach",
}


class Memory(TextEnum):
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"


class AccessKind(TextEnum):
    READS = "reads"
    WRITES = "writes"
    WAITS = "waits"
    HAS_ENDED = "has ended"
    USES = "uses"


@dataclass(frozen=True)
class Party:
    """A thread that is involved, and what it does."""

    block: tuple[int, ...]
    thread: tuple[int, ...]
    line: int
    access: AccessKind

    def __str__(self) -> str:
        return f"thread {_short(self.thread)} of block {_short(self.block)}"


def _short(index: tuple[int, ...]) -> str:
    return str(index) if any(index[1:]) else str(index[0])


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    kernel: str
    line: int
    """Of the CUDA source, counted from 1."""
    code: str
    buffer: str | None
    memory: Memory | None
    threads: tuple[Party, ...]
    detail: str

    @property
    def what(self) -> str:
        return _HEADLINES[self.kind]

    def lines(self) -> list[str]:
        code = self.code if len(self.code) <= _WIDEST else f"{self.code[:_WIDEST]}..."
        return [
            f"{self.what} in `{self.kernel}`, at line {self.line} of its CUDA",
            f"  {self.line} | {code}",
            f"  {self.detail}",
        ]
