"""Script files to jobs."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

from ..errors import ReprogenError
from ..files import read_text
from ..harness.build import BUILT_IN_SCHEDULES
from ..kernel.samplers import Sampler, draw
from ..kernel.samples import fit
from ..script.layout import is_unedited
from ..script.read import constants, is_script, read, scripts_in
from .job import Job


def find_scripts(places: Sequence[Path]) -> tuple[dict[Path, str], list[Path]]:
    """Each script's text, and the other Python files in the folders, which are left alone."""
    scripts: dict[Path, str] = {}
    foreign = []
    for place in places:
        count = len(scripts)
        for path in scripts_in(place) if place.is_dir() else [place]:
            try:
                text = read_text(path)
            except ReprogenError:
                if path == place:
                    raise
                text = ""
            if is_script(text):
                scripts[path] = text
            else:
                foreign.append(path)
        if (
            len(scripts) == count
            and place not in scripts
            and not any(p.parent == place for p in scripts)
        ):
            raise ReprogenError(
                f"{place}: no reprogen script here. Write some with `reprogen generate`."
            )
    return scripts, foreign


def make_jobs(
    scripts: dict[Path, str],
    options: argparse.Namespace,
    sampler: tuple[Sampler, int] | None = None,
    own_harness: bool = False,
) -> list[Job]:
    """Each script gets the variables and schedules that it has; some script must have each.

    With `own_harness`, an edited script gives only its constants, as any other does.
    """
    alone = len({path.name for path in scripts}) == len(scripts)
    jobs = []
    for path, text in scripts.items():
        values = {}
        with contextlib.suppress(
            ReprogenError
        ):  # a damaged script runs, and fails, as a file
            reproducer = read(text, str(path))
            values = constants(text) | {"__file__": str(path.resolve())}
            if sampler:
                pair = reproducer.pair
                drawn = draw(*sampler, pair.variables)
                values["SAMPLES"] = fit(
                    drawn, (), pair.bounds, reproducer.analysis["limits"]
                )
        own = [
            (name, sizes)
            for name, sizes in options.var
            if name in values.get("DYM_VAR_DICT", {})
        ]
        as_file = not values or not (is_unedited(text) or own_harness or sampler)
        name = path.name if alone else str(path)
        jobs.append(
            Job(
                name,
                values,
                argparse.Namespace(**vars(options) | {"var": own}),
                path if as_file else None,
            )
        )
    variables = sorted(
        {name for job in jobs for name in job.constants.get("DYM_VAR_DICT", {})}
    )
    for name in (name for name, _ in options.var if name not in variables):
        raise ReprogenError(
            f"--var {name}: the scripts' variables are: {', '.join(variables) or 'none'}."
        )
    schedules = [
        *BUILT_IN_SCHEDULES,
        *sorted({n for job in jobs for n in job.constants.get("SCHEDULES", {})}),
    ]
    asked = [name for each in options.schedule for name in each.split(",")]
    for name in (name for name in asked if name not in schedules):
        raise ReprogenError(f"--schedule {name}: choose from {', '.join(schedules)}.")
    for job in jobs:
        has = [*BUILT_IN_SCHEDULES, *job.constants.get("SCHEDULES", {})]
        job.options.schedule = [name for name in asked if name in has] or asked
    return jobs
