"""Ways to time a kernel other than the script's. Each runs in a worker."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from ..harness.device import Device
from ..harness.timing import FLUSH_BYTES
from ..harness.trial import Record, Trial
from ..harness.unscheduled import to_device

# Bytes. Where small tensors lie moves their time, and copying large ones would be slow.
_REALLOCATE_BELOW = 32 << 20


@dataclass(frozen=True)
class FixedTimer:
    """One call of TVM's time_evaluator. The defaults time a single run."""

    number: int = 1
    repeat: int = 1
    min_repeat_ms: int = 0
    f_preproc: str = ""

    def __call__(self, device: Device, evaluator: Any, values: Record) -> Record:
        timer, tensors = (
            evaluator(**vars(self)),
            to_device(values, device.handle).values(),
        )
        times = [float(seconds) for seconds in timer(*tensors).results]
        return {"times": times, "cold": bool(self.f_preproc)}


class TurnTimer:
    """Times one turn whenever the referee at a Unix socket says so.

    It sends the sample's number, then null after each turn. It is sent true for a turn
    and false to go on to the next sample.
    """

    def __init__(self, referee: str) -> None:
        self.referee = referee
        self.stream: TextIO | None = None

    def __call__(self, device: Device, evaluator: Any, values: Record) -> Record:
        if self.stream is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(self.referee)
            self.stream = connection.makefile("rw")
        trial, tensors = device.trial, to_device(values, device.handle).values()
        cold, once = trial.options.cold, evaluator(number=1, repeat=1)(*tensors).mean
        timer = evaluator(
            number=1 if cold else int(min(3e-4 / max(once, 1e-8), 10000)) + 1,
            repeat=3 if once < 0.02 else 1,
            cache_flush_bytes=FLUSH_BYTES if cold else 0,
        )
        small = (
            sum(getattr(v, "nbytes", 0) for v in values.values()) < _REALLOCATE_BELOW
        )
        times: list[float] = []
        message: int | None = len(trial.result["measurements"])
        with _on_one_core():
            while self._is_our_turn(trial, self.stream, message):
                trial.step("run", "timing the kernel")
                if small:  # where the buffers lie is worth several percent: let it vary
                    tensors = to_device(values, device.handle).values()
                times.append(float(statistics.median(timer(*tensors).results)))
                message = None
        return {"times": times or [float(once)], "turns": len(times), "cold": cold}

    @staticmethod
    def _is_our_turn(trial: Trial, stream: TextIO, message: int | None) -> bool:
        trial.step(None, "waiting for the other side")
        print(json.dumps(message), file=stream, flush=True)
        return stream.readline().strip() == "true"


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    """Both sides on the same one: cores differ in what else runs there."""
    if not hasattr(os, "sched_getaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
