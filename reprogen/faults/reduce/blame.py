"""Which pass, rule or schedule step a failure comes from."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from dataclasses import dataclass, replace

from ...engine.pool import WorkerDiedError
from ...engine.probe import Probe
from ...engine.rules import is_well_formed_after, passes_that_change
from ...model.failure import failure_of
from ...model.finding import Kind
from ...model.reproducer import Reproducer
from ...model.result import Check, Result, RunningKind, Stage, Status
from ...model.target import LLVM, Target, TargetKind
from ..bisecting import Answer, bisect

_NO_STEP = "no step of the schedule: the kernel fails without them"
_SIMPLE_SCHEDULES = "default-gpu", "fallback"
_REFUSED_LAUNCH = re.compile(
    "Launch Error.*(INVALID_VALUE|OUT_OF_RESOURCES)|allowed dynamic shared memory"
)
_MOST_BLOCKS = 65535  # along y or z of a grid
_IN_WORDS = {
    RunningKind.RULE: "dlight's {} rule",
    RunningKind.SCHEDULE: "the schedule {}",
    RunningKind.PASS: "the pass {}",
    RunningKind.COMPILER: "the CUDA compiler, on the code that TVM generated",
}


@dataclass(frozen=True)
class Blame:
    kind: Kind
    name: str
    """The pass, the schedule primitive, or the kernel."""
    text: str


@dataclass(frozen=True)
class BadStep:
    """The first step after which a kernel fails. With none, it fails without them."""

    steps: list[str]
    """Up to and with that one."""
    text: str
    is_certain: bool = True
    """If not, the steps just before it can't be tested."""

    @property
    def primitive(self) -> str:
        named = re.search(r"sch\.(\w+)\(", self.steps[-1])
        return named[1] if named else self.steps[-1]


def find_blame(
    reproducer: Reproducer, result: Result, probe: Probe, rule: str | None = None
) -> Blame:
    """The cause of a failure, which may lie before the place where it shows.

    `rule` is the dlight rule that made a stored schedule.
    """
    blame = _cause(reproducer, result, probe)
    applied = f"dlight's {rule} rule" if rule else result.builds[0].applied or ""
    is_its_step = blame.kind is Kind.SCHEDULE and applied.startswith("dlight's")
    if is_its_step and applied not in blame.text:
        return replace(blame, text=f"{applied}: {blame.text}")
    return blame


def _cause(reproducer: Reproducer, result: Result, probe: Probe) -> Blame:
    kernel, running, place = reproducer.pair.prim_func, result.running, culprit(result)
    if result.stage is Stage.SCHEDULE:
        name = _primitive(result) or (running.name if running else reproducer.schedule)
        return Blame(Kind.SCHEDULE, name, place or "the schedule")
    if result.stage is Stage.PARSE:
        return Blame(Kind.CODEGEN, kernel, "TVM's parser")
    if result.stage is not Stage.BUILD:
        return _blame_for_a_run(reproducer, result, probe)
    step = first_bad_step(reproducer, result, probe)
    if step and step.steps and _leaves_it_ill_formed(reproducer, step, probe):
        text = f"{step.text}, which leaves the kernel ill-formed; {place} only notices"
        return Blame(Kind.SCHEDULE, step.primitive, text)
    doubt = (
        step.text
        if step and step.is_certain
        else _doubt_of_the_schedule(reproducer, result, probe)
    )
    text = "; ".join(filter(None, [place, doubt]))
    if running and running.kind is RunningKind.PASS:
        return Blame(Kind.PASS, running.name, text)
    return Blame(Kind.CODEGEN, kernel, text)


def _doubt_of_the_schedule(
    reproducer: Reproducer, result: Result, probe: Probe
) -> str | None:
    """A valid schedule can bring out a fault of the build, so this blames neither."""
    if not result.was_scheduled or result.environment.on_cpu:
        return None
    for name in _SIMPLE_SCHEDULES:
        other = replace(reproducer, schedule=name, schedules={}, tuned_at={})
        if probe(other).status is Status.PASSED:
            return (
                f"it builds under the schedule {name}, so the cause may be its own "
                f"({result.builds[0].applied}), but no one step can be told"
            )
    return (
        f"it fails under other schedules than its own ({result.builds[0].applied}) too"
    )


def _blame_for_a_run(reproducer: Reproducer, result: Result, probe: Probe) -> Blame:
    kernel, failure = reproducer.pair.prim_func, failure_of(result)
    plain = replace(reproducer, schedule="none", schedules={}, tuned_at={})
    on_the_cpu = probe.with_options(target=LLVM)
    if not result.was_scheduled or failure_of(on_the_cpu(plain)) == failure:
        text = _NO_STEP if result.was_scheduled else ""
        if _REFUSED_LAUNCH.search(result.error or ""):
            return Blame(Kind.CODEGEN, kernel, _about_the_launch(result.error or ""))
        # A kernel that traps as it is written was given values that it can't take.
        if result.stage is Stage.RUN and not result.hazards:
            return Blame(Kind.VALUES, kernel, text)
        if result.stage is Stage.CHECK and result.environment.on_cpu:
            return _blame_in_the_build(plain, result, probe, text)
        return Blame(Kind.CODEGEN, kernel, text)
    if not result.environment.on_cpu and _fails_under_others(plain, result, probe):
        text = (
            "no step of the schedule: the CUDA code fails under any, and llvm's doesn't"
        )
        return Blame(Kind.CODEGEN, kernel, text)
    step = first_bad_step(reproducer, result, probe)
    if step and step.steps:
        return Blame(Kind.SCHEDULE, step.primitive, step.text)
    applied = result.builds[0].applied or reproducer.schedule
    return Blame(Kind.SCHEDULE, reproducer.schedule, f"the schedule ({applied})")


