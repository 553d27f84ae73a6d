"""Calling a reference that was not made from the kernel"""

from __future__ import annotations

from typing import Any

from ..inputs import Inputs
from ..lazy import np
from ..trial import Record, Trial, UsageError
from ..unscheduled import widened


def outputs_of(reference: Any, trial: Trial, inputs: Inputs) -> Record:
    """It gets copies of the inputs, floats as float64, and returns the outputs."""
    trial.start_reference("supplied")
    arguments = inputs.sample.arguments
    given = {a.name: inputs.values[a.name] for a in arguments if a.role != "out"}
    wanted = [a.shape for a in arguments if "out" in a.role]
    try:
        returned = reference(*widened(given, "float64").values())
        if returned is None:
            inputs.sample.remarks.append(f"{inputs.round.name} inputs: no reference")
            return {}
        arrays = returned if isinstance(returned, tuple | list) else [returned]
        shapes = [list(np.shape(array)) for array in arrays]
        if shapes != wanted:
            raise ValueError(f"it returned the shapes {shapes}, not {wanted}")
    except Exception as error:
        raise UsageError(f"fix the function supplied_reference: {error!r}")
    outputs = dict(zip(inputs.sample.outputs, map(np.asarray, arrays), strict=True))
    outputs = widened(outputs, "float64")
    # A further round is valid for the kernel, but the function may not be meant for it.
    is_finite = all(np.isfinite(array).all() for array in outputs.values())
    if inputs.round.is_further and inputs.round.name != "special" and not is_finite:
        return {}
    return outputs
