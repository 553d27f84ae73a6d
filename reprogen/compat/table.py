"""Results under the column names of TVM's own benchmark."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..model.result import Result, Status
from ..report.formatting import align, format_sizes
from ..report.suite_text import devices_of
from ..system.errors import ReprogenError, headline

Row = dict[str, Any]


def table_rows(results: Sequence[Result]) -> list[Row]:
    """A row for each timed sample."""
    return [
        {
            "RelaxFunc": result.relax_func,
            "PrimFunc": result.prim_func,
            "InputInfo": format_sizes(row.variables),
            "Time(us)": row.timing.median * 1e6,
            "Std(us)": row.timing.deviation * 1e6,
            "Weight": row.weight,
            "WxTime(ms)": row.weight * row.timing.median * 1e3,
            "Check": row.check.value,
        }
        for result in results
        for row in result.measurements
        if row.timing
    ]


def print_table(
    results: Sequence[Result], sort_by: str | None = None, descending: bool = True
) -> None:
    lines = [f"Device: {device}" for device in devices_of(results)]
    if rows := table_rows(results):
        if sort_by and sort_by not in rows[0]:
            raise ReprogenError(
                f"sort_by is {sort_by!r}. Choose from {', '.join(rows[0])}."
            )
        if sort_by:
            rows.sort(key=lambda row: row[sort_by] or 0, reverse=descending)
        lines += align(
            [list(rows[0]), *(list(map(_cell, row.values())) for row in rows)]
        )
    for result in results:
        if result.status is Status.PASSED:
            lines += [
                f"{result.script} at {format_sizes(row.variables)}: {row.reason}"
                for row in result.measurements
                if not row.timing
            ]
        else:
            stage = (
                f" at stage {result.stage}" if result.status is Status.FAILED else ""
            )
            lines.append(
                f"{result.script}: {result.status}{stage}: {headline(result.error)}"
            )
    print("\n".join(lines))


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value or "-")
