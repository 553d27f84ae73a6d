"""Benchmarks of pairs that exist only in memory: what DlightBench and its kin share."""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import ReprogenError, describe
from ..harness.spec import Record, spell
from ..harness.summary import align
from ..kernel.samplers import Sampler
from ..model import Pair
from ..script.read import constants
from ..script.render import Renderer
from ..suite.job import Job, outcome, trial_options
from ..suite.pool import Pool
from ..suite.remote import Tracker
from ..suite.runner import run_jobs
from ..suite.text import devices_of, first_line
from .assemble import Settings, assemble

Schedule = Callable[[Pair], tuple[str, str]]
"""Gives what was applied, in words, and the scheduled module as TVM's JSON."""


@functools.cache
def _pool(environment: frozenset[tuple[str, str]]) -> Pool:
    """One for all calls, so that TVM is imported once, until the environment changes."""
    pool = Pool()
    atexit.register(pool.close)
    return pool


def measure_pairs(
    pairs: Sequence[Pair],
    target: str,
    sampler: tuple[Sampler, int],
    evaluator_config: Any,
    rpc_config: Any,
    schedule: Schedule | None = None,
) -> list[Record]:
    """A result for each pair, in order. Without `schedule`, kernels are built as they are."""
    jobs, results, renderer = [], {}, Renderer()
    for index, pair in enumerate(pairs):
        text = renderer.render(
            assemble(pair, pair.label, Settings(target, sampler=sampler))[0]
        )
        options = trial_options(
            schedule=["none"], evaluator=_evaluator(evaluator_config)
        )
        job = Job(str(index), constants(text), options)
        try:
            options.scheduled = schedule(pair) if schedule else None
            jobs.append(job)
        except Exception as error:
            results[job.name] = outcome(job, "failed", "schedule", describe(error)) | {
                "kernel": pair.kernel
            }
    try:
        pool = _pool(frozenset(os.environ.items()))
        run_jobs(
            pool,
            jobs,
            lambda job, result: results.update({job.name: result}),
            tracker=_tracker(rpc_config),
        )
    except BaseException:
        _pool.cache_clear()  # run_jobs has closed it
        raise
    return [
        results[str(index)] | {"script": pair.label} for index, pair in enumerate(pairs)
    ]


def _evaluator(config: Any) -> Record | None:
    if config is None:
        return None
    settings = {
        key: getattr(config, key) for key in ("number", "repeat", "min_repeat_ms")
    }
    return settings | {
        "f_preproc": (
            "cache_flush_cpu_non_first_arg" if config.enable_cpu_cache_flush else ""
        )
    }


def _tracker(config: Any) -> Tracker | None:
    if config is None:
        return None
    host, port, key = (
        getattr(config, f"tracker_{part}")
        or os.environ.get(f"TVM_TRACKER_{part.upper()}")
        for part in ("host", "port", "key")
    )
    if not (host and port and key):
        raise ReprogenError(
            "rpc_config is incomplete. Set its tracker_host, tracker_port and tracker_key."
        )
    return Tracker(host, int(port), key, config.session_priority)


def table_rows(results: Sequence[Record]) -> list[Record]:
    """A row for each timed sample, under the column names of TVM's own benchmark."""
    return [
        {
            "RelaxFunc": result["relax_func"],
            "PrimFunc": result["prim_func"],
            "InputInfo": spell(row["variables"]),
            "Time(us)": row["median"] * 1e6,
            "Std(us)": row["deviation"] * 1e6,
            "Weight": row["weight"],
            "WxTime(ms)": row["weight"] * row["median"] * 1e3,
            "Check": row["check"],
        }
        for result in results
        for row in result["measurements"]
        if row["times"]
    ]


def print_table(
    results: Sequence[Record], sort_by: str | None = None, descending: bool = True
) -> None:
    rows = table_rows(results)
    if sort_by and rows:
        if sort_by not in rows[0]:
            raise ReprogenError(
                f"sort_by is {sort_by!r}. Choose from {', '.join(rows[0])}."
            )
        rows.sort(key=lambda row: row[sort_by] or 0, reverse=descending)
    cells = [
        [f"{v:.3f}" if isinstance(v, float) else str(v or "-") for v in row.values()]
        for row in rows
    ]
    lines = [f"Device: {device}" for device in devices_of({"results": results})]
    lines += align([list(rows[0]), *cells]) if rows else []
    for result in results:
        if result["status"] != "passed":
            stage = (
                f" at stage {result['stage']}" if result["status"] == "failed" else ""
            )
            lines.append(
                f"{result['script']}: {result['status']}{stage}: {first_line(result['error'])}"
            )
        else:
            left = [row for row in result["measurements"] if not row["times"]]
            lines += [
                f"{result['script']} at {spell(row['variables'])}: {row['reason']}"
                for row in left
            ]
    print("\n".join(lines))
