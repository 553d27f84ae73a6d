"""How long the kernel takes, by the device's own timer."""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

from .spec import Record, Sample

# Vendors' peaks: memory in GB/s, then dense TFLOP/s in float32 and on float16 tensor cores.
PEAKS = {
    "Tesla T4": (320, 8.1, 65),
    "NVIDIA L4": (300, 30.3, 121),
    "NVIDIA GeForce RTX 3070": (448, 20.3, 81.3),
    "NVIDIA GeForce RTX 3090": (936, 35.6, 142),
    "NVIDIA GeForce RTX 4090": (1008, 82.6, 330),
    "NVIDIA A100-SXM4-40GB": (1555, 19.5, 312),
    "NVIDIA A100-SXM4-80GB": (2039, 19.5, 312),
    "NVIDIA H100 80GB HBM3": (3350, 67, 989),
    "NVIDIA H200": (4800, 67, 989),
}
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache


def time_kernel(
    lib: Any, tensors: list[Any], device: Any, options: argparse.Namespace
) -> Record:
    """Warm up, then repeat until the median is known to 0.5% or --max-time has passed."""
    flush = {"cache_flush_bytes": FLUSH_BYTES} if options.cold else {}

    def batch(number: int, repeat: int, **extra: int) -> list[float]:
        timer = lib.time_evaluator(
            "main", device, number=number, repeat=repeat, **extra
        )
        return list(map(float, timer(*tensors).results))

    start, times, stable = time.monotonic(), batch(1, 3, **flush), False
    once, number = max(min(times), 1e-7), 1
    if 3 * once < options.max_time:  # else those three are all there is time for
        [once] = batch(int(min(0.025 / once, 1000)) + 1, 1)
        # The flush comes once per repeat, so a cold repeat is one run.
        number = 1 if options.cold else int(min(1e-3 / max(once, 1e-9), 10000)) + 1
        repeat, times = (
            int(min(max(options.max_time / (4 * number * once + 1e-9), 3), 10)),
            [],
        )
        while not times or (not stable and time.monotonic() - start < options.max_time):
            times += batch(number, repeat, **flush)
            stable = len(times) >= 20 and spread(times) / len(times) ** 0.5 < 0.005
    return statistics_of(times) | {
        "stable": stable,
        "runs_per_time": number,
        "cold": options.cold,
    }


def statistics_of(times: list[float]) -> Record:
    median, deviation = statistics.median(times), statistics.pstdev(times)
    return {
        "times": times,
        "median": median,
        "spread": spread(times),
        "deviation": deviation,
    }


def spread(times: list[float]) -> float:
    """The interquartile range, as a share of the median."""
    low, median, high = statistics.quantiles(times * 2, method="inclusive")
    return (high - low) / median if median else 0.0


def rates(sample: Sample, seconds: float, device_name: str) -> Record:
    moved, flops = sample.fact("bytes"), sample.fact("flops")
    memory, single, half = PEAKS.get(device_name, (None, 0, 0))
    narrow = any(arg["dtype"] in ("float16", "bfloat16") for arg in sample.args)
    return {
        "bytes": moved,
        "flops": flops,
        "gb_per_s": moved / seconds / 1e9 if seconds else None,
        "gflop_per_s": flops / seconds / 1e9 if flops and seconds else None,
        "peak_gb_per_s": memory,
        "peak_gflop_per_s": (half if narrow else single) * 1e3 or None,
    }
