"""The one search for something smaller that still fails: a kernel, a schedule or a module."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...engine.dispatch import cores
from ...system.threads import threads

_T = TypeVar("_T")


@dataclass(frozen=True)
class SearchBudget:
    seconds: float = math.inf
    workers: int | None = None
    """How many candidates are tried at once."""
    start: float = field(default_factory=time.monotonic)

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self.start + self.seconds


@dataclass
class Search(Generic[_T]):
    """`best` is good at any moment, so the search may be interrupted."""

    best: _T
    passes: Sequence[Callable[[_T], Iterable[_T]]]
    """Each gives candidates that are smaller than its argument, the boldest first."""
    attempt: Callable[[_T], _T | None]
    """Gives the candidate as it is to be kept, or None if it no longer fails."""
    identity: Callable[[_T], Hashable] = lambda candidate: candidate
    seen: set[Hashable] = field(default_factory=set)
    finished: bool = False
    interrupted: bool = False

    @property
    def tried(self) -> int:
        return max(len(self.seen) - 1, 0)

    def run(
        self,
        budget: SearchBudget,
        keep: Callable[[_T], None],
        progress: Callable[[], None],
    ) -> None:
        """`keep` gets the start, and then each gain. Ctrl-C ends the search, not the call."""
        self.seen.add(self.identity(self.best))
        width = budget.workers or cores()
        try:
            with threads(width, waits=False) as executor:
                keep(self.best)
                while not self.finished and not budget.is_spent:
                    before = self.best
                    for gain in self._gains(executor, width, budget, progress):
                        keep(gain)
                        self.best = gain
                    self.finished = self.best is before and not budget.is_spent
        except KeyboardInterrupt:
            self.interrupted = True

    def _gains(
        self,
        executor: Executor,
        width: int,
        budget: SearchBudget,
        progress: Callable[[], None],
    ) -> Iterator[_T]:
        """One turn of the passes. Each goes on from `best` until it gains nothing."""
        for each in self.passes:
            while gain := self._first_gain(each, executor, width, budget, progress):
                yield gain

    def _first_gain(
        self,
        candidates_of: Callable[[_T], Iterable[_T]],
        executor: Executor,
        width: int,
        budget: SearchBudget,
        progress: Callable[[], None],
    ) -> _T | None:
        fresh = self._unseen(candidates_of(self.best))
        while not budget.is_spent and (batch := list(itertools.islice(fresh, width))):
            progress()
            if gains := [each for each in executor.map(self.attempt, batch) if each]:
                return gains[0]
        return None

    def _unseen(self, candidates: Iterable[_T]) -> Iterator[_T]:
        for candidate in candidates:
            if (identity := self.identity(candidate)) not in self.seen:
                self.seen.add(identity)
                yield candidate
