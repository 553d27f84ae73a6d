"""A Reproducer in, a Result out."""

from __future__ import annotations

from dataclasses import replace

from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Build, Ending, Environment, Result, Stage, Status
from ..model.result_json import result_from_json
from ..script.constants import constants_of
from ..system.errors import ReprogenError
from . import rules, worker
from .pool import Pool, WorkerDiedError
from .setup import Setup


class BadUsageError(ReprogenError):
    """The script would exit 2."""


def run(
    reproducer: Reproducer,
    options: RunOptions,
    pool: Pool | None = None,
    setup: Setup | None = None,
) -> Result:
    """Do what its script would do. Without `pool`, TVM is imported for this run alone."""
    if pool is None:
        with Pool() as own:
            return run(reproducer, options, own, setup)
    setup = setup or Setup()
    try:
        answer = pool.call(worker.execute, constants_of(reproducer), options, setup)
    except WorkerDiedError as error:
        return result_without_run(reproducer, options, Ending.UNTESTABLE, str(error))
    if isinstance(answer, str):
        raise BadUsageError(answer)
    return result_from_json(answer)


def run_or_skip(
    reproducer: Reproducer, options: RunOptions, pool: Pool, setup: Setup | None = None
) -> Result:
    """For one of many kernels: options that don't suit it must not stop the others."""
    try:
        return run(reproducer, options, pool, setup)
    except BadUsageError as error:
        return result_without_run(reproducer, options, Ending.USAGE, str(error))


def require_target(options: RunOptions, pool: Pool) -> None:
    """A target that TVM doesn't know is bad usage for all kernels at once."""
    if options.target:
        pool.call(_require_target, options.target)


def _require_target(name: str) -> None:
    if worker.has_tvm():
        rules.make_target(name)


def result_without_run(
    reproducer: Reproducer | None,
    options: RunOptions,
    ending: Ending,
    error: str,
    stage: Stage | None = None,
) -> Result:
    """For a kernel whose harness gave no result."""
    excused = ending in (Ending.USAGE, Ending.UNTESTABLE, Ending.BROKEN_SCRIPT)
    status = Status.SKIPPED if excused else Status.FAILED
    schedule = [*options.schedules, reproducer.schedule if reproducer else "dlight"][0]
    result = Result(
        model=None,
        relax_func=None,
        prim_func=None,
        func_hash=None,
        status=status,
        stage=stage,
        error=error,
        ending=ending,
        environment=Environment(),
        builds=(Build(schedule, status=status, stage=stage, error=error),),
        measurements=(),
    )
    if reproducer is None:
        return result
    return replace(
        result,
        model=reproducer.pair.model_name,
        relax_func=reproducer.pair.relax_func,
        prim_func=reproducer.pair.prim_func,
        func_hash=reproducer.func_hash,
        environment=Environment(named_target=reproducer.target),
    )