def _about_the_launch(error: str) -> str:
    grid = re.search(r"grid=\(\d+,(\d+),(\d+)\)", error)
    for axis, size in zip("yz", grid.groups() if grid else (), strict=False):
        if int(size) > _MOST_BLOCKS:
            return f"a card refuses its launch: its grid is over {_MOST_BLOCKS:,} in {axis}"
    return "a card refuses its launch"


def _blame_in_the_build(
    plain: Reproducer, result: Result, probe: Probe, text: str
) -> Blame:
    """TVM's two code generators for a CPU share its passes, and little else."""
    kernel, failure = plain.pair.prim_func, failure_of(result)
    is_c = (result.environment.target or plain.target).kind is TargetKind.C
    other = LLVM if is_c else Target("c")
    seen = probe.with_options(target=other)(replace(plain, target=other))
    if seen.check is Check.MATCHED and seen.status is Status.PASSED:
        parts = text, f"for the target {other} it is right"
        return Blame(Kind.CODEGEN, kernel, "; ".join(filter(None, parts)))
    if failure_of(seen) == failure:
        with contextlib.suppress(WorkerDiedError):
            for name in probe.pool.call(passes_that_change, plain.pair.kernel):
                disabled = [*plain.pass_context.get("disabled_pass", ()), name]
                context = plain.pass_context | {"disabled_pass": disabled}
                seen = probe(replace(plain, pass_context=context))
                if seen.check is Check.MATCHED and seen.status is Status.PASSED:
                    why = (
                        f"llvm's and c's code are both wrong, unless {name} is disabled"
                    )
                    return Blame(Kind.PASS, name, why)
    return Blame(Kind.CODEGEN, kernel, text)


def _fails_under_others(plain: Reproducer, result: Result, probe: Probe) -> bool:
    """Under both of TVM's simplest schedules for a GPU."""
    others = (replace(plain, schedule=name) for name in _SIMPLE_SCHEDULES)
    seen = [failure_of(probe(each)) for each in others]
    ran = [
        each for each in seen if not (each and each.stage and each.stage.is_compiling)
    ]
    return bool(ran) and all(each == failure_of(result) for each in ran)


def _leaves_it_ill_formed(reproducer: Reproducer, step: BadStep, probe: Probe) -> bool:
    source = _with_steps(reproducer, step.steps).schedules["steps"]
    try:
        return not probe.pool.call(is_well_formed_after, reproducer.pair.kernel, source)
    except WorkerDiedError:
        return False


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
    in_tvms_words = r"schedule primitive '(\w+)'"
    if named := re.search(in_tvms_words, result.error or ""):
        return named[1]
    places = [frame.partition(":") for frame in result.traceback or ()]
    return next(
        (function for file, _, function in places if file == "schedule.py"), None
    )


def first_bad_step(
    reproducer: Reproducer, result: Result, probe: Probe
) -> BadStep | None:
    """For a wrong result or invalid code: the step after which it goes wrong."""
    steps, failure = _trace_steps(result), failure_of(result)
    if not steps or result.stage in (Stage.PARSE, Stage.SCHEDULE):
        return None

    @functools.cache
    def after(count: int) -> Answer:
        partial = _with_steps(reproducer, steps[:count])
        seen = probe(partial)
        in_a_pass = result.running and result.running.kind is RunningKind.PASS
        if in_a_pass and seen.stage is Stage.BUILD and not seen.running:
            return Answer.GOOD  # it has no device code yet, but got through every pass
        inconclusive = failure_of(seen) != failure and seen.status is not Status.PASSED
        if inconclusive and result.stage is not Stage.BUILD:
            # A GPU runs nothing until a loop is bound.
            seen = probe.with_options(target=LLVM)(partial)
        if failure_of(seen) == failure:
            return Answer.BAD
        return Answer.GOOD if seen.status is Status.PASSED else Answer.CANT_TELL

    if after(len(steps)) is not Answer.BAD:
        return None
    # Only a step that changes the kernel can be to blame.
    counts = [0]
    counts += [
        n
        for n, step in enumerate(steps, 1)
        if not re.search(r"sch\.(get_|sample_)", step)
    ]
    if after(0) is Answer.BAD:
        return BadStep([], _NO_STEP)
    found = bisect(counts, after)
    good, bad = found.last_good, found.first_bad
    if good is None or bad is None:  # nothing before it builds, so it may be innocent
        return None
    doubt = ""
    if good != counts[counts.index(bad) - 1]:
        doubt = f" (from step {good + 1} to here, it can't be tested)"
    text = f"step {bad} of {len(steps)} of the schedule{doubt}: {steps[bad - 1]}"
    return BadStep(steps[:bad], text, not doubt)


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
