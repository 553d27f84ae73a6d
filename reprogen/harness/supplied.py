"""The input values and the NumPy reference that came from the user"""

from __future__ import annotations

import base64
import hashlib
import io
from pathlib import Path

import numpy as np

from .anonymity import with_text_changed, without_values
from .job import widened_copies
from .trial import (
    AFTER_RUN,
    BEFORE_JOB,
    USUAL,
    Record,
    Sample,
    Trial,
    UntestableError,
    UsageError,
)


def supply_inputs(trial: Trial) -> None:
    if not (stored := trial.script.get("INPUTS")):
        return
    data = base64.b64decode("".join(stored.get("npz", [])))
    if "file" in stored:
        path = Path(trial.script["__file__"]).with_name(stored["file"])
        if not path.is_file():
            raise UntestableError(f"{path.name} is missing: copy it with the script.")
        data = path.read_bytes()
        if stored.get("sha256") not in (None, hashlib.sha256(data).hexdigest()):
            raise UsageError(f"{path.name} was altered: copy it with the script")
    arrays = dict(np.load(io.BytesIO(data)))
    for sample in trial.samples:
        for arg in (arg for arg in sample.args if arg.name in arrays):
            if list(arrays[arg.name].shape) != arg.shape:
                raise UsageError(f"the stored {arg.name} doesn't fit: leave out --var")
            arg.value = arrays[arg.name].view(arg.dtype)
        # Supplied values are not exact, so the exact round has the random one's rtol.
        rounds = sample.facts["rounds"]
        exact = rounds["random"][0], rounds["exact"][1]
        sample.facts["rounds"] = rounds | {"exact": exact}


def keep_values_private(script: Record, result: Record) -> None:
    if script.get("INPUTS", {}).get("file", "").endswith(".private.npz"):
        result.update(with_text_changed(result, without_values))


def numpy_reference(trial: Trial, inputs: Sample) -> Record:
    """REFERENCE gets copies of the inputs, floats as float64, and returns the outputs."""
    trial.step("check", "computing the reference", ("reference", "supplied"))
    pairs = zip(inputs.args, inputs.values, strict=True)
    given = widened_copies([v for arg, v in pairs if arg.role != "out"], "float64")
    outputs, scope = [a for a in inputs.args if "out" in a.role], Record(np=np)
    try:
        exec(compile(trial.script["REFERENCE"], "<REFERENCE>", "exec"), scope)
        if (result := scope["reference"](*given)) is None:
            trial.no_reference = "REFERENCE returned None"
            return {}
        arrays = result if isinstance(result, tuple | list) else [result]
        shapes = [list(np.shape(array)) for array in arrays]
        if shapes != (wanted := [arg.shape for arg in outputs]):
            raise ValueError(f"it returned the shapes {shapes}, not {wanted}")
    except Exception as error:
        raise UsageError(f"fix the function in REFERENCE: {error!r}")
    trial.step("check", "comparing the outputs")
    arrays = widened_copies(map(np.asarray, arrays), "float64")
    named = dict(zip((arg.name for arg in outputs), arrays, strict=True))
    finite = all(np.isfinite(array).all() for array in named.values())
    # Those rounds are valid for the kernel, but the function may not be written for them.
    return named if finite or inputs.round in (*USUAL, "special") else {}


def use_numpy_reference(trial: Trial) -> None:
    if "REFERENCE" in trial.script:
        trial.hooks["own"] = numpy_reference


BEFORE_JOB.update(INPUTS=supply_inputs, REFERENCE=use_numpy_reference)
AFTER_RUN.append(keep_values_private)
