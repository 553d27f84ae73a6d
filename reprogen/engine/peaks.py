"""The nominal peak rates of some cards, beside a kernel's measured ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..model.reproducer import Reproducer
from ..model.result import Measurement, Result


class Card(NamedTuple):
    l2_mib: int
    gb_per_s: int
    tflops: float
    """In float32."""
    half_tflops: float
    """Of the tensor cores on float16, summed in float32."""
    half_sum_tflops: float


CARDS = {
    "Tesla T4": Card(4, 320, 8.1, 65, 65),
    "NVIDIA L4": Card(48, 300, 30.3, 121, 121),
    "NVIDIA GeForce RTX 3070": Card(4, 448, 20.3, 40.6, 81.3),
    "NVIDIA GeForce RTX 3090": Card(6, 936, 35.6, 71, 142),
    "NVIDIA GeForce RTX 4090": Card(72, 1008, 82.6, 165, 330),
    "NVIDIA A100-SXM4-40GB": Card(40, 1555, 19.5, 312, 312),
    "NVIDIA A100-SXM4-80GB": Card(40, 2039, 19.5, 312, 312),
    "NVIDIA H100 80GB HBM3": Card(50, 3350, 67, 989, 989),
    "NVIDIA H200": Card(50, 4800, 67, 989, 989),
}


def with_peaks(result: Result, analysed: Callable[[], Reproducer]) -> Result:
    """`analysed` is called only for a card that is known."""
    card = CARDS.get(result.environment.device or "")
    if not card or not any(row.timing for row in result.measurements):
        return result
    reproducer = analysed()
    rows = (_with_peaks(row, card, reproducer) for row in result.measurements)
    return replace(result, measurements=tuple(rows))


def _with_peaks(row: Measurement, card: Card, reproducer: Reproducer) -> Measurement:
    if not row.timing:
        return row
    tflops = card.tflops
    if any("float16" in arg.dtype for arg in reproducer.pair.cases[row.case].args):
        sums_in_half = reproducer.analysis.cases[row.case].sums_in_half
        tflops = card.half_sum_tflops if sums_in_half else card.half_tflops
    # What fits the cache isn't limited by the memory's rate.
    is_from_memory = row.timing.cold or (row.timing.bytes or 0) > card.l2_mib << 20
    memory = card.gb_per_s if is_from_memory else None
    timing = replace(row.timing, peak_gb_per_s=memory, peak_gflop_per_s=tflops * 1e3)
    return replace(row, timing=timing)
