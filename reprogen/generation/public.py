"""`generate` and `list_pairs`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..frontend.metaschedule.lookup import Databases, open_databases
from ..kernel.inputs.samplers import Sampler, Sampling
from ..report.json_files import pair_json
from .amending import amend, script_among
from .inventory import Inventory, database_inventory, take_inventory
from .planning import plan_scripts
from .settings import StrPath, make_settings


def generate(
    source: Any = None,
    out_dir: StrPath = "generated",
    *,
    model_name: str | None = None,
    target: Any = None,
    only: str | Sequence[str] = (),
    variables: Mapping[str, int | Sequence[int]] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | str | None = None,
    schedules: Mapping[str, Any] | None = None,
    schedule: str = "dlight",
    sampler: Sampler | None = None,
    sample_num: int = 5,
    database: Any = None,
    top_k: int = 1,
    failed: bool = False,
    force: bool = False,
    shared_harness: bool = False,
) -> list[Path]:
    """Write one script for each pair of `source`, and return their paths.

    `source` is an IRModule, a PrimFunc, or anything that the command line takes; None
    is the built-in model. Each thing that gets no script is reported as a warning.
    """
    settings = make_settings(
        target=target,
        variables=variables or {},
        inputs=inputs,
        reference=reference,
        schedules=schedules or {},
        schedule=schedule,
        sampling=Sampling(sampler, sample_num) if sampler else None,
        databases=Databases(open_databases(database), top_k=top_k),
    )
    if script := script_among([source]):
        return [amend(script, Path(out_dir), settings, force)]
    inventory = database_inventory(source, settings, failed, model_name)
    inventory = inventory or take_inventory([source], input_shapes, model_name)
    paths, plan = plan_scripts(
        inventory,
        Path(out_dir),
        settings,
        only=[only] if isinstance(only, str) else only,
        shared_harness=shared_harness,
    )
    plan.apply(force)
    _warn(inventory)
    return paths


def list_pairs(
    source: Any = None, *, input_shapes: Mapping[str, Sequence[int]] | None = None
) -> list[dict[str, Any]]:
    """The pairs of `source`, each as in ``reprogen list --json``."""
    inventory = take_inventory([source], input_shapes)
    _warn(inventory)
    return [pair_json(name, pair) for name, pair in inventory.pairs.items()]


def _warn(inventory: Inventory) -> None:
    for omission in inventory.omissions:
        warnings.warn(f"no script for {omission}", stacklevel=3)
