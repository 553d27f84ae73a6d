"""`upgrade`: a stored script under the current format, analysis and harness."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..kernel.analysing import VERSION
from ..kernel.refit import arguments_fit, reanalysed, refitted
from ..kernel.text.digest import checksum
from ..model.reproducer import Reproducer
from ..script.layout import shares_harness
from ..script.locating import shared_harness_of, text_if_readable
from ..script.read import read
from ..script.render import Renderer
from ..script.replacing import replace_script
from ..script.rewrite import may_lose_own_text, rewritten
from ..script.seal import is_same_script, is_unedited, with_licence_of
from ..script.supplied import supplied_arrays
from ..system.errors import ReprogenError, describe
from ..system.files import read_text


@dataclass(frozen=True)
class Upgrade:
    path: Path
    changed: bool
    backup: Path | None = None
    """The old file, where it may hold text that the new one lacks."""


def upgrade(scripts: Mapping[Path, str]) -> Iterator[Upgrade | ReprogenError]:
    """Each script, then each harness that they share. An error stops none of the others."""
    shared = {
        shared_harness_of(p) for p, text in scripts.items() if shares_harness(text)
    }
    for path in [*scripts, *sorted(shared)]:
        try:
            yield (
                _upgrade_script(path, scripts[path])
                if path in scripts
                else _upgrade_harness(path)
            )
        except ReprogenError as error:
            yield error


def _upgrade_script(path: Path, text: str) -> Upgrade:
    """What isn't a constant that has to change, or the harness, stays word for word."""
    old = read(text, str(path))
    try:
        new = _up_to_date(old, path)
    except RecursionError:
        raise ReprogenError(
            f"{path}: an expression of its KERNEL is nested too deeply. Split it up."
        ) from None
    fresh = rewritten(text, old, new, shares_harness(text))
    clean = Renderer().render(new, shares_harness(text))
    if is_same_script(fresh, clean):  # then only a formatter has been at it
        fresh = with_licence_of(text, clean)
    return _store(path, fresh, may_lose_own_text(text))


def _upgrade_harness(path: Path) -> Upgrade:
    text = text_if_readable(path)
    back_up = path.exists() and not is_unedited(text)
    return _store(path, with_licence_of(text, Renderer().shared_harness()), back_up)


def _up_to_date(old: Reproducer, path: Path) -> Reproducer:
    """With INPUT_ARGS and ANALYSIS that fit its kernel and today's analysis."""
    current = old.analysis.version >= VERSION
    same_kernel = old.analysis.checksum == checksum(old.pair.kernel)
    if current and same_kernel and len(old.analysis.cases) == len(old.pair.cases):
        return old
    supplied = supplied_arrays(old.inputs, path) if old.inputs else {}
    try:
        if arguments_fit(old):
            return reanalysed(old, supplied)
        return refitted(old, old.pair.kernel, supplied)
    except (SyntaxError, ValueError, LookupError, NameError) as error:
        raise ReprogenError(
            f"{path}: its KERNEL can't be analysed ({describe(error)}). Fix that first."
        ) from None


def _store(path: Path, new: str, back_up: bool) -> Upgrade:
    old = text_if_readable(path)
    if new == old == read_text(path):
        return Upgrade(path, changed=False)
    backup = replace_script(path, new, back_up and new != old)
    return Upgrade(path, changed=True, backup=backup)
