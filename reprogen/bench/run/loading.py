"""Script files to jobs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ...engine.dispatch import Job
from ...engine.rules import BUILT_IN_SCHEDULES, require_schedule
from ...engine.setup import Setup
from ...kernel.inputs.samplers import Sampling
from ...kernel.inputs.sizes import fit
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...script.locating import has_edited_harness
from ...script.read import read
from ...script.seal import is_unedited
from ...system.errors import ReprogenError


def make_jobs(
    scripts: Mapping[Path, str],
    options: RunOptions,
    sampling: Sampling | None = None,
    our_harness: bool = False,
) -> list[Job]:
    """Each script gets the variables and schedules that it has; some script must have each.

    An edited script runs as the file that it is. With `our_harness` or `sampling` it
    gives only its constants, as any other does.
    """
    reproducers = {path: _read(path, text, sampling) for path, text in scripts.items()}
    _require_known(options, [each for each in reproducers.values() if each])
    names_are_distinct = len({path.name for path in scripts}) == len(scripts)
    jobs = []
    for path, reproducer in reproducers.items():
        edited = not is_unedited(scripts[path]) or has_edited_harness(
            path, scripts[path]
        )
        as_file = not reproducer or (edited and not (our_harness or sampling))
        job = Job(
            name=path.name if names_are_distinct else _long_name(path, scripts),
            reproducer=reproducer,
            options=_options_for(reproducer, options),
            setup=Setup(script_path=path.resolve()),
            file=path if as_file else None,
        )
        jobs.append(job)
    return jobs


def _long_name(path: Path, every: Iterable[Path]) -> str:
    """Enough of its path to tell it from the others. A result holds no more than that."""
    if not path.is_absolute():
        return str(path)
    return os.path.relpath(path, os.path.commonpath([p.absolute() for p in every]))


def _read(path: Path, text: str, sampling: Sampling | None) -> Reproducer | None:
    try:
        reproducer = read(text, str(path))
    except ReprogenError:  # it runs as a file, and its result says what is wrong
        return None
    if not sampling:
        return reproducer
    pair, limits = reproducer.pair, reproducer.analysis.limits
    samples = fit(sampling.draw(pair.variables), (), pair.bounds, limits)
    return replace(reproducer, samples=tuple(samples))


def _require_known(options: RunOptions, reproducers: list[Reproducer]) -> None:
    variables = sorted({name for each in reproducers for name in each.pair.variables})
    if unknown := [name for name in options.variables if name not in variables]:
        known = ", ".join(variables) or "none"
        raise ReprogenError(f"--var {unknown[0]}: the scripts' variables are: {known}.")
    stored = sorted({name for each in reproducers for name in each.schedules})
    for name in options.schedules:
        require_schedule(name, stored, "--schedule")


def _options_for(reproducer: Reproducer | None, options: RunOptions) -> RunOptions:
    if reproducer is None:
        return replace(options, variables={})
    has = [*BUILT_IN_SCHEDULES, *reproducer.schedules]
    variables = options.variables.items()
    return replace(
        options,
        variables={
            n: sizes for n, sizes in variables if n in reproducer.pair.variables
        },
        schedules=tuple(n for n in options.schedules if n in has) or options.schedules,
    )
