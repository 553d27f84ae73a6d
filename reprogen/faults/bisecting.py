"""The one bisection, over the steps of a schedule or the passes of a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Answer(Enum):
    GOOD = auto()
    BAD = auto()
    CANT_TELL = auto()


@dataclass(frozen=True)
class Bisection(Generic[_T]):
    """Whatever lies between the two can't be tested, and may be the real cause."""

    last_good: _T | None
    first_bad: _T | None


def bisect(items: Sequence[_T], ask: Callable[[_T], Answer]) -> Bisection[_T]:
    """It starts from the end, since there is nothing to search for if that is good."""
    good, bad, left = None, None, list(items)
    while left:
        index = len(left) - 1 if bad is None else len(left) // 2
        answer = ask(left[index])
        if answer is Answer.BAD:
            bad, left = left[index], left[:index]
        elif answer is Answer.GOOD:
            good, left = left[index], left[index + 1 :]
        else:
            del left[index]
    return Bisection(good, bad)
