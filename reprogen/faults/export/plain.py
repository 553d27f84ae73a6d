"""The kernel and a few plain TVM calls: a program to paste into an issue, or a test."""

from __future__ import annotations

import ast
import json
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ...engine.isolation import ChildEnd, cause_in, exception_in, run_program
from ...engine.probe import Probe
from ...engine.rules import DLIGHT_RULES
from ...harness.samples import Argument, Sample
from ...kernel.text.syntax import as_printed, entry_of, identifier, is_in_module
from ...model.analysis import EXACT, RANDOM, SPECIAL, Role
from ...model.draws import Draw, Fixed, Permutation, Table
from ...model.failure import error_of, failure_of
from ...model.formulas import evaluate
from ...model.graph import Array
from ...model.reproducer import Reproducer
from ...model.result import Result, Stage, Status
from ...model.target import NATIVE, Target, TargetKind
from ...script.job import wide_reference
from ...script.joining import load_job
from ...script.render import Renderer
from ...script.supplied import supplied_arrays
from ...system.errors import ReprogenError, headline
from ..reduce.single_call import first_single_call
from .closeness import Closeness, closeness
from .formats import Exported, Format, with_its_place
from .inline import are_small, inline, loaded, needs_private_file, require_small

MOST_LINES = 40
_CLASSES = {"gemv": "GEMV", "low-batch-gemv": "LowBatchGEMV", "rmsnorm": "RMSNorm"}


@dataclass(frozen=True)
class PlainProgram:
    """What the templates fill in."""

    reproducer: Reproducer
    entry: str
    in_module: bool
    target: str
    """As Python."""
    on_gpu: bool
    on_cuda: bool
    is_c: bool
    stored_schedule: str | None
    rules: list[str]
    compiles: bool
    runs: bool
    checks: bool
    arguments: list[str]
    numpy_kernel: str | None
    inputs: list[int]
    outputs: list[int]
    closeness: Closeness
    archive: str | None
    """The file of private values that it reads."""


def export_plain(
    path: Path, reproducer: Reproducer, probe: Probe, form: Format
) -> Exported:
    """The statements are run first, to see that they do what the script does."""
    result = probe.original(reproducer)
    failure = failure_of(result)
    if failure and failure.stage in (Stage.RUN, Stage.CHECK):
        reproducer = (
            first_single_call(reproducer, probe.fails_with(failure)) or reproducer
        )
    sample = load_job(Renderer().job(reproducer)).sample_at(0, reproducer.samples[0])
    if result.status is Status.SKIPPED:
        program = _program(path, reproducer, sample, result, EXACT)
        notes = [f"not confirmed: {headline(result.error)}"]
    else:
        program = _confirmed(path, reproducer, sample, result, probe)
        same = f"it fails the same way, at {failure}"
        notes = [f"confirmed: {same if failure else 'it passes, as the script does'}"]
    if program.archive:
        notes.append(needs_private_file(program.archive))
    if result.hazards:
        notes.append("a card may hide the hazard: run it with `reprogen emulate --`")
    elif program.on_cuda and program.compiles and form is Format.PYTEST:
        notes.append(
            "like TVM's own tests, it needs a CUDA toolkit: "
            "without one, run it under `reprogen with-cuda --`"
        )
    if form is Format.PYTEST:
        return Exported(_as_test(program, result), notes)
    text = _as_program(program)
    kernels = reproducer.pair.kernel + (program.numpy_kernel or "")
    if (count := text.count("\n") - kernels.count("\n")) > MOST_LINES:
        advice = "`reprogen reduce` may shorten the schedule"
        notes.append(f"it has {count} lines besides the kernel; {advice}")
    if not failure:
        return Exported(text, notes)
    frames = None if failure.stage is Stage.CHECK else result.traceback
    return Exported(text, notes, with_its_place(error_of(result), frames))


def _confirmed(
    path: Path, reproducer: Reproducer, sample: Sample, result: Result, probe: Probe
) -> PlainProgram:
    """With the inputs of the first round that does what the script does."""
    failure = failure_of(result)
    facts = reproducer.analysis.cases[0]
    for name in (each.name for each in facts.rounds if each.name != SPECIAL):
        program = _program(path, reproducer, sample, result, name)
        archive = program.archive and str(path.resolve().with_name(program.archive))
        text = _as_program(replace(program, archive=archive))
        seen = run_program(text, probe.pool, probe.options.timeout)
        if _agrees(result, seen):
            return program
        if not program.runs:
            break
    if reproducer.inputs and program.runs and not reproducer.is_private:
        require_small(list(supplied_arrays(reproducer.inputs, path).values()), path)
    what = headline(seen.error) or "no failure"
    raise ReprogenError(
        f"{path}: the script gives {failure or 'no failure'}, but its plain form gives "
        f"{what}. Attach the script itself."
    )


def _agrees(result: Result, seen: ChildEnd) -> bool:
    if result.hazards:
        return any(each.what in str(seen.error) for each in result.hazards)
    if not (failure := failure_of(result)):
        return seen.error is None
    if failure.stage is Stage.CHECK:
        return exception_in(seen) == "AssertionError"
    if str(result.error).partition(":")[0] == "FloatingPointError":
        return exception_in(seen) == "FloatingPointError"
    return cause_in(seen) == failure.cause


