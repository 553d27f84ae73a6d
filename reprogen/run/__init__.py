"""`run`: many scripts at once, here or on remote devices."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..engine import cache
from ..engine.dispatch import Job, pool_for, run_jobs
from ..engine.tracker import Tracker
from ..model.ranking import Suite
from ..model.result import Result
from .journal import Journal


def run_suite(
    jobs: Sequence[Job],
    places: Sequence[Path],
    say: Callable[[str], None],
    *,
    workers: int | None = None,
    tracker: Tracker | None = None,
    resume: bool = False,
    use_cache: bool = True,
) -> Suite:
    """Ctrl-C ends the run, not the call: the suite then names what is unfinished."""
    cache.prune()
    journal = Journal(places, tracker, resume)
    results = {job.name: found for job in jobs if (found := journal.find(job))}
    waiting = [
        replace(job, setup=replace(job.setup, cache=use_cache and not tracker))
        for job in jobs
        if job.name not in results
    ]

    def done(job: Job, result: Result) -> None:
        results[job.name] = result
        journal.add(job, result)
        say(f"[{len(results)}/{len(jobs)}] {job.name}: {result.status}")

    try:
        with pool_for(waiting) as pool:
            run_jobs(pool, waiting, done, workers, tracker)
    except KeyboardInterrupt:
        if journal.trouble:
            advice = "Set XDG_CACHE_HOME."
            warnings.warn(
                f"--resume won't work: {journal.trouble}. {advice}", stacklevel=2
            )
    return Suite(
        results=tuple(results[name] for name in sorted(results)),
        unfinished=tuple(job.name for job in jobs if job.name not in results),
    )
