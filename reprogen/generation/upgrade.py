"""`upgrade`: a stored script under the current format, analysis and harness."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..script.layout import is_of_this_format, shares_harness
from ..script.locating import scripts_in, shared_harness_of, text_if_readable
from ..script.opening import ready_to_render
from ..script.read import read
from ..script.render import Renderer
from ..script.replacing import replace_script
from ..script.rewrite import lost_parts, rewritten
from ..script.seal import is_unedited, with_licence_of
from ..system.errors import ReprogenError
from ..system.files import read_text


@dataclass(frozen=True)
class Upgrade:
    path: Path
    changed: bool
    backup: Path | None = None
    """The old file, where it may hold text that the new one lacks."""
    lost: Sequence[str] = ()
    """The parts for which that is so."""


def upgrade(scripts: Mapping[Path, str]) -> Iterator[Upgrade | ReprogenError]:
    """Each script, then each harness that they share.

    An error stops no other script, unless both share a harness of an earlier format.
    """
    shared = {
        shared_harness_of(p) for p, text in scripts.items() if shares_harness(text)
    }
    scripts, fresh, held = _with_their_sharers(scripts, shared), {}, set()
    for path, text in scripts.items():
        try:
            script = ready_to_render(read(text, str(path)), path)
            fresh[path] = rewritten(text, script, script, shares_harness(text))
        except ReprogenError as error:
            yield error
            if shares_harness(text) and not is_of_this_format(text):
                held.add(shared_harness_of(path))
    for harness in sorted(held):
        yield ReprogenError(
            f"{harness}: that script needs it as it is, so none that shares it was upgraded."
        )
    for path in [*fresh, *sorted(shared - held)]:
        try:
            if path not in fresh:
                yield _upgrade_harness(path)
            elif not (shares_harness(fresh[path]) and shared_harness_of(path) in held):
                yield _store(path, fresh[path], lost_parts(scripts[path], fresh[path]))
        except ReprogenError as error:
            yield error


def _with_their_sharers(
    scripts: Mapping[Path, str], harnesses: set[Path]
) -> dict[Path, str]:
    """A script of an older format would no longer run beside the new harness."""
    found, named = dict(scripts), {path.resolve() for path in scripts}
    for harness in sorted(harnesses):
        for path in scripts_in(harness.parent):
            text = text_if_readable(path)
            if (
                path not in named
                and shares_harness(text)
                and not is_of_this_format(text)
            ):
                found[path] = text
    return found


def _upgrade_harness(path: Path) -> Upgrade:
    text = text_if_readable(path)
    lost = ["the harness"] if path.exists() and not is_unedited(text) else []
    return _store(path, with_licence_of(text, Renderer().shared_harness()), lost)


def _store(path: Path, new: str, lost: Sequence[str]) -> Upgrade:
    old = text_if_readable(path)
    if new == old == read_text(path):
        return Upgrade(path, changed=False)
    backup = replace_script(path, new, bool(lost) and new != old)
    return Upgrade(path, changed=True, backup=backup, lost=lost)
