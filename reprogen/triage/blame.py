"""Which pass, rule or schedule step a failure comes from."""

from __future__ import annotations

import ast
import re
from concurrent.futures import Executor
from dataclasses import replace

from ..harness.spec import Record
from ..model import Reproducer
from .failure import failure_of
from .probe import Prober


def culprit(result: Record) -> str | None:
    """For an exception or a crash in the compiler: what was running."""
    doing, frames = result.get("while") or "", result.get("traceback", [])
    if result["stage"] == "schedule":
        named = re.search(r"schedule primitive '(\w+)'", result["error"])
        called = [
            frame.partition(":")[2]
            for frame in frames
            if frame.startswith("schedule.py:")
        ]
        primitive = named[1] if named else called[0] if called else None
        rule = (
            doing.removeprefix("applying ").partition(" (")[0].removeprefix("running ")
        )
        return (
            f"{rule}, in the primitive {primitive}"
            if primitive
            else ", in ".join([rule, *frames[-1:]])
        )
    if result["stage"] == "build" and doing.startswith("running the pass"):
        return doing.removeprefix("running ")
    if result["stage"] == "build":
        compiled = "cuda_source" in result["builds"][0]
        return (
            "the CUDA compiler, on the code that TVM generated"
            if compiled
            else "code generation"
        )
    return None


def trace_steps(result: Record) -> list[str]:
    """The schedule that was applied, a statement for each step."""
    trace = result["builds"][0].get("trace") or ""
    try:
        functions = [
            node for node in ast.parse(trace).body if isinstance(node, ast.FunctionDef)
        ]
    except SyntaxError:
        return []
    return [
        ast.unparse(step)
        for function in functions
        for step in function.body
        if not isinstance(step, ast.Pass)
    ]


def with_steps(reproducer: Reproducer, steps: list[str]) -> Reproducer:
    source = "def schedule(sch):\n" + "".join(
        f"    {step}\n" for step in steps or ["pass"]
    )
    return replace(
        reproducer, schedule="steps", schedules={"steps": source}, tuned_at={}
    )


def first_bad_step(
    reproducer: Reproducer, result: Record, probe: Prober, executor: Executor
) -> str | None:
    """For a wrong result or invalid code: the step after which it goes wrong."""
    steps, failure = trace_steps(result), failure_of(result)
    if not steps or result["stage"] in ("parse", "schedule"):
        return None

    def state(count: int) -> str:
        partial = with_steps(reproducer, steps[:count])
        seen = probe(partial)
        if (
            result["stage"] != "build"
            and failure_of(seen) != failure
            and seen["status"] != "passed"
        ):
            seen = probe(
                partial, target="llvm"
            )  # a GPU runs nothing until a loop is bound
        return (
            "bad"
            if failure_of(seen) == failure
            else "good" if seen["status"] == "passed" else "unknown"
        )

    if state(len(steps)) != "bad":
        return None
    counts = [
        0,
        *(
            n
            for n, step in enumerate(steps, 1)
            if not re.search(r"sch\.(get_|sample_)", step)
        ),
    ]
    good = None
    for count, seen in zip(
        counts, (states := executor.map(state, counts)), strict=True
    ):
        if seen == "bad":
            states.close()  # type: ignore[attr-defined]
            if not count:
                return "no step of the schedule: the kernel fails without them"
            if good is None:
                return (
                    None  # nothing before it can be built, so the step may be innocent
                )
            earlier = counts[counts.index(count) - 1]
            doubt = (
                ""
                if good == earlier
                else f" (from step {good + 1} to here, it can't be tested)"
            )
            return f"step {count} of {len(steps)} of the schedule{doubt}: {steps[count - 1]}"
        good = count if seen == "good" else good
    return None
