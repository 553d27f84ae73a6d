"""The pipeline that TIR_PIPELINE names, which this TVM may lack"""

from __future__ import annotations

from ..building import RULES
from ..lazy import tvm
from ..trial import Trial, UntestableError


def require_pipeline(trial: Trial, name: str) -> None:
    if name == "tirx" and trial.schedule in ("dlight", *RULES):
        # Such a kernel is written by hand for threads.
        trial.schedule = trial.build["schedule"] = "none"
    if hasattr(tvm.tirx, "get_tir_pipeline"):
        try:
            tvm.tirx.get_tir_pipeline(name)
        except ValueError as error:
            fix = "Use the TVM that it was captured with, or another TIR_PIPELINE."
            raise UntestableError(f"This TVM has no pipeline {name!r} ({error}). {fix}")
