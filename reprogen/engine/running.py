"""A script in, a Result out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..model.options import RunOptions
from ..model.reproducer import Script
from ..model.result import Build, Ending, Environment, Recurrence, Result, Stage, Status
from ..model.result_json import result_from_json
from ..script.render import Renderer
from ..system.errors import ReprogenError
from . import rules, worker
from .pool import Pool, WorkerDiedError
from .setup import Setup


class BadUsageError(ReprogenError):
    """The script would exit 2."""


def run(
    script: Script,
    options: RunOptions,
    pool: Pool | None = None,
    setup: Setup | None = None,
) -> Result:
    """Do what its file would do. Without `pool`, TVM is imported for this run alone.

    Unless `setup` has its code, a kernel's script needs its analysis.
    """
    if pool is None:
        with Pool() as own:
            return run(script, options, own, setup)
    setup = setup or Setup()
    code = setup.code or Renderer().job(script)

    def run_one(options: RunOptions) -> Result:
        try:
            answer = pool.call(worker.execute, code, options, replace(setup, code=None))
        except WorkerDiedError as error:
            return result_without_run(script, options, Ending.UNTESTABLE, str(error))
        if answer["ending"] == Ending.USAGE:
            raise BadUsageError(answer["error"])
        return result_from_json(answer)

    return for_each_schedule(run_one, options)


def for_each_schedule(
    run: Callable[[RunOptions], Result], options: RunOptions
) -> Result:
    """A script takes one. The result is failed if one is, else passed, else skipped."""
    names = dict.fromkeys(
        name for each in options.schedules for name in each.split(",")
    )
    results = [run(replace(options, schedules=(name,))) for name in names] or [
        run(options)
    ]
    order = [Status.FAILED, Status.PASSED, Status.SKIPPED]
    worst = min(results, key=lambda result: order.index(result.status))
    expected = [r.expected for r in [worst, *results] if r.expected]
    tested = [each for each in expected if each.outcome is not Recurrence.NOT_TESTED]
    return replace(
        worst,
        builds=tuple(each for result in results for each in result.builds),
        measurements=tuple(each for result in results for each in result.measurements),
        extra_samples=tuple(
            each for result in results for each in result.extra_samples
        ),
        warnings=tuple(dict.fromkeys(w for result in results for w in result.warnings)),
        expected=next(iter(tested + expected), None),
    )


def run_or_skip(
    script: Script, options: RunOptions, pool: Pool, setup: Setup | None = None
) -> Result:
    """For one of many kernels: options that don't suit it must not stop the others."""
    try:
        return run(script, options, pool, setup)
    except BadUsageError as error:
        return result_without_run(script, options, Ending.USAGE, str(error))


def require_target(options: RunOptions, pool: Pool) -> None:
    """A target that TVM doesn't know is bad usage for all kernels at once."""
    if options.target:
        pool.call(_require_target, options.target)


def _require_target(name: str) -> None:
    if worker.has_tvm():
        rules.make_target(name)


def result_without_run(
    script: Script | None,
    options: RunOptions,
    ending: Ending,
    error: str,
    stage: Stage | None = None,
) -> Result:
    """For a kernel whose job gave no result."""
    excused = ending in (Ending.USAGE, Ending.UNTESTABLE, Ending.BROKEN_SCRIPT)
    status = Status.SKIPPED if excused else Status.FAILED
    schedule = [*options.schedules, script.schedule if script else "dlight"][0]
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
    if script is None:
        return result
    return replace(
        result,
        model=script.pair.model_name,
        relax_func=script.pair.relax_func,
        prim_func=script.pair.prim_func,
        func_hash=script.func_hash,
        environment=Environment(named_target=script.target),
    )
