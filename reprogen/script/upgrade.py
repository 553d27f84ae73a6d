"""A stored script under the current format and harness."""

from __future__ import annotations

import ast
from dataclasses import replace

import black

from ..errors import ReprogenError, describe
from ..kernel.analysis import analyse
from ..kernel.digest import func_hash
from .layout import MARKER, is_unedited, unsealed
from .read import read
from .render import Renderer


def upgraded(text: str, name: str, renderer: Renderer) -> str:
    """An edited script keeps its upper part word for word, and stays marked as edited."""
    reproducer = read(text, name)
    if is_unedited(text):
        return renderer.render(reproducer)
    settings = text[: text.rindex(f"\n{MARKER}\n")]
    try:
        if (digest := func_hash(reproducer.pair.kernel)) != reproducer.func_hash:
            given = frozenset(
                reproducer.analysis["cases"][0]["fill"] if reproducer.inputs else ()
            )
            analysis = analyse(
                reproducer.pair, lambda _: list(reproducer.samples), given
            )[1]
            reproducer = replace(reproducer, func_hash=digest, analysis=analysis)
            settings = _assign(
                _assign(settings, "FUNC_HASH", digest), "ANALYSIS", analysis
            )
    except (SyntaxError, ValueError, LookupError, NameError) as error:
        raise ReprogenError(
            f"{name}: the edited kernel doesn't parse or doesn't fit INPUT_ARGS ({describe(error)}). Fix it first."
        ) from None
    fresh = unsealed(renderer.render(reproducer))
    return settings + fresh[fresh.rindex(f"\n{MARKER}\n") :]


def _assign(source: str, name: str, value: object) -> str:
    lines = source.split("\n")
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            lines[node.lineno - 1 : node.end_lineno] = [
                black.format_str(f"{name} = {value!r}", mode=black.Mode()).rstrip()
            ]
            break
    return "\n".join(lines)
