"""A comparison as one HTML page, with each ratio and its interval drawn."""

from __future__ import annotations

import math

from ..harness.spec import Record
from ..suite.page import render_page
from .text import comparison_notes, comparison_rows


def comparison_html(comparison: Record) -> str:
    entries = [*comparison["kernels"], *filter(None, [comparison["model"]])]
    ratios = [entry.get("ratio", 1) for entry in entries]
    reach = 1.2 * max(
        1 + comparison["threshold"], *ratios, *(1 / ratio for ratio in ratios)
    )

    def place(ratio: float) -> float:
        """Percent of the width, on a log scale."""
        return round(50 + 50 * max(-1, min(1, math.log(ratio, reach))), 1)

    return render_page(
        "comparison.html.j2",
        entries=entries,
        rows=comparison_rows(comparison),
        notes=comparison_notes(comparison),
        threshold=comparison["threshold"],
        reach=reach,
        place=place,
    )
