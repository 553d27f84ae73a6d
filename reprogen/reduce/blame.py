"""Which pass, rule or schedule step a failure comes from."""

from __future__ import annotations

import ast
import re
from concurrent.futures import Executor
from dataclasses import replace
from enum import Enum, auto

from ..engine.probe import Probe
from ..model.failure import failure_of
from ..model.reproducer import Reproducer
from ..model.result import Result, RunningKind, Stage, Status
from ..model.target import Target

_IN_WORDS = {
    RunningKind.RULE: "dlight's {} rule",
    RunningKind.SCHEDULE: "the schedule {}",
    RunningKind.PASS: "the pass {}",
    RunningKind.COMPILER: "the CUDA compiler, on the code that TVM generated",
}


class _Outcome(Enum):
    PASSES = auto()
    FAILS_THE_SAME = auto()
    UNKNOWN = auto()


def culprit(result: Result) -> str | None:
    """For an exception or a crash in the compiler: what was running."""
    running = result.running
    code = _IN_WORDS.get(running.kind, "").format(running.name) if running else None
    if result.stage is Stage.BUILD:
        return code or "code generation"
    if result.stage is not Stage.SCHEDULE:
        return None
    code, frames = code or "the schedule", result.traceback or ()
    if primitive := _primitive(result):
        return f"{code}, in the primitive {primitive}"
    return f"{code}, in {frames[-1]}" if frames else code


def _primitive(result: Result) -> str | None:
    if named := re.search(
        r"schedule primitive '(\w+)'", result.error or ""
    ):  # TVM's words
        return named[1]
    places = [frame.partition(":") for frame in result.traceback or ()]
    return next(
        (function for file, _, function in places if file == "schedule.py"), None
    )


def first_bad_step(
    reproducer: Reproducer, result: Result, probe: Probe, executor: Executor
) -> str | None:
    """For a wrong result or invalid code: the step after which it goes wrong."""
    steps, failure = _trace_steps(result), failure_of(result)
    if not steps or result.stage in (Stage.PARSE, Stage.SCHEDULE):
        return None

    def after(count: int) -> _Outcome:
        partial = _with_steps(reproducer, steps[:count])
        seen = probe(partial)
        inconclusive = failure_of(seen) != failure and seen.status is not Status.PASSED
        if inconclusive and result.stage is not Stage.BUILD:
            # A GPU runs nothing until a loop is bound.
            seen = probe.with_options(target=Target("llvm"))(partial)
        if failure_of(seen) == failure:
            return _Outcome.FAILS_THE_SAME
        return _Outcome.PASSES if seen.status is Status.PASSED else _Outcome.UNKNOWN

    if after(len(steps)) is not _Outcome.FAILS_THE_SAME:
        return None
    counts = [0]
    counts += [
        n
        for n, step in enumerate(steps, 1)
        if not re.search(r"sch\.(get_|sample_)", step)
    ]
    futures = [executor.submit(after, count) for count in counts]
    good = previous = None
    try:
        for count, future in zip(counts, futures, strict=True):
            if future.result() is _Outcome.FAILS_THE_SAME:
                return _naming_step(steps, count, good, previous)
            if future.result() is _Outcome.PASSES:
                good = count
            previous = count
    finally:
        for future in futures:
            future.cancel()
    return None


def _naming_step(
    steps: list[str], bad: int, good: int | None, previous: int | None
) -> str | None:
    if bad == 0:
        return "no step of the schedule: the kernel fails without them"
    if good is None:  # nothing before it can be built, so the step may be innocent
        return None
    doubt = (
        ""
        if good == previous
        else f" (from step {good + 1} to here, it can't be tested)"
    )
    return f"step {bad} of {len(steps)} of the schedule{doubt}: {steps[bad - 1]}"


def _trace_steps(result: Result) -> list[str]:
    """The schedule that was applied, a statement for each step."""
    try:
        tree = ast.parse(result.builds[0].trace or "")
    except SyntaxError:  # then no step can be replayed, and none is blamed
        return []
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    steps = [step for function in functions for step in function.body]
    return [ast.unparse(step) for step in steps if not isinstance(step, ast.Pass)]


def _with_steps(reproducer: Reproducer, steps: list[str]) -> Reproducer:
    body = "".join(f"    {step}\n" for step in steps or ["pass"])
    schedules = {"steps": f"def schedule(sch):\n{body}"}
    return replace(reproducer, schedule="steps", schedules=schedules, tuned_at={})
