"""Runs pairs that exist only in memory: what DlightBench and its kin share."""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..engine import Pool
from ..engine.dispatch import Job, run_jobs
from ..engine.running import result_without_run
from ..engine.setup import Scheduled, Setup
from ..engine.timers import FixedTimer
from ..engine.tracker import Tracker
from ..generation.assemble import assemble
from ..generation.settings import Settings
from ..kernel.inputs.samplers import Sampling
from ..model.options import RunOptions
from ..model.reproducer import Pair
from ..model.result import Ending, Result, Stage
from ..model.target import Target
from ..system.errors import ReprogenError, describe

OPTIONS = RunOptions(schedules=("none",))


@functools.cache
def _pool(environment: frozenset[tuple[str, str]]) -> Pool:
    """One for all calls, so that TVM is imported once, until the environment changes."""
    pool = Pool()
    atexit.register(pool.close)
    return pool


def measure_pairs(
    pairs: Sequence[Pair],
    target: Target,
    sampling: Sampling,
    evaluator_config: Any,
    rpc_config: Any,
    schedule: Callable[[Pair], Scheduled] | None = None,
) -> list[Result]:
    """A result for each pair, in order. Without `schedule`, kernels are built as they are."""
    jobs: dict[int, Job] = {}
    results: dict[int, Result] = {}
    timer, tracker = _timer(evaluator_config), _tracker(rpc_config)
    for index, pair in enumerate(pairs):
        reproducer = assemble(pair, pair.label, Settings(target, sampling=sampling))[0]
        try:
            setup = Setup(timer=timer, scheduled=schedule(pair) if schedule else None)
            jobs[index] = Job(pair.label, reproducer, OPTIONS, setup)
        except Exception as error:  # of the user's passes
            failed = result_without_run(
                reproducer, OPTIONS, Ending.EXCEPTION, describe(error), Stage.SCHEDULE
            )
            results[index] = replace(failed, script=pair.label, kernel=pair.kernel)
    try:
        pool = _pool(frozenset(os.environ.items()))
        measured = run_jobs(pool, list(jobs.values()), tracker=tracker)
    except BaseException:
        _pool.cache_clear()  # run_jobs may have closed it
        raise
    results.update(zip(jobs, measured, strict=True))
    return [results[index] for index in range(len(pairs))]


def _timer(config: Any) -> FixedTimer | None:
    if config is None:
        return None
    flush = "cache_flush_cpu_non_first_arg" if config.enable_cpu_cache_flush else ""
    return FixedTimer(config.number, config.repeat, config.min_repeat_ms, flush)


def _tracker(config: Any) -> Tracker | None:
    if config is None:
        return None
    host = config.tracker_host or os.environ.get("TVM_TRACKER_HOST")
    port = config.tracker_port or os.environ.get("TVM_TRACKER_PORT")
    key = config.tracker_key or os.environ.get("TVM_TRACKER_KEY")
    if not (host and port and key):
        raise ReprogenError(
            "rpc_config is incomplete. Set its tracker_host, tracker_port and tracker_key."
        )
    return Tracker(host, int(port), key, config.session_priority)
