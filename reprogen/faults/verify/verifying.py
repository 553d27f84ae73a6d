"""`verify`: what `capture --check` does, for a model that has no program."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import Pool
from ...engine.pool import WorkerDiedError
from ...generation.settings import StrPath
from ...model.finding import OUTPUTS, REDUCE_TIME, FindingOptions, Values, Verification
from ...model.graph import Array
from ...script.supplied import load_arrays
from ...system.errors import ReprogenError, headline
from ..capture import require_writable
from ..confirm.collector import Collector, Outcome
from ..watch.sleeping_fork import SleepingForks
from .program import Program, UnverifiableError, run_watched, trivial_failure

Arrays = StrPath | Mapping[str, Any] | Sequence[Any]


def verify(
    model: Any,
    inputs: Arrays | None = None,
    expected: Arrays | None = None,
    *,
    target: Any = "llvm",
    out_dir: StrPath = "findings",
    function: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    values: bool = True,
    keep_values: bool = False,
    reduce_time: float = REDUCE_TIME,
) -> Verification:
    """Import, compile and run `model`, and find each step that fails or gives wrong values.

    `model` is an IRModule, an ONNX model, an ExportedProgram, or a file of one. `inputs`
    and `expected` are .npz files, dicts or lists of arrays. Each finding gets a script and
    a report. `values`, `keep_values` and `reduce_time` are as for `capture`.
    """
    options = FindingOptions(
        Path(out_dir), Values.chosen(values, keep_values), reduce_time
    )
    with Pool() as pool:
        program = Program(
            _as_file(model, pool.scratch),
            json.dumps(target) if isinstance(target, dict) else str(target),
            function,
            input_shapes or {},
            named_arrays(inputs),
            named_arrays(expected),
        )
        return verify_program(program, pool, options).verification


def verify_program(program: Program, pool: Pool, options: FindingOptions) -> Outcome:
    require_writable(options.folder)
    name, reasons = Path(program.model).stem, []
    collector = Collector(name, options, every_kernel=False)
    with tempfile.TemporaryDirectory(dir=pool.scratch) as notes:
        forks, has_run = SleepingForks(Path(notes)), False
        try:
            try:
                pool.call(run_watched, program, Path(notes))
            except (
                WorkerDiedError
            ) as error:  # if of a signal, the watcher has seen to it
                reasons.append(str(error).strip().rpartition("\n")[2])
            has_run = True
        finally:
            if forks.ask(has_run):
                reasons.append("the search ended in a crash")
        collector.read(Path(notes))
    for cause in filter(None, (each.bad_input for each in collector.diagnoses)):
        raise ReprogenError(f"{program.model}: {cause}.")
    outcome = collector.finish(pool)
    found = outcome.verification
    compared_nothing = found.passed and not any(c.done for c in found.compared)
    is_confirmed = any(each.confirmed for each in found.findings)
    if compared_nothing or not (found.passed or is_confirmed):
        _require_a_working_machine(program, pool)
    if compared_nothing:
        reasons += [*outcome.notes, *(each.detail for each in found.compared)]
        raise UnverifiableError(
            f"{program.model}: nothing could be compared: {headline('; '.join(reasons))}."
        )
    left_out = [c.detail for c in found.compared if c.step == OUTPUTS and not c.done]
    if found.passed and left_out:
        raise UnverifiableError(
            f"{program.model}: its outputs can't be compared: {left_out[0]}."
        )
    return outcome


def _require_a_working_machine(program: Program, pool: Pool) -> None:
    try:
        failure = pool.call(trivial_failure, program)
    except WorkerDiedError as error:
        failure = headline(str(error))
    if failure:
        raise UnverifiableError(
            f"{program.model}: it can't be tested here, "
            f"since a trivial model fails too: {failure}"
        )


def named_arrays(arrays: Arrays | None) -> dict[str, Array]:
    if isinstance(arrays, str | os.PathLike):
        return load_arrays(Path(arrays))
    if isinstance(arrays, np.ndarray):
        arrays = [arrays]
    if arrays is not None and not isinstance(arrays, Mapping):
        arrays = {f"arr_{number}": each for number, each in enumerate(arrays)}
    return {name: np.asarray(each) for name, each in (arrays or {}).items()}


def _as_file(model: Any, folder: Path) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    kind = type(model).__name__
    if kind == "ModelProto":
        path = folder / "model.onnx"
        path.write_bytes(model.SerializeToString())
    elif kind == "ExportedProgram":
        import torch

        path = folder / "model.pt2"
        torch.export.save(model, path)
    elif hasattr(model, "functions_items"):
        import tvm

        path = folder / "model.json"
        path.write_text(tvm.ir.save_json(model))
    else:
        raise ReprogenError(
            f"The model is a {kind}. Give an IRModule, an ONNX model, an ExportedProgram or a file."
        )
    return str(path)
