"""Two sets of scripts, measured against each other."""

from __future__ import annotations

import contextlib
import select
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from ..diff.matching import Identity, identities, match
from ..engine import Pool
from ..engine.dispatch import Job, pool_for, run_job
from ..engine.running import require_target
from ..engine.timers import TurnTimer
from ..model.options import RunOptions
from ..model.result import Result
from ..run.loading import make_jobs
from ..script.finding import find_scripts
from .referee import referee
from .verdicts import Sides

Pythons = tuple[str | None, str | None]
"""Whose TVM builds the old side and the new one. None is our own."""


def measure_in_turns(
    places: tuple[Path, Path],
    pythons: Pythons,
    options: RunOptions,
    say: Callable[[str], None],
) -> list[Sides]:
    old, new = (_jobs(place, options) for place in places)
    matches = match(_identities(old), _identities(new))
    if all(place.is_file() for place in places):
        matches = [(next(iter(old)), next(iter(new)))]
    kernels = []
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(ThreadPoolExecutor(2))
        jobs = list(new.values())
        pools = {p: stack.enter_context(pool_for(jobs, p)) for p in set(pythons)}
        require_target(options, pools[pythons[1]])
        for index, (a, b) in enumerate(matches, 1):
            say(f"[{index}/{len(matches)}] {b or a}")
            if a and b:
                both = [old[a], new[b]], [pools[python] for python in pythons]
                kernels.append(_sides(*both, executor))
            else:
                kernels.append(Sides(a, b))
    return kernels


def _jobs(place: Path, options: RunOptions) -> dict[str, Job]:
    jobs = make_jobs(find_scripts([place]).scripts, options, our_harness=True)
    return {job.name: job for job in jobs}


def _identities(jobs: dict[str, Job]) -> dict[str, Identity]:
    return identities({name: job.reproducer for name, job in jobs.items()})


def _sides(jobs: list[Job], pools: list[Pool], executor: ThreadPoolExecutor) -> Sides:
    """One after the other, if the card refuses a second process."""
    old, new = _measure(jobs, pools, executor)
    in_turns = not (old.may_be_crowded_out or new.may_be_crowded_out)
    if not in_turns:
        old, new = map(run_job, jobs, pools)
    return Sides(jobs[0].name, jobs[1].name, old, new, in_turns)


def _measure(
    jobs: list[Job], pools: list[Pool], executor: ThreadPoolExecutor
) -> list[Result]:
    with contextlib.ExitStack() as stack:
        waiting = []
        for side, (job, pool) in enumerate(zip(jobs, pools, strict=True)):
            address = pool.scratch / str(side)
            address.unlink(missing_ok=True)
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(address))
            server.listen()
            setup = replace(job.setup, timer=TurnTimer(str(address)))
            future = executor.submit(run_job, replace(job, setup=setup), pool)
            waiting.append((server, future))
        streams = [_connection(server, future, stack) for server, future in waiting]
        referee(streams, jobs[1].options.max_time)
    return [future.result() for _, future in waiting]


def _connection(
    server: socket.socket, future: Future[Result], stack: contextlib.ExitStack
) -> TextIO | None:
    """None if that side ends without anything to time."""
    while not future.done():
        if select.select([server], [], [], 0.02)[0]:
            connection = stack.enter_context(server.accept()[0])
            return stack.enter_context(connection.makefile("rw"))
    return None
