"""Changes a stored script in place, so that text of its user's or its template's stays."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Callable

from ..harness.machine import CUDA_PACKAGES
from ..model.reproducer import Reproducer
from .constants import constants_of
from .layout import FORMAT, HARNESS_END, HARNESS_START, LICENCE_LINE, split_at_marker
from .read import assignments_in, constants_in
from .render import Renderer, harness_text
from .seal import is_unedited, sealed, unsealed

_HARNESS = re.compile(
    rf"(?ms)^{HARNESS_START}.*^(?:{HARNESS_END}|"
    r'    return EXIT_CODES\[result\["status"\]\]\n+(?=\n[^\n]))'  # format 1's end
)
# What has changed around the constants since format 1.
_CHANGES_SINCE_FORMAT_1 = {
    r'(requires-python = ">=3\.10)"': r'\1,<3.15"',
    r'("apache-tvm==.*)\n# +("apache-tvm-ffi==.*)\n# +("numpy")': r"\1 \2 \3",
    r'(?:#     "nvidia-cuda-\w+==13\.\*(.*\n)){4}': rf'#     "{CUDA_PACKAGES[1]}\1',
    r"(==13\.\*; sys_platform) != 'darwin'": r"\1 == 'linux'",
    r"FILE --target llvm    on": "FILE --target native  on",
    r'(125 can\'t be tested here\.)\n"""': r'\1"""',
    r"# fmt: off\n(INPUT_ARGS = \[\n(?: .*\n)*\])": r"\1  # fmt: skip",
    r"(?s)(\nSCHEDULES = \{\n.*?\n\})(?=\n+(REFERENCE = |# fmt: on))": r"\1  # fmt: skip",
    r"# fmt: on\n(?=\n# Worked out|\n# The same kernel)": "",
}
# Its harness as released, without and with the section for supplied values.
_DIGESTS_OF_FORMAT_1 = {"09c317ea4355d04e", "fb7dfda71d1e5c86"}


def with_constants(text: str, old: Reproducer, new: Reproducer) -> str:
    """`text` holds `old`. The constants in which `new` differs are written anew."""
    before, after = constants_of(old), constants_of(new)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    return _keeping_seal(text, lambda body: _reassigned(body, new, changed))


def with_current_format(text: str, reproducer: Reproducer) -> str:
    text = _keeping_seal(text, _with_licence_line)
    if constants_in(split_at_marker(text)[0])["FORMAT"] == FORMAT:
        return text

    def change(body: str) -> str:
        upper, lower = split_at_marker(body)
        for old, new in _CHANGES_SINCE_FORMAT_1.items():
            upper = re.sub(old, new, upper)
        return _reassigned(upper + lower, reproducer, {"FORMAT"})

    return _keeping_seal(text, change)


def with_harness(text: str, reproducer: Reproducer, shared: bool) -> str:
    """With today's harness, or the import of a shared one, in place of what is there."""

    def change(body: str) -> str:
        upper, lower = split_at_marker(body)
        if found := _HARNESS.search(lower):
            harness = harness_text(reproducer, shared)
            return upper + lower[: found.start()] + harness + lower[found.end() :]
        fresh = unsealed(Renderer().render(reproducer, shared))
        return upper + split_at_marker(fresh)[1]

    return _keeping_seal(text, change)


def harness_may_hold_own_text(text: str) -> bool:
    """Whether `with_harness` could drop something that reprogen didn't write."""
    found = _HARNESS.search(split_at_marker(text)[1])
    if not found or not is_unedited(text):
        return True
    digest = hashlib.sha256(found[0].encode()).hexdigest()[:16]
    return not found[0].endswith(HARNESS_END) and digest not in _DIGESTS_OF_FORMAT_1


def _with_licence_line(body: str) -> str:
    """Where the built-in template has it. Scripts from before release 0.2.0 lack it."""
    return body.replace('\n# ///\n"""', f'\n# ///\n\n{LICENCE_LINE}\n"""', 1)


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
