"""A right kernel that makes a NaN or an infinity of its stored inputs"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .inputs import guarded
from .trial import BEFORE_JOB, Argument, Trial


@contextlib.contextmanager
def guarded_and_finite(arg: Argument, *placement: Any) -> Iterator[Any]:
    with guarded(arg, *placement) as tensor:
        yield tensor
        values = tensor.numpy().astype("float64")
    if "out" in arg.role and (count := (~np.isfinite(values)).sum()):
        found = f"{count} of {values.size} elements of `{arg.name}` are NaN or infinite"
        raise FloatingPointError(found)


def require_finite_outputs(trial: Trial) -> None:
    if trial.script.get("MUST_BE_FINITE"):
        trial.hooks["place"] = guarded_and_finite


BEFORE_JOB.update(MUST_BE_FINITE=require_finite_outputs)
