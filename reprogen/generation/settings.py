"""What the user asks of the scripts, checked."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..engine.rules import BUILT_IN_SCHEDULES, require_schedule
from ..frontend.extract.targets import target_name
from ..frontend.metaschedule.lookup import Databases
from ..frontend.metaschedule.workloads import TUNED
from ..kernel.inputs.samplers import Sampling
from ..kernel.inputs.sizes import DEFAULT_COUNT
from ..model.target import DEFAULT_TARGET, Target
from ..script.supplied import function_source, load_arrays, schedule_source
from ..system.errors import ReprogenError

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    target: Target = DEFAULT_TARGET
    values: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sample_count: int = DEFAULT_COUNT
    sampling: Sampling | None = None
    arrays: Mapping[str, Any] = field(default_factory=dict)
    reference: str | None = None
    schedules: Mapping[str, str] = field(default_factory=dict)
    schedule: str = "dlight"
    databases: Databases = field(default_factory=Databases)


def make_settings(
    *,
    target: Any,
    variables: Mapping[str, int | Sequence[int]],
    inputs: StrPath | Mapping[str, Any] | None,
    reference: Callable[..., Any] | str | None,
    schedules: Mapping[str, Any],
    schedule: str,
    sampling: Sampling | None,
    databases: Databases,
) -> Settings:
    for name in schedules:
        if name in BUILT_IN_SCHEDULES or not re.fullmatch(r"[\w.-]+", name):
            raise ReprogenError(
                f"A stored schedule can't be called {name!r}. "
                "Choose a new name of letters, digits and dashes."
            )
    stored = [*schedules, TUNED] if databases.members else list(schedules)
    require_schedule(schedule, stored, "--schedule")
    if isinstance(inputs, str | os.PathLike):
        inputs = load_arrays(Path(inputs))
    return Settings(
        target=target_name(target),
        values={name: _sizes(name, given) for name, given in variables.items()},
        sampling=sampling,
        arrays=inputs or {},
        reference=(
            None if reference is None else function_source(reference, "reference")
        ),
        schedules={name: schedule_source(each) for name, each in schedules.items()},
        schedule=schedule,
        databases=databases,
    )


def _sizes(name: str, given: int | Sequence[int]) -> list[int]:
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not sizes or not all(
        isinstance(n, numbers.Integral) and int(n) >= 0 for n in sizes
    ):
        raise ReprogenError(
            f"The variable {name} is {given!r}. Give whole numbers, none below 0."
        )
    return [int(size) for size in sizes]
