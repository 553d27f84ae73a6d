"""Lets two builds of a kernel take turns, so that the machine's noise falls on both.

Each side is a `TurnTimer` in a worker.
"""

from __future__ import annotations

import json
import time
from typing import TextIO

# With fewer, trimming leaves too little for an interval. More would gain little.
_LEAST_TURNS, _MOST_TURNS = 12, 400


class _Side:
    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream
        self.sample = 0
        """The number of the sample that it is ready to time."""
        self._exchange(None)

    def take_turn(self) -> None:
        self._exchange(True)

    def move_on(self) -> None:
        self._exchange(False)

    def _exchange(self, message: bool | None) -> None:
        if self.stream is None:
            return
        try:
            if message is not None:
                print(json.dumps(message), file=self.stream, flush=True)
            self.sample = json.loads(self.stream.readline()) or self.sample
        except (OSError, ValueError):  # it has ended, and its result says how
            self.stream = None


def referee(streams: list[TextIO | None], seconds: float) -> None:
    """Give the two sides turns on each sample that both reach."""
    sides = [_Side(stream) for stream in streams]
    while waiting := [side for side in sides if side.stream]:
        first = min(side.sample for side in waiting)
        ready = [side for side in waiting if side.sample == first]
        if len(ready) == 2:
            _alternate(ready, time.monotonic() + seconds)
        for side in ready:
            side.move_on()


def _alternate(sides: list[_Side], deadline: float) -> None:
    """In the order B A, A B, B A and so on."""
    for turn in range(1, _MOST_TURNS + 1):
        sides = sides[::-1]
        for side in sides:
            side.take_turn()
        enough = turn >= _LEAST_TURNS and time.monotonic() > deadline
        if enough or not all(side.stream for side in sides):
            return
