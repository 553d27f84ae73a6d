"""A comparison for a terminal, and as Markdown for a pull request."""

from __future__ import annotations

from dataclasses import dataclass

from ..model.changes import Comparison, Ratio, SampleComparison, SpeedVerdict
from ..system.errors import headline
from .diff_text import title_of
from .formatting import (
    align,
    format_device,
    format_seconds,
    format_sizes,
    markdown_text,
    within_a_comment,
)

COLUMNS = ["kernel", "at", "old", "new", "new / old", "interval", "verdict"]


@dataclass(frozen=True)
class Row:
    name: str
    verdict: SpeedVerdict
    at: str = ""
    sample: SampleComparison | None = None
    change: Ratio | None = None
    error: str | None = None

    @property
    def cells(self) -> list[str]:
        times, ratio = ["", ""], ["", ""]
        if sample := self.sample:
            times = [
                format_seconds(sample.old_seconds),
                format_seconds(sample.new_seconds),
            ]
        if change := self.change:
            low, high = change.interval
            upper = f"{high:.3g}" if high >= 10 else f"{high:.3f}"
            ratio = [f"{change.ratio:.3f}", f"{low:.3f} to {upper}"]
        verdict = (
            f"{self.verdict}: {headline(self.error)}" if self.error else self.verdict
        )
        return [self.name, self.at, *times, *ratio, str(verdict)]


def comparison_rows(comparison: Comparison) -> list[Row]:
    rows = []
    for kernel in comparison.kernels:
        name = title_of(kernel.old, kernel.new)
        if worst := kernel.worst:
            at = format_sizes(worst.variables)
            if len({sample.schedule for sample in kernel.samples}) > 1:
                at = f"{worst.schedule} {at}".strip()
            rows.append(Row(name, kernel.verdict, at, worst, worst.change))
        else:
            rows.append(Row(name, kernel.verdict, error=kernel.error))
    if model := comparison.model:
        rows.append(Row("weighted model", model.verdict, change=model))
    return rows


def comparison_counts(comparison: Comparison) -> str:
    counts = [
        f"{count} {verdict}" for verdict, count in sorted(comparison.counts.items())
    ]
    return f"{', '.join(counts)} (threshold {comparison.threshold * 100:g}%)"


def comparison_notes(comparison: Comparison) -> list[str]:
    devices = {*comparison.old_devices, *comparison.new_devices}
    notes = sorted(f"Device: {format_device(device)}" for device in devices)
    return notes + [f"Warning: {warning}" for warning in comparison.warnings]


def comparison_lines(comparison: Comparison) -> list[str]:
    table = align([COLUMNS, *(row.cells for row in comparison_rows(comparison))])
    return [*table, "", *comparison_notes(comparison), comparison_counts(comparison)]


def comparison_markdown(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    table = [line(COLUMNS), "|---" * len(COLUMNS) + "|"]
    rows = comparison_rows(comparison)
    rows.sort(key=lambda row: row.verdict is SpeedVerdict.SAME)  # the end may be cut
    table += [line(row.cells) for row in rows]
    notes = map(markdown_text, comparison_notes(comparison))
    parts = [f"### {comparison_counts(comparison)}", *notes, "\n".join(table)]
    return within_a_comment("\n\n".join(parts) + "\n")
