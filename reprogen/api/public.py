"""`generate` and `list_pairs`."""

from __future__ import annotations

import numbers
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import ReprogenError
from ..extract.targets import target_name
from ..harness.build import BUILT_IN_SCHEDULES
from ..kernel.samplers import Sampler
from ..model import pair_record
from ..script.supplied import function_source, load_arrays, schedule_source
from ..tuning.store import Store
from ..tuning.workloads import TUNED, Databases
from .assemble import Settings
from .generation import Inventory, database_inventory, plan_scripts, take_inventory

StrPath = str | os.PathLike[str]
Function = Callable[..., Any] | str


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
    reference: Function | None = None,
    schedules: Mapping[str, Any] | None = None,
    schedule: str = "dlight",
    sampler: Sampler | None = None,
    sample_num: int = 5,
    database: Any = None,
    top_k: int = 1,
    failed: bool = False,
    force: bool = False,
) -> list[Path]:
    """Write one script for each pair of `source`, and return their paths.

    `source` is an IRModule, a PrimFunc, or anything that the command line takes; None
    is the built-in model. Each thing that gets no script is reported as a warning.
    """
    settings = make_settings(
        target,
        variables or {},
        inputs,
        reference,
        schedules or {},
        schedule,
        (sampler, sample_num) if sampler else None,
        Databases(open_databases(database), top_k=top_k),
    )
    inventory = database_inventory(
        source, settings, failed, model_name
    ) or take_inventory([source], input_shapes, model_name)
    paths, plan = plan_scripts(
        inventory, Path(out_dir), settings, [only] if isinstance(only, str) else only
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
    return [pair_record(name, pair) for name, pair in inventory.pairs.items()]


def make_settings(
    target: Any,
    variables: Mapping[str, int | Sequence[int]],
    inputs: StrPath | Mapping[str, Any] | None,
    reference: Function | None,
    schedules: Mapping[str, Any],
    schedule: str,
    sampler: tuple[Sampler, int] | None,
    databases: Databases,
) -> Settings:
    for name in schedules:
        if name in BUILT_IN_SCHEDULES or not re.fullmatch(r"[\w.-]+", name):
            raise ReprogenError(
                f"A stored schedule can't be called {name!r}. Choose a new name of letters, digits and dashes."
            )
    if schedule not in (
        known := [*BUILT_IN_SCHEDULES, *schedules, *[TUNED] * bool(databases.members)]
    ):
        raise ReprogenError(
            f"There is no schedule {schedule!r}. Choose from {', '.join(known)}."
        )
    values = {}
    for name, given in variables.items():
        sizes = list(given) if hasattr(given, "__iter__") else [given]
        if not sizes or not all(
            isinstance(n, numbers.Integral) and int(n) > 0 for n in sizes
        ):
            raise ReprogenError(
                f"The variable {name} is {given!r}. Give whole numbers from 1 up."
            )
        values[name] = [int(n) for n in sizes]
    return Settings(
        target=target_name(target),
        values=values,
        top_k=databases.top_k,
        tune=databases.embed if databases.members else None,
        sampler=sampler,
        schedule=schedule,
        schedules={name: schedule_source(each) for name, each in schedules.items()},
        arrays=(
            load_arrays(Path(inputs))
            if isinstance(inputs, str | os.PathLike)
            else inputs or {}
        ),
        reference=(
            None if reference is None else function_source(reference, "reference")
        ),
    )


def open_databases(given: Any, equality: str = "structural") -> list[Any]:
    """From TVM Databases and folders; one, or a list."""
    each = (
        given if isinstance(given, list | tuple) else [] if given is None else [given]
    )
    return [
        Store(Path(d), equality).database if isinstance(d, str | os.PathLike) else d
        for d in each
    ]


def _warn(inventory: Inventory) -> None:
    for omission in inventory.omissions:
        warnings.warn(f"no script for {omission}", stacklevel=3)
