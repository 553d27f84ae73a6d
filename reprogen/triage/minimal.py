"""`export --format minimal`: the kernel and a few plain TVM calls, to paste into an issue."""

from __future__ import annotations

import ast
import json
from pathlib import Path

from ..errors import ReprogenError
from ..harness.build import DLIGHT_RULES
from ..harness.spec import Record, plan_samples
from ..kernel.syntax import entry_of
from ..model import Reproducer
from ..script.read import constants
from .failure import Failure, cause_of, failure_of
from .probe import Prober
from .reduction import isolate

MOST_LINES = 40
_CLASSES = {"gemv": "GEMV", "low-batch-gemv": "LowBatchGEMV", "rmsnorm": "RMSNorm"}


def export_minimal(
    reproducer: Reproducer, path: Path, probe: Prober
) -> tuple[str, list[str]]:
    """The program, and what there is to say of it. It is run first, to see that it does the same."""
    result = probe(reproducer)
    failure = failure_of(result)
    if failure and failure.stage in ("run", "check"):
        reproducer = (
            isolate(reproducer, lambda each: failure_of(probe(each)) == failure)
            or reproducer
        )
    text = _program(reproducer, result, probe)
    if failure or result["status"] == "passed":
        seen = probe.plain(text)
        if not _agrees(failure, seen):
            what = cause_of(*seen) if seen else "no failure"
            raise ReprogenError(
                f"{path}: the script gives {failure or 'no failure'}, but its minimal form gives {what}. Attach the script itself."
            )
        notes = [
            (
                f"confirmed: it fails the same way, at {failure}"
                if failure
                else "confirmed: it passes, as the script does"
            )
        ]
    else:
        notes = [f"not confirmed: {result['error']}"]
    if (
        "llvm" not in result["environment"].get("target", "llvm")
        and result["stage"] != "schedule"
    ):
        notes.append(
            "unlike the script, it needs a CUDA toolkit that TVM finds: set CUDA_PATH if it doesn't"
        )
    if (count := text.count("\n") - reproducer.pair.kernel.count("\n")) > MOST_LINES:
        notes.append(
            f"it has {count} lines besides the kernel; `reprogen reduce` may shorten the schedule"
        )
    return text, notes


def _agrees(failure: Failure | None, seen: tuple[str, list[str]] | None) -> bool:
    if not failure or not seen:
        return not failure and not seen
    if failure.stage == "check":
        return "Not equal to tolerance" in seen[0]
    return cause_of(*seen) == failure.cause or (
        "no device code" in failure.cause and "no device code" in seen[0]
    )


def _program(reproducer: Reproducer, result: Record, probe: Prober) -> str:
    values = constants(probe.renderer.render(reproducer))
    sample = next(plan_samples(values, {}))
    target = result["environment"].get("target", reproducer.target)
    on_gpu = "llvm" not in target
    stage = (
        result["stage"]
        if result["status"] == "failed"
        else "build" if "no_inputs" in sample.facts else "check"
    )
    if reproducer.inputs and stage in ("run", "check"):
        raise ReprogenError(
            f"{reproducer.pair.label}: its failure needs the stored inputs, which a minimal program can't hold. Attach the script."
        )
    tree = ast.parse(reproducer.pair.kernel)
    entry = entry_of(tree).name
    rules = DLIGHT_RULES if reproducer.schedule == "dlight" else [reproducer.schedule]
    stored = reproducer.schedules.get(reproducer.schedule)
    by_rules = (
        on_gpu and not stored and reproducer.schedule not in ("none", "default-gpu")
    )
    return probe.renderer.render_plain(
        "minimal.py.j2",
        reproducer=reproducer,
        in_module=entry_of(tree) not in tree.body,
        entry=entry,
        target=json.loads(target) if target.startswith("{") else target,
        on_gpu=on_gpu,
        stored=stored and stored.rstrip(),
        rules=(
            [_CLASSES.get(rule, rule.title().replace("-", "")) for rule in rules]
            if by_rules
            else []
        ),
        stage=stage,
        arguments=[_argument(arg) for arg in sample.args],
        inputs=[i for i, arg in enumerate(sample.args) if arg["role"] != "out"],
        outputs=[
            i for i, arg in enumerate(sample.args) if arg["role"] in ("out", "inout")
        ],
        checked=stage == "check"
        and (reproducer.reference or "no_reference" not in reproducer.analysis),
        rtol=float(f"{max(2 * sample.fact('exact_rtol'), 1e-6):.2g}"),
    )


def _argument(arg: Record) -> str:
    """Small whole numbers, so that sums are exact in any order."""
    if arg["shape"] is None:
        return (
            f"float({str(arg['value'])!r})"
            if isinstance(arg["value"], float)
            else repr(arg["value"])
        )
    shape, dtype, (low, high) = (
        tuple(arg["shape"]),
        json.dumps(arg["dtype"]),
        arg["range"] or (0, 0),
    )
    if arg["role"] == "out":
        return f"np.full({shape}, 7, {dtype})"
    if arg["role"] == "distinct":
        return f"np.asarray({low} + rng.choice({high - low + 1}, {shape}, replace=False), {dtype})"
    if "float" in arg["dtype"]:
        return f"np.asarray(rng.choice({[low, 0, high] if low < 0 else [low, high]}, {shape})).astype({dtype})"
    return f"np.asarray(rng.integers({low}, {high + 1}, {shape}), {dtype})"
