"""Diffs and comparisons for a terminal, and as Markdown for a pull request."""

from __future__ import annotations

import re

from ..harness.bug_report import fenced
from ..harness.spec import Record, spell
from ..harness.summary import align, format_seconds
from ..suite.text import first_line


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#@~!$])", r"\\\1", " ".join(text.split()))


def title_of(kernel: Record) -> str:
    return " -> ".join(dict.fromkeys(filter(None, [kernel["old"], kernel["new"]])))


def _headline(diff: Record) -> str:
    return f"{len(diff['kernels'])} of {diff['total']} kernels changed"


def _details(kernel: Record) -> list[str]:
    lines: list[str] = []
    for kind, details in kernel["details"].items():
        lines += (
            details
            if details[0].startswith("@@")
            else [f"{kind}: {line}" for line in details]
        )
    return lines


def diff_lines(diff: Record) -> list[str]:
    lines = []
    for kernel in diff["kernels"]:
        lines += [
            f"{title_of(kernel)}: {', '.join(kernel['changes'])}",
            *(f"    {line}" for line in _details(kernel)),
        ]
    return [
        *lines,
        *(f"not compared: {each['error']}" for each in diff["unreadable"]),
        _headline(diff),
    ]


def diff_markdown(diff: Record) -> str:
    parts = [f"### {_headline(diff)}"]
    for kernel in diff["kernels"]:
        parts.append(
            f"**{_escaped(title_of(kernel))}**: {', '.join(kernel['changes'])}"
        )
        if kernel["details"]:
            parts.append(fenced("\n".join(_details(kernel)), "diff"))
    return (
        "\n\n".join(
            [
                *parts,
                *(
                    f"Not compared: {_escaped(each['error'])}"
                    for each in diff["unreadable"]
                ),
            ]
        )
        + "\n"
    )


def _cells(name: str, entry: Record) -> list[str]:
    times = [
        format_seconds(entry[key]) if key in entry else ""
        for key in ("old_seconds", "new_seconds")
    ]
    ratio = (
        [
            f"{entry['ratio']:.3f}",
            (
                "{:.3f} to {:.3g}".format(*entry["interval"])
                if entry["interval"][1] >= 10
                else "{:.3f} to {:.3f}".format(*entry["interval"])
            ),
        ]
        if "ratio" in entry
        else ["", ""]
    )
    verdict = ": ".join(
        filter(None, [entry["verdict"], first_line(entry.get("error"))])
    )
    return [name, spell(entry.get("variables", {})), *times, *ratio, verdict]


def comparison_rows(comparison: Record) -> list[list[str]]:
    rows = [["kernel", "at", "old", "new", "new / old", "interval", "verdict"]]
    rows += [_cells(title_of(kernel), kernel) for kernel in comparison["kernels"]]
    return rows + (
        [_cells("weighted model", comparison["model"])] if comparison["model"] else []
    )


def comparison_notes(comparison: Record) -> list[str]:
    """The counts first."""
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in sorted(comparison["summary"].items())
    )
    devices = sorted({*comparison["devices"]["old"], *comparison["devices"]["new"]})
    notes = [
        f"Device: {d}" + (": not GPU times" if d.startswith("CPU") else "")
        for d in devices
    ]
    return [
        f"{counts} (threshold {comparison['threshold'] * 100:g}%)",
        *notes,
        *(f"Warning: {w}" for w in comparison["warnings"]),
    ]


def comparison_lines(comparison: Record) -> list[str]:
    counts, *notes = comparison_notes(comparison)
    return [*align(comparison_rows(comparison)), "", *notes, counts]


def comparison_markdown(comparison: Record) -> str:
    counts, *notes = comparison_notes(comparison)
    head, *rows = (
        "| " + " | ".join(map(_escaped, row)) + " |"
        for row in comparison_rows(comparison)
    )
    return (
        "\n\n".join(
            [
                f"### {counts}",
                "\n".join([head, "|---" * 7 + "|", *rows]),
                *map(_escaped, notes),
            ]
        )
        + "\n"
    )
