"""When two failures are the same one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..harness.anonymity import anonymous
from ..harness.helpers.private import without_values
from ..system.errors import compiler_complaint, headline, stated_cause
from .result import Ending, Result, Stage, Status

WRONG_RESULT = "WrongResultError"
_LEFT_OUT = r"\.\.\./|<user>|<host>"  # what `anonymous` leaves in their place
_NUMBER = rf"{_LEFT_OUT}|0x[0-9a-f]+|T\.int64\(\d+\)|(?<![A-Za-z\d])\d+(?:\.\d+)?"
_QUOTED_NAME = r"`[^`]*`|\"[^\"]*\""


@dataclass(frozen=True)
class Cause:
    """Why something failed, so put that a smaller kernel's error compares equal."""

    phrases: tuple[str, ...]
    """The pieces of the error between its addresses, sizes and names."""
    text: str = field(compare=False)
    """The error as it was, on one line."""

    def __str__(self) -> str:
        return self.text

    @property
    def is_wrong_result(self) -> bool:
        return WRONG_RESULT in self.phrases

    def without_numbers(self) -> Cause:
        """For a failure on private values: its error may quote any of them."""
        return replace(
            self,
            text=re.sub(r"(?<![A-Za-z\d])\d[\d.]*", "N", without_values(self.text)),
        )


@dataclass(frozen=True)
class Failure:
    stage: Stage | None
    cause: Cause

    def __str__(self) -> str:
        return f"stage {self.stage}: {self.cause}"


def failure_of(result: Result) -> Failure | None:
    if result.status is not Status.FAILED:
        return None
    error = result.error or ""
    if result.stage is Stage.CHECK:
        cause = Cause((), "wrong result")
    elif result.ending is Ending.HANG:
        cause = Cause(("hang",), anonymous(error))
    elif result.signal:
        cause = cause_of_signal(result.signal)
    else:
        cause = cause_of_exception(error, result.traceback or ())
    return Failure(result.stage, cause)


def error_of(result: Result) -> str:
    """Without the name of the round, which says nothing where the values are stored."""
    return headline(anonymous(result.error or "")).rpartition(" inputs: ")[2]


def cause_of_signal(name: str) -> Cause:
    return Cause((name,), f"the process died with {name}")


def cause_of_exception(error: str, frames: Sequence[str]) -> Cause:
    """`frames` are ``file:function``. The last stands in for a missing message."""
    error = anonymous(error)  # a cause goes into scripts
    first = error.strip().partition("\n")[0].strip()
    if ":" not in first and frames:
        return Cause((first, *frames[-1].split(":")), f"{first} in {frames[-1]}")
    if complaint := compiler_complaint(error):  # the name that it quotes is the point
        return Cause(_between(_NUMBER, complaint), f"compiler: {complaint}")
    first = re.sub(r"^(\w+: )\1", r"\1", first)
    varying = f"{_NUMBER}|{_QUOTED_NAME}"
    if re.fullmatch(rf"\w+: (?:{_QUOTED_NAME})", first):  # such as a KeyError
        varying = _NUMBER
    phrases = _between(varying, first) + _between(varying, stated_cause(error) or "")
    return Cause(phrases, headline(error))


def _between(pattern: str, text: str) -> tuple[str, ...]:
    pieces = (" ".join(piece.split()) for piece in re.split(pattern, text))
    return tuple(piece for piece in pieces if re.search("[A-Za-z]", piece))
