"""Applying one of SCHEDULES"""

from __future__ import annotations

import traceback
from typing import Any

from ..lazy import tvm
from ..trial import Trial, UntestableError


def apply_steps(trial: Trial, steps: Any, sch: Any) -> Any:
    """steps(sch) changes the schedule, or returns another."""
    try:
        sch.work_on("main")
        returned = steps(sch)
    except AttributeError as error:
        # Where the steps themselves ask for a method, and not TVM's own code.
        last = traceback.extract_tb(error.__traceback__)[-1]
        own_files = (steps.__code__.co_filename, apply_steps.__code__.co_filename)
        if error.obj is sch and last.filename in own_files:
            raise UntestableError(f"This TVM's schedules have no {error.name}.")
        raise
    if isinstance(returned, tvm.s_tir.Schedule):
        sch = returned
    trial.build.update(applied="stored in the script", trace=str(sch.trace))
    return sch.mod
