"""When two failures are the same one."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..harness.spec import Record

_TELLING = re.compile(r"\): error:? (.*)|Error message: (.*)")


@dataclass(frozen=True)
class Failure:
    stage: str | None
    cause: str

    def __str__(self) -> str:
        return f"stage {self.stage}: {self.cause}"


def failure_of(result: Record) -> Failure | None:
    if result["status"] != "failed":
        return None
    if result["stage"] == "check":
        return Failure("check", "wrong result")
    return Failure(
        result["stage"], cause_of(result["error"], result.get("traceback", []))
    )


def cause_of(error: str, frames: list[str]) -> str:
    """An error's text without what varies: addresses, sizes, the names of blocks and buffers.

    `frames` are ``file:function``. They stand in for a message where there is none.
    """
    lines = error.strip().splitlines()
    first = re.sub(r"^(\w+: )\1", r"\1", lines[0])
    if ":" not in first and frames and "died" not in first:
        return f"{first} in {frames[-1]}"
    # A ScheduleError's first line names only the primitive; a compiler's, only the compiler.
    match = next(filter(None, map(_TELLING.search, lines)), None)
    if match and match[1]:
        return "compiler: " + re.sub(r"\b\d+\b", "N", match[1].strip())
    text = f"{first} {match[2]}" if match else first
    text = re.sub(r"0x[0-9a-f]+", "ADDRESS", text)
    if "'" not in first or not match:
        text = re.sub(r"`[^`]*`|\"[^\"]*\"", "NAME", text)
    return re.sub(
        r"(?<![A-Za-z\d])\d+(\.\d+)?", "N", re.sub(r"T\.int64\((\d+)\)", r"\1", text)
    ).strip()
