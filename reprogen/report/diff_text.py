"""A diff for a terminal, and as Markdown for a pull request."""

from __future__ import annotations

from ..model.changes import Diff, KernelChange
from .formatting import fenced, markdown_text, within_a_comment

_ROOM = 40_000
"""The characters of a comment that go to the details of all kernels."""


def title_of(old: str | None, new: str | None) -> str:
    return " -> ".join(dict.fromkeys(filter(None, [old, new])))


def diff_lines(diff: Diff) -> list[str]:
    lines = []
    for kernel in diff.kernels:
        lines.append(f"{title_of(kernel.old, kernel.new)}: {', '.join(kernel.changes)}")
        lines += [f"    {line}" for line in _details(kernel)]
    lines += [f"not compared: {each.error}" for each in diff.unreadable]
    return [*lines, _count(diff)]


def diff_markdown(diff: Diff) -> str:
    parts = [f"### {_count(diff)}"]
    lengths = [len("\n".join(_details(kernel))) for kernel in diff.kernels]
    room = _ROOM if sum(lengths) <= _ROOM else _ROOM // len(lengths)
    for kernel in diff.kernels:
        title = markdown_text(title_of(kernel.old, kernel.new))
        parts.append(f"**{title}**: {markdown_text(', '.join(kernel.changes))}")
        if details := _details(kernel):
            text = "\n".join(details)
            if len(text) > room:  # so that every kernel is at least named
                text = text[:room].rpartition("\n")[0] + "\n[... cut ...]"
            parts.append(fenced(text, "diff"))
    parts += [f"Not compared: {markdown_text(each.error)}" for each in diff.unreadable]
    return within_a_comment("\n\n".join(parts) + "\n")


def _count(diff: Diff) -> str:
    return f"{len(diff.kernels)} of {diff.total} kernels changed"


def _details(kernel: KernelChange) -> list[str]:
    lines: list[str] = []
    for kind, details in kernel.changes.items():
        is_unified_diff = details and details[0].startswith("@@")
        lines += details if is_unified_diff else [f"{kind}: {line}" for line in details]
    return lines
