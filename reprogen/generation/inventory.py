"""The pairs of the inputs, each under the name of its script."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..frontend.extract.install import require_tvm
from ..frontend.extract.origins import Origin
from ..frontend.extract.pairs import extract
from ..frontend.extract.readback import why_unreadable
from ..frontend.extract.single import prim_func_pair
from ..frontend.metaschedule.store import RecordStore, is_database
from ..frontend.sources.loading import load
from ..model.reproducer import Omission, Pair
from ..script.names import script_names
from ..system.errors import ReprogenError
from .from_database import record_pairs
from .settings import Settings

Progress = Callable[[str], None]


@dataclass
class Inventory:
    pairs: dict[str, Pair] = field(default_factory=dict)
    """By script name."""
    omissions: list[Omission] = field(default_factory=list)
    models: set[str] = field(default_factory=set)
    settings: dict[str, Settings] = field(default_factory=dict)
    """For the scripts that bring their own."""


def take_inventory(
    sources: Sequence[Any],
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    model_name: str | None = None,
    progress: Progress = lambda _: None,
) -> Inventory:
    labels = [
        os.fspath(s) if isinstance(s, str | os.PathLike) else "the model"
        for s in sources
    ]
    if input_shapes and not any(label.lower().endswith(".onnx") for label in labels):
        raise ReprogenError(
            f"{labels[0]}: --input-shape is for ONNX files. Set sizes with --var."
        )
    require_tvm()
    inventory, pairs = Inventory(), []
    for source, label in zip(sources, labels, strict=True):
        progress(f"reading {label}")
        model = load(source, input_shapes)
        name = model.name if model_name is None else model_name
        inventory.models.add(name)
        if call := model.call:
            [func] = model.modules[0].functions.values()
            pairs.append(
                prim_func_pair(
                    name,
                    call.relax_func,
                    call.prim_func,
                    func,
                    call.args,
                    None,
                    call.weight,
                )
            )
            continue
        imported = model.imported
        origin = Origin(imported.module, imported.node_values()) if imported else None
        for module in model.modules:
            found = extract(module, name, progress, origin=origin)
            readable = _readable(found.pairs, inventory.omissions)
            pairs += [pair for pair in readable if pair not in pairs]
            inventory.omissions += found.omissions
    names = script_names(pairs)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ReprogenError(
            f"{repeated[0]}: two inputs of one name both hold this pair. Generate them into separate folders."
        )
    inventory.pairs = dict(sorted(zip(names, pairs, strict=True)))
    if not pairs and not inventory.omissions:
        raise ReprogenError(
            f"{', '.join(labels)}: the model holds no kernel. Check that it is whole."
        )
    return inventory


def _readable(pairs: list[Pair], omissions: list[Omission]) -> list[Pair]:
    """The others join the omissions."""
    reasons = {text: why_unreadable(text) for text in {pair.kernel for pair in pairs}}
    for pair in pairs:
        if reason := reasons[pair.kernel]:
            omissions.append(
                Omission(pair.relax_func, pair.prim_func, reason, failed=True)
            )
    return [pair for pair in pairs if not reasons[pair.kernel]]


def database_inventory(
    source: Any, settings: Settings, failed: bool, model_name: str | None
) -> Inventory | None:
    """The records of `source`, if it is a MetaSchedule database or the folder of one."""
    if isinstance(source, str | os.PathLike) and is_database(Path(source)):
        database, name = RecordStore(Path(source)).database, Path(source).resolve().name
    elif hasattr(source, "get_all_tuning_records"):
        database, name = source, "database"
    elif failed:
        raise ReprogenError(
            f"{source}: --failed is for the folder of a MetaSchedule database, given alone."
        )
    else:
        return None
    # A model of its own, so that neither kind of script makes the other stale.
    name = model_name or (f"{name}.failed" if failed else name)
    found = {
        f"{pair.label}.py": (pair, own)
        for pair, own in record_pairs(database, name, settings, failed)
    }
    if not found:
        kind = "failed record" if failed else "record with a time"
        label = source if isinstance(source, str | os.PathLike) else "the database"
        warnings.warn(f"{label}: it has no {kind}, so no script is made", stacklevel=2)
    return Inventory(
        {key: found[key][0] for key in sorted(found)},
        [],
        {name},
        {key: own for key, (_, own) in found.items()},
    )
