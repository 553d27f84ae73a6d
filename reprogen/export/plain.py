"""The kernel and a few plain TVM calls: a program to paste into an issue, or a test."""

from __future__ import annotations

import ast
import json
from dataclasses import dataclass
from pathlib import Path

from ..engine.files import run_program
from ..engine.probe import Probe
from ..engine.rules import DLIGHT_RULES
from ..errors import ReprogenError, headline
from ..harness.job import exact_values
from ..harness.trial import Argument, Sample, plan_samples
from ..model.analysis import Role
from ..model.failure import Failure, failure_of
from ..model.reproducer import Reproducer
from ..model.result import Result, Stage, Status
from ..model.target import Target
from ..reduce.isolating import isolate
from ..script.constants import constants_of
from ..script.render import Renderer
from ..tir.syntax import entry_of, identifier
from .formats import Exported, Format

MOST_LINES = 40
_CLASSES = {"gemv": "GEMV", "low-batch-gemv": "LowBatchGEMV", "rmsnorm": "RMSNorm"}


@dataclass(frozen=True)
class Program:
    """What the templates fill in."""

    reproducer: Reproducer
    entry: str
    in_module: bool
    target: object
    on_gpu: bool
    stored_schedule: str | None
    rules: list[str]
    compiles: bool
    runs: bool
    checks: bool
    arguments: list[str]
    inputs: list[int]
    outputs: list[int]
    rtol: float


def export_plain(
    path: Path, reproducer: Reproducer, probe: Probe, form: Format
) -> Exported:
    """The statements are run first, to see that they do what the script does."""
    result = probe.original(reproducer)
    failure = failure_of(result)
    if failure and failure.stage in (Stage.RUN, Stage.CHECK):
        reproducer = isolate(reproducer, probe.fails_with(failure)) or reproducer
    if result.status is Status.SKIPPED:
        program = _program(reproducer, result, exact=True)
        notes = [f"not confirmed: {headline(result.error)}"]
    else:
        program = _confirmed(path, reproducer, result, probe)
        same = f"it fails the same way, at {failure}"
        notes = [f"confirmed: {same if failure else 'it passes, as the script does'}"]
    if program.on_gpu and program.compiles:
        notes.append(
            "unlike the script, it needs a CUDA toolkit that TVM finds: "
            "set CUDA_PATH if it doesn't"
        )
    if form is Format.PYTEST:
        return Exported(_as_test(program, result), notes)
    text = _as_program(program)
    if (count := text.count("\n") - reproducer.pair.kernel.count("\n")) > MOST_LINES:
        advice = "`reprogen reduce` may shorten the schedule"
        notes.append(f"it has {count} lines besides the kernel; {advice}")
    return Exported(text, notes)


def _confirmed(
    path: Path, reproducer: Reproducer, result: Result, probe: Probe
) -> Program:
    """With the inputs of the exact round if those show the failure, else random ones."""
    failure = failure_of(result)
    for exact in (True, False):
        program = _program(reproducer, result, exact)
        seen = run_program(_as_program(program), probe.pool, probe.options.timeout)
        if _agrees(failure, seen):
            return program
        if not failure or not program.runs:
            break
    what = headline(seen.error) or "no failure"
    raise ReprogenError(
        f"{path}: the script gives {failure or 'no failure'}, but its plain form gives "
        f"{what}. Attach the script itself."
    )


def _agrees(failure: Failure | None, seen: Result) -> bool:
    own = failure_of(seen)
    if not failure or not own:
        return not failure and seen.status is Status.PASSED
    if failure.stage is Stage.CHECK:
        return "Not equal to tolerance" in str(seen.error)  # NumPy's words
    return own.cause == failure.cause


def _as_program(program: Program) -> str:
    return Renderer().render_plain("minimal.py.j2", program=program)


def _as_test(program: Program, result: Result) -> str:
    history = None
    if failure := failure_of(result):
        history = f"Under TVM {result.environment.tvm} it failed at {failure}"
        history = "".join(c if c.isprintable() else " " for c in history)
    name = identifier(f"test_{program.reproducer.pair.label}")
    return Renderer().render_plain(
        "pytest.py.j2", program=program, name=name, history=history
    )


def _program(reproducer: Reproducer, result: Result, exact: bool) -> Program:
    sample = next(plan_samples(constants_of(reproducer), {}))
    stage = result.stage
    if result.status is not Status.FAILED:
        stage = Stage.BUILD if "no_inputs" in sample.facts else Stage.CHECK
    runs = stage in (Stage.RUN, Stage.CHECK)
    if reproducer.inputs and runs:
        raise ReprogenError(
            f"{reproducer.pair.label}: it needs its stored inputs, which this form can't "
            "hold. Attach the script."
        )
    target, tree = result.environment.target or reproducer.target, ast.parse(
        reproducer.pair.kernel
    )
    has_reference = bool(reproducer.reference or not reproducer.analysis.no_reference)
    stored = reproducer.schedules.get(reproducer.schedule)
    roles = [Role(arg.role) for arg in sample.args]
    # Both sides round here, since the unscheduled kernel is not promoted.
    rtol = 2 * sample.facts["exact_rtol" if exact else "rtol"]
    return Program(
        reproducer=reproducer,
        entry=entry_of(tree).name,
        in_module=entry_of(tree) not in tree.body,
        target=json.loads(target) if target.lstrip().startswith("{") else str(target),
        on_gpu=not target.is_cpu,
        stored_schedule=stored and stored.rstrip(),
        rules=_rule_classes(reproducer, target),
        compiles=stage not in (Stage.PARSE, Stage.SCHEDULE),
        runs=runs,
        checks=stage is Stage.CHECK and has_reference,
        arguments=[_argument(sample, arg, exact) for arg in sample.args],
        inputs=[index for index, role in enumerate(roles) if role is not Role.OUT],
        outputs=[index for index, role in enumerate(roles) if role.is_written],
        rtol=float(f"{max(rtol, 1e-6):.2g}"),
    )


def _rule_classes(reproducer: Reproducer, target: Target) -> list[str]:
    name = reproducer.schedule
    if target.is_cpu or name in ("none", "default-gpu", *reproducer.schedules):
        return []
    rules = DLIGHT_RULES if name == "dlight" else [name]
    return [_CLASSES.get(rule, rule.title().replace("-", "")) for rule in rules]


def _argument(sample: Sample, arg: Argument, exact: bool) -> str:
    """An expression that draws from the values that the script draws from."""
    if arg.shape is None:
        return (
            f"float({str(arg.value)!r})"
            if isinstance(arg.value, float)
            else repr(arg.value)
        )
    shape, dtype, low, high = tuple(arg.shape), json.dumps(arg.dtype), arg.low, arg.high
    if arg.role == Role.OUT:
        return f"np.full({shape}, 7, {dtype})"
    if arg.role == Role.DISTINCT:
        values = f"{low} + rng.choice({high - low + 1}, {shape}, replace=False)"
    elif "float" not in arg.dtype:
        values = f"rng.integers({low}, {high}, {shape}, {dtype}, endpoint=True)"
    elif not exact:
        values = f"rng.uniform({low}, {high}, {shape})"
    else:
        pair, kept, filler = exact_values(sample, arg)
        values = f"rng.choice({pair}, {shape})"
        if kept < 1:
            values = f"np.where(rng.random({shape}) < {kept:.2g}, {values}, {filler})"
    return f"np.asarray({values}).astype({dtype})"
