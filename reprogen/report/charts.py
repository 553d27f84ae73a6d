"""The geometry of the report's charts. The template draws it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 64, 24, 12, 44

Point = tuple[float, float]


@dataclass
class Chart:
    """Log-log, in pixels."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    roof: list[Point] = field(default_factory=list)


def chart(
    title: str,
    labels: tuple[str, str],
    series: Mapping[str, Sequence[Point]],
    y_format: Callable[[float], str] = "{:g}".format,
    roof: Sequence[Point] = (),
) -> Chart:
    points = [point for each in [*series.values(), roof] for point in each]
    to_x, x_ticks = _axis([x for x, _ in points], LEFT, WIDTH - RIGHT)
    to_y, y_ticks = _axis([y for _, y in points], HEIGHT - BOTTOM, TOP)
    return Chart(
        title,
        *labels,
        {
            name: [(to_x(x), to_y(y)) for x, y in sorted(each)]
            for name, each in series.items()
        },
        [(to_x(tick), f"{tick:g}") for tick in x_ticks],
        [(to_y(tick), y_format(tick)) for tick in y_ticks],
        [(to_x(x), to_y(y)) for x, y in roof],
    )


def _axis(
    values: Sequence[float], start: float, end: float
) -> tuple[Callable[[float], float], list[float]]:
    low = math.floor(math.log10(min(values)))
    high = max(math.ceil(math.log10(max(values))), low + 1)

    def place(value: float) -> float:
        return round(
            start + (math.log10(value) - low) / (high - low) * (end - start), 1
        )

    return place, [10.0**power for power in range(low, high + 1)]
