"""Two folders of scripts, measured against each other."""

from __future__ import annotations

import argparse
import contextlib
import select
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from ..harness.spec import Record
from ..kernel.digest import func_hash
from ..suite.job import Job, outcome, run_job
from ..suite.loading import find_scripts, make_jobs
from ..suite.pool import Pool, WorkerDiedError
from ..suite.runner import pool_for
from .matching import Identity, match
from .turns import TurnTrial, referee

Measured = list[tuple[str | None, Record | None, str | None, Record | None]]


def measure_in_turns(
    places: tuple[Path, Path],
    pythons: tuple[str | None, str | None],
    options: argparse.Namespace,
    say: Callable[[str], None],
) -> Measured:
    sides = [
        {
            job.name: job
            for job in make_jobs(find_scripts([place])[0], options, own_harness=True)
        }
        for place in places
    ]
    pairs = match(
        *({name: _identity(job) for name, job in side.items()} for side in sides)
    )
    if all(place.is_file() for place in places):
        pairs = [(next(iter(sides[0])), next(iter(sides[1])))]
    measured: Measured = []
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(ThreadPoolExecutor(2))
        pools = {
            p: stack.enter_context(pool_for(list(sides[1].values()), p))
            for p in set(pythons)
        }
        for index, (a, b) in enumerate(pairs, 1):
            say(f"[{index}/{len(pairs)}] {b or a}")
            if a and b:
                old, new = _measure(
                    [sides[0][a], sides[1][b]], [pools[p] for p in pythons], executor
                )
                measured.append((a, old, b, new))
            else:
                measured.append((a, None, b, None))
    return measured


def _identity(job: Job) -> Identity:
    try:
        content = func_hash(job.constants["KERNEL"])
    except (KeyError, SyntaxError):
        content = job.name
    arguments = [case["args"] for case in job.constants.get("INPUT_ARGS", [])]
    return Identity(job.constants.get("RELAX_FUNC_NAME"), content, str(arguments))


def _measure(
    jobs: list[Job], pools: list[Pool], executor: ThreadPoolExecutor
) -> list[Record]:
    def run(pool: Pool, job: Job) -> Record:
        try:
            return pool.call(run_job, job, None, TurnTrial)
        except WorkerDiedError as error:
            return outcome(job, "skipped", None, str(error))

    with contextlib.ExitStack() as stack:
        waiting = []
        for side, (job, pool) in enumerate(zip(jobs, pools, strict=True)):
            address = pool.scratch / str(side)
            address.unlink(missing_ok=True)
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(address))
            server.listen()
            options = argparse.Namespace(
                **vars(job.options) | {"referee": str(address)}
            )
            waiting.append(
                (server, executor.submit(run, pool, replace(job, options=options)))
            )
        streams = [_connection(server, future, stack) for server, future in waiting]
        referee(streams, jobs[1].options.max_time)
    return [future.result() for _, future in waiting]


def _connection(
    server: socket.socket, future: Future[Record], stack: contextlib.ExitStack
) -> TextIO | None:
    """None if that side ends without anything to time."""
    while not future.done():
        if select.select([server], [], [], 0.02)[0]:
            return stack.enter_context(
                stack.enter_context(server.accept()[0]).makefile("rw")
            )
    return None
