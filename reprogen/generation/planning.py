"""From a model's pairs to the changes in a folder."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Sequence
from pathlib import Path

from ..model.reproducer import Omission, Script
from ..script.folder import Plan, plan_update
from ..script.layout import SHARED_HARNESS
from ..script.locating import script_name
from ..script.render import Renderer
from ..system.errors import ReprogenError, describe
from .assemble import assemble
from .inventory import Inventory, Progress
from .settings import Settings
from .supplied_earlier import with_what_was_supplied


def plan_scripts(
    inventory: Inventory,
    folder: Path,
    settings: Settings,
    *,
    only: Sequence[str] = (),
    template_dir: Path | None = None,
    shared_harness: bool = False,
    progress: Progress = lambda _: None,
) -> tuple[list[Path], Plan]:
    """The scripts' paths, and the changes to `folder`. Kernels that fail join the omissions."""
    pairs = {
        name: pair for name, pair in inventory.pairs.items() if _matches(name, only)
    }
    if only and not pairs:
        raise ReprogenError(
            f"--only {' '.join(only)} matches no script. `reprogen list` shows their names."
        )
    known = sorted(
        {name for pair in inventory.pairs.values() for name in pair.variables}
    )
    if unknown := [name for name in settings.values if name not in known]:
        raise ReprogenError(
            f"--var {unknown[0]}: the model's variables are: {', '.join(known) or 'none'}."
        )
    renderer = Renderer(template_dir)
    files: dict[str, str | bytes] = {}
    for index, (name, pair) in enumerate(pairs.items(), 1):
        progress(f"writing {name} ({index} of {len(pairs)})")
        try:
            own = inventory.settings.get(name, settings)
            own = with_what_was_supplied(own, pair, folder / name)
            reproducer, beside = assemble(pair, name, own)
            files |= {**beside, name: renderer.render(reproducer, shared_harness)}
        except ReprogenError:
            raise
        except Exception as error:
            reason = f"can't be analysed: {describe(error)}"
            omission = Omission(pair.relax_func, pair.prim_func, reason, failed=True)
            inventory.omissions.append(omission)
    if settings.databases.members and not settings.databases.has_served:
        warnings.warn(
            "no database has a record for any of these kernels and this kind of target",
            stacklevel=2,
        )
    if shared_harness and files:
        files[SHARED_HARNESS] = renderer.shared_harness()
    failed = {
        (each.relax_func, each.name) for each in inventory.omissions if each.failed
    }

    def may_remove(path: Path, old: Script) -> bool:
        has_failed = (old.pair.relax_func, old.pair.prim_func) in failed
        return _matches(script_name(path.name), only) and not has_failed

    plan = plan_update(folder, files, inventory.models, may_remove)
    names = [plan.renamed.get(name, name) for name in pairs if name in files]
    return [folder / name for name in names], plan


def _matches(name: str, patterns: Sequence[str]) -> bool:
    forms = name, name.removesuffix(".py")
    return not patterns or any(
        fnmatch.fnmatchcase(f, p) for f in forms for p in patterns
    )