def _as_program(program: PlainProgram) -> str:
    return Renderer().render_plain("minimal.py.j2", program=program)


def _as_test(program: PlainProgram, result: Result) -> str:
    history = None
    if failure := failure_of(result):
        history = f"Under TVM {result.environment.tvm} it failed at {failure}"
        history = "".join(c if c.isprintable() else " " for c in history)
    name = identifier(f"test_{program.reproducer.pair.label}")
    return Renderer().render_plain(
        "pytest.py.j2", program=program, name=name, history=history
    )


def _program(
    path: Path, reproducer: Reproducer, sample: Sample, result: Result, kind: str
) -> PlainProgram:
    facts = reproducer.analysis.cases[0]
    stage = result.stage
    if result.status is not Status.FAILED:
        stage = Stage.BUILD if facts.no_inputs else Stage.CHECK
    runs = stage in (Stage.RUN, Stage.CHECK)
    arrays = {}
    if reproducer.inputs and runs:
        arrays = supplied_arrays(reproducer.inputs, path)
    draws_them = not are_small(list(arrays.values()))
    if draws_them and not reproducer.is_private and result.status is not Status.FAILED:
        require_small(list(arrays.values()), path)  # nothing could confirm other values
    target, tree = result.environment.target or reproducer.target, ast.parse(
        reproducer.pair.kernel
    )
    has_reference = bool(reproducer.reference or not reproducer.analysis.no_reference)
    checks = stage is Stage.CHECK and has_reference
    numpy_kernel = None
    if reproducer.analysis.numpy_kernel:
        numpy_kernel = as_printed(wide_reference(reproducer)) + "\n"
    stored = reproducer.schedules.get(reproducer.schedule)
    roles = [Role(arg.role) for arg in sample.arguments]
    draws, rtols = (
        facts.round(kind).draws,
        facts.round(RANDOM if arrays else kind).rtols,
    )
    # It takes no second look, and TVM's own build rounds as much as the one under test.
    margin = 2 if reproducer.analysis.sensitive else 1
    written = [arg for arg in sample.arguments if arg.name in rtols]
    return PlainProgram(
        reproducer=reproducer,
        entry=entry_of(tree).name,
        in_module=is_in_module(tree),
        target=_target(target),
        on_gpu=not target.is_cpu,
        on_cuda=target.kind is TargetKind.CUDA,
        is_c=target.kind is TargetKind.C,
        stored_schedule=stored and stored.rstrip(),
        rules=_rule_classes(reproducer, target),
        compiles=stage not in (Stage.PARSE, Stage.SCHEDULE),
        runs=runs,
        checks=checks,
        arguments=[
            (
                _stored(arg, arrays[arg.name], reproducer.is_private, draws_them)
                if arg.name in arrays
                else _argument(sample, arg, draws.get(arg.name))
            )
            for arg in sample.arguments
        ],
        numpy_kernel=numpy_kernel if checks and not reproducer.reference else None,
        inputs=[index for index, role in enumerate(roles) if role is not Role.OUT],
        outputs=[index for index, role in enumerate(roles) if role.is_written],
        closeness=closeness(
            [margin * evaluate(rtols[arg.name], sample.sizes) for arg in written],
            [arg.dtype for arg in written],
            may_flush=not target.is_cpu,
            are_large=kind not in (EXACT, RANDOM),
        ),
        archive=reproducer.inputs_file if arrays and reproducer.is_private else None,
    )


def _stored(arg: Argument, array: Array, is_private: bool, draws: bool) -> str:
    if is_private:
        return loaded(arg.name, {arg.name: arg.dtype})
    return inline(array.view(arg.dtype), draws)


def _rule_classes(reproducer: Reproducer, target: Target) -> list[str]:
    name = reproducer.schedule
    if target.is_cpu or name in ("none", "default-gpu", *reproducer.schedules):
        return []
    rules = DLIGHT_RULES if name == "dlight" else [name]
    return [_CLASSES.get(rule, rule.title().replace("-", "")) for rule in rules]


def _target(target: Target) -> str:
    if target == NATIVE:
        return '{"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}'
    return repr(json.loads(target) if target.lstrip().startswith("{") else str(target))


def _argument(sample: Sample, arg: Argument, draw: Draw | None) -> str:
    """An expression that draws from the values that the script draws from."""
    if arg.shape is None:
        value = draw.value if isinstance(draw, Fixed) else arg.value
        return f"float({str(value)!r})" if isinstance(value, float) else repr(value)
    shape, dtype = tuple(arg.shape), json.dumps(arg.dtype)
    if arg.role == Role.OUT:
        return f"np.full({shape}, 7, {dtype})"
    is_flat = isinstance(draw, Table | Permutation)
    count = math.prod(shape) if is_flat else shape
    names = {**sample.sizes, "RNG": "rng", "COUNT": count}
    values = re.sub(r"(?<![\w.'])\w+", lambda m: str(names.get(m[0], m[0])), str(draw))
    if is_flat:
        return f"np.resize({values}, {shape}).astype({dtype})"
    return f"np.asarray({values}).astype({dtype})"
