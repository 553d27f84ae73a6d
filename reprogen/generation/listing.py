"""`list`: the pairs of a model, or of scripts, which are read and not executed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..model.reproducer import Omission, Pair
from ..script.locating import holds_script, script_name, scripts_in
from ..script.read import read_file
from ..system.errors import ReprogenError

Listing = tuple[dict[str, Pair], list[Omission]]
"""Each pair by the name of its script, and what has no script."""


def list_source(
    source: str | None,
    input_shapes: Mapping[str, Sequence[int]],
    say: Callable[[str], None],
) -> Listing:
    if source not in (None, "-"):
        path = Path(str(source))
        if path.is_dir():
            return _list_folder(path)
        if holds_script(path):
            return {script_name(path.name): read_file(path).pair}, []
    from .inventory import take_inventory  # slow to import

    inventory = take_inventory([source], input_shapes, progress=say)
    return inventory.pairs, inventory.omissions


def _list_folder(folder: Path) -> Listing:
    pairs, omissions = {}, []
    for path in scripts_in(folder):
        try:
            pairs[script_name(path.name)] = read_file(path).pair
        except ReprogenError as error:
            reason = str(error).removeprefix(f"{path}: ")
            damaged = holds_script(path)
            omissions.append(Omission(None, path.name, reason, failed=damaged))
    if not pairs:
        found = "".join(f" {each}" for each in omissions[:1])
        raise ReprogenError(
            f"{folder}: the folder holds no script that can be read.{found} "
            "Write some with `reprogen generate`."
        )
    return pairs, omissions
