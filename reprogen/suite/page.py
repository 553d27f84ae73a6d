"""A suite's result as one HTML page that needs no network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2

from ..harness.spec import Record, spell
from ..harness.summary import format_rate, format_seconds
from . import charts
from .ranking import timed_rows
from .text import check_of, devices_of, first_line

_MOST_SERIES = 8  # the colours that can be told apart


def render_page(template: str, **values: Any) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("reprogen.templates", ""),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
    )
    jinja.filters.update(
        seconds=format_seconds,
        spell=spell,
        rate=format_rate,
        check=check_of,
        first_line=first_line,
    )
    return jinja.get_template(template).render(frame=charts, **values)


def as_html(suite: Record) -> str:
    return render_page(
        "report.html.j2",
        suite=suite,
        devices=devices_of(suite),
        anchors={
            result["script"]: f"k{index}"
            for index, result in enumerate(suite["results"])
        },
        scaling=list(_scaling(suite)),
        rooflines=list(_rooflines(suite)),
    )


def _scaling(suite: Record) -> Iterator[charts.Chart]:
    """For each Relax function and variable, the slowest kernels' times against it."""
    groups: dict[tuple[str, str], dict[str, list[charts.Point]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in suite["results"]:
        for row in (row for row in timed_rows(result) if row["median"]):
            name = result["script"] + (
                f" (case {row['case'] + 1})" if row["case"] else ""
            )
            for variable, value in row["variables"].items():
                groups[result["relax_func"] or "uncalled", variable][name].append(
                    (value, row["median"])
                )
    for (function, variable), series in sorted(groups.items()):
        varied = [name for name in series if len({x for x, _ in series[name]}) > 1]
        slowest = sorted(varied, key=lambda name: -max(y for _, y in series[name]))[
            :_MOST_SERIES
        ]
        if slowest:
            cut = (
                f" (the slowest {len(slowest)} of {len(varied)})"
                if len(varied) > len(slowest)
                else ""
            )
            title = f"{function}: time against {variable}{cut}"
            yield charts.chart(
                title,
                (variable, "median time"),
                {n: series[n] for n in slowest},
                format_seconds,
            )


def _rooflines(suite: Record) -> Iterator[charts.Chart]:
    groups: dict[tuple[str, float, float], dict[str, list[charts.Point]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in suite["results"]:
        for row in timed_rows(result):
            if row.get("peak_gb_per_s") and row["gflop_per_s"] and row["bytes"]:
                key = (
                    result["environment"]["device"],
                    row["peak_gb_per_s"],
                    row["peak_gflop_per_s"],
                )
                groups[key][result["script"]].append(
                    (row["flops"] / row["bytes"], row["gflop_per_s"])
                )
    for (device, memory, compute), series in sorted(groups.items()):
        ridge, xs = compute / memory, [x for each in series.values() for x, _ in each]
        left, right = min(*xs, ridge / 10), max(*xs, ridge * 4)
        roof = [(left, left * memory), (ridge, compute), (right, compute)]
        title = f"{device}: {memory:g} GB/s, {compute / 1e3:g} TFLOP/s"
        yield charts.chart(title, ("FLOP per byte", "GFLOP/s"), series, roof=roof)
