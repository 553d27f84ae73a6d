"""`list`: the pairs of a model, or of scripts, which are read and not executed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..errors import ReprogenError
from ..files import read_text
from ..model.reproducer import Omission, Pair
from ..script.finding import scripts_in
from ..script.read import is_script, read_file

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
        if path.suffix == ".py" and path.is_file() and is_script(read_text(path)):
            return {path.name: read_file(path).pair}, []
    from ..generation.inventory import take_inventory  # slow to import

    inventory = take_inventory([source], input_shapes, progress=say)
    return inventory.pairs, inventory.omissions


def _list_folder(folder: Path) -> Listing:
    if not (paths := scripts_in(folder)):
        raise ReprogenError(
            f"{folder}: the folder holds no script. Write some with `reprogen generate`."
        )
    pairs, omissions = {}, []
    for path in paths:
        try:
            pairs[path.name] = read_file(path).pair
        except ReprogenError as error:
            reason = str(error).removeprefix(f"{path}: ")
            omissions.append(Omission(None, path.name, reason))
    return pairs, omissions
