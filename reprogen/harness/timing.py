"""Timing"""

from __future__ import annotations

import time
from typing import Any

from .lazy import np
from .samples import Sample
from .trial import Record

FLUSH_BYTES = 256 << 20  # twice the largest L2 cache


def time_until_stable(evaluator: Any, tensors: list[Any], options: Any) -> Record:
    """Warms up, then repeats until the median is known to 0.5% or --max-time is up."""
    flush = FLUSH_BYTES if options.cold else 0

    def batch(number: int, repeat: int, flush: int) -> list[float]:
        timer = evaluator(number=number, repeat=repeat, cache_flush_bytes=flush)
        return [float(seconds) for seconds in timer(*tensors).results]

    deadline = time.monotonic() + options.max_time
    number, stable = 1, False
    times = batch(number, 3, flush)
    once = max(min(times), 1e-7)
    if 3 * once < options.max_time:  # else there is time for those three alone
        [once] = batch(int(min(0.025 / once, 1000)) + 1, 1, 0)  # 25 ms of warm-up
        once = max(once, 1e-9)
        if not options.cold:  # each time is the mean over 1 ms
            number = int(min(1e-3 / once, 10000)) + 1
        repeat = int(np.clip(options.max_time / (4 * number * once), 3, 10))
        times = batch(number, repeat, flush)
        while not stable and time.monotonic() < deadline:
            times += batch(number, repeat, flush)
            stable = len(times) >= 20 and spread(times) / len(times) ** 0.5 < 0.005
    return {"times": times, "stable": stable, "runs_per_time": number}


def spread(times: list[float]) -> float:
    low, median, high = np.percentile(times, [25, 50, 75])
    return float((high - low) / median) if median else 0.0


def add_statistics(sample: Sample) -> None:
    row, times = sample.row, sample.row["times"]
    median = float(np.median(times))
    row.update(median=median, spread=spread(times))
    row["deviation"] = float(np.std(times))
    row.update(bytes=sample.bytes, flops=sample.flops, ran=True)
    for rate, amount in ("gb_per_s", sample.bytes), ("gflop_per_s", sample.flops):
        row[rate] = amount / median / 1e9 if amount and median else None
