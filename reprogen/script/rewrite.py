"""Changes a stored script in place, so that text of its user's or its template's stays."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from ..model.reproducer import Reproducer
from .constants import constants_of
from .format1 import is_of_format_1
from .layout import HARNESS_END, HARNESS_START, LICENCE_LINE, split_at_marker
from .read import assignments_in
from .render import Renderer, harness_text
from .seal import is_unedited, sealed, unsealed, with_licence_of

_HARNESS = re.compile(rf"(?ms)^{HARNESS_START}.*^{HARNESS_END}")


def rewritten(text: str, old: Reproducer, new: Reproducer, shared: bool) -> str:
    """`text` holds `old`. All but its harness, and the constants that differ, stays.

    A script of format 1 is written anew: keep a copy if `may_lose_own_text`.
    """
    if is_of_format_1(text):
        return with_licence_of(text, Renderer().render(new, shared))
    return _with_harness(
        _with_licence_line(with_constants(text, old, new)), new, shared
    )


def with_constants(text: str, old: Reproducer, new: Reproducer) -> str:
    """`text` holds `old`. The constants in which `new` differs are written anew."""
    before, after = constants_of(old), constants_of(new)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    return _keeping_seal(text, lambda body: _reassigned(body, new, changed))


def _with_licence_line(text: str) -> str:
    """Where the built-in template has it. Scripts from before release 0.2.0 lack it."""
    old, new = '\n# ///\n"""', f'\n# ///\n\n{LICENCE_LINE}\n"""'
    return _keeping_seal(text, lambda body: body.replace(old, new, 1))


def _with_harness(text: str, reproducer: Reproducer, shared: bool) -> str:
    """With today's harness, or the import of a shared one, in place of what is there."""

    def change(body: str) -> str:
        upper, lower = split_at_marker(body)
        if found := _HARNESS.search(lower):
            harness = harness_text(reproducer, shared)
            return upper + lower[: found.start()] + harness + lower[found.end() :]
        fresh = unsealed(Renderer().render(reproducer, shared))
        return upper + split_at_marker(fresh)[1]

    return _keeping_seal(text, change)


def may_lose_own_text(text: str) -> bool:
    """Whether `rewritten` could drop something that reprogen didn't write."""
    return not _HARNESS.search(split_at_marker(text)[1]) or not is_unedited(text)


def _keeping_seal(text: str, change: Callable[[str], str]) -> str:
    """An edited script stays marked as edited."""
    body = unsealed(text)
    if (changed := change(body)) == body:
        return text
    return sealed(changed) if is_unedited(text) else changed.rstrip() + "\n"


def _reassigned(text: str, new: Reproducer, names: set[str]) -> str:
    upper, lower = split_at_marker(text)
    fresh = Renderer().upper_part(new)
    fresh_lines, fresh_nodes = fresh.split("\n"), assignments_in(fresh)
    order = list(fresh_nodes)
    for name in [*(n for n in order if n in names), *sorted(names - set(order))]:
        lines, nodes = upper.split("\n"), assignments_in(upper)
        if name in nodes and name in fresh_nodes:
            start, end = _span(nodes[name])
            added = fresh_lines[slice(*_span(fresh_nodes[name]))]
        elif name in nodes:
            start, end = _span(nodes[name])
            added = []
            if not lines[start - 1]:  # the blank line before it goes too
                start -= 1
        elif name in fresh_nodes:
            # It goes after the constant before it, with what lies between them.
            earlier = [n for n in order[: order.index(name)] if n in nodes][-1]
            start = end = _span(nodes[earlier])[1]
            previous = fresh_nodes[order[order.index(name) - 1]]
            added = fresh_lines[_span(previous)[1] : _span(fresh_nodes[name])[1]]
        else:
            continue
        upper = "\n".join(lines[:start] + added + lines[end:])
    return upper + lower


def _span(node: ast.Assign) -> tuple[int, int]:
    """Its lines, as a slice counts them."""
    return node.lineno - 1, node.end_lineno or node.lineno
