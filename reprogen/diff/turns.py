"""Times two builds of a kernel in alternation, so that the machine's noise falls on both."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import statistics
import time
from collections.abc import Iterator
from typing import Any, TextIO

from ..harness.inputs import to_device
from ..harness.spec import Record
from ..harness.timing import statistics_of
from ..suite.job import SuiteTrial

_REALLOCATE_BELOW = 32 << 20
_LEAST_TURNS, _MOST_TURNS = 12, 400


def send(stream: TextIO, message: object) -> None:
    print(json.dumps(message), file=stream, flush=True)


class TurnTrial(SuiteTrial):
    """Runs in a worker. Times one turn whenever the referee says so."""

    stream: TextIO | None = None

    def time(self, lib: Any, tensors: list[Any], device: Any) -> Record:
        if self.stream is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(self.options.referee)
            self.stream = connection.makefile("rw")
        assert self.stream
        flush = {"cache_flush_bytes": 256 << 20} if self.options.cold else {}
        once = lib.time_evaluator("main", device, number=1, repeat=1)(*tensors).mean
        number = 1 if flush else int(min(3e-4 / max(once, 1e-8), 10000)) + 1
        timer = lib.time_evaluator(
            "main", device, number=number, repeat=3 if once < 0.02 else 1, **flush
        )
        values = [t.numpy() if hasattr(t, "numpy") else t for t in tensors]
        small = sum(getattr(v, "nbytes", 0) for v in values) < _REALLOCATE_BELOW
        times: list[float] = []
        self.step(None, "waiting for the other side")
        send(self.stream, len(self.result["measurements"]))
        with _on_one_core():
            while self.stream.readline().strip() == "true":
                self.step("run", "timing the kernel")
                # Where the buffers lie is worth several percent: let that vary, too.
                tensors = to_device(values, device) if small else tensors
                times.append(statistics.median(timer(*tensors).results))
                self.step(None, "waiting for the other side")
                send(self.stream, None)
        return statistics_of(times or [once]) | {
            "turns": len(times),
            "cold": bool(flush),
        }


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    """Both sides on the same one: cores differ in what else runs there."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def referee(streams: list[TextIO | None], seconds: float) -> None:
    """Give the two sides turns on each sample that both reach, in the order A B B A."""

    def listen(side: int) -> Any:
        stream = streams[side]
        with contextlib.suppress(OSError):
            if stream and (line := stream.readline()):
                return json.loads(line)
        streams[side] = None
        return None

    def tell(side: int, go: bool) -> Any:
        with contextlib.suppress(OSError):
            if stream := streams[side]:
                send(stream, go)
        return listen(side)

    samples = [listen(0), listen(1)]
    while waiting := [side for side in (0, 1) if streams[side]]:
        first = min(samples[side] for side in waiting)
        ready = [side for side in waiting if samples[side] == first]
        deadline = time.monotonic() + seconds
        for turn in range(_MOST_TURNS if len(ready) == 2 else 0):
            for side in (0, 1) if turn % 2 else (1, 0):
                tell(side, True)
            if not all(streams) or (
                turn + 1 >= _LEAST_TURNS and time.monotonic() > deadline
            ):
                break
        for side in ready:
            samples[side] = tell(side, False)
