"""Input values and a NumPy reference that came from the user."""

from __future__ import annotations

import base64
import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import is_float
from .reference import Reference
from .spec import Constants, Record, Sample, UsageError


def supply_inputs(script: Constants, samples: list[Sample]) -> None:
    """Give arguments the values in INPUTS, where their shapes fit."""
    stored = script["INPUTS"]
    if "npz" in stored:
        data = base64.b64decode("".join(stored["npz"]))
    else:
        path = Path(script["__file__"]).with_name(stored["file"])
        data = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(data).hexdigest() != stored["sha256"]:
            raise UsageError(
                f"{path} is missing or altered: copy it along with the script"
            )
    arrays = dict(np.load(io.BytesIO(data)))
    for sample in samples:
        tensors = [arg for arg in sample.args if arg["name"] in arrays]
        if any(list(arrays[a["name"]].shape) != a["shape"] for a in tensors):
            raise UsageError("the stored inputs have one shape: leave out --var")
        for arg in tensors:
            arg["value"] = arrays[arg["name"]].view(arg["dtype"])


class NumpyReference(Reference):
    """The function in REFERENCE: it takes the inputs, floats as float64, and returns the outputs."""

    def __init__(self, script: Constants) -> None:
        super().__init__(script)
        self.missing = None

    def expected(self, sample: Sample, values: list[Any]) -> dict[str, Any]:
        pairs = zip(sample.args, values, strict=True)
        inputs = [
            (
                np.array(v, "float64" if is_float(a["dtype"]) else None)
                if a["shape"] is not None
                else v
            )
            for a, v in pairs
            if a["role"] != "out"
        ]
        outputs = [arg for arg in sample.args if arg["role"] in ("out", "inout")]
        try:
            scope: Record = {"np": np}
            exec(compile(self.script["REFERENCE"], "<REFERENCE>", "exec"), scope)
            result = scope["reference"](*inputs)
            results = result if isinstance(result, tuple | list) else [result]
            wanted = [tuple(arg["shape"]) for arg in outputs]
            if (shapes := [np.shape(each) for each in results]) != wanted:
                raise ValueError(f"it returned shapes {shapes}, not {wanted}")
        except Exception as error:
            raise UsageError(f"fix the function in REFERENCE: {error!r}") from error
        return {
            arg["name"]: np.asarray(
                each, "float64" if is_float(arg["dtype"]) else arg["dtype"]
            )
            for arg, each in zip(outputs, results, strict=True)
        }
