"""The pipeline that TIR_PIPELINE names, which this TVM may lack"""

from __future__ import annotations

from .job import DLIGHT
from .lazy import tvm
from .trial import BEFORE_JOB, Trial, UntestableError


def require_pipeline(trial: Trial) -> None:
    name = trial.script.get("TIR_PIPELINE")
    if name == "tirx" and trial.build["schedule"] in ("dlight", *DLIGHT):
        trial.build["schedule"] = "none"  # such a kernel is written by hand for threads
    if name and hasattr(tvm.tirx, "get_tir_pipeline"):
        try:
            tvm.tirx.get_tir_pipeline(name)
        except ValueError as error:
            fix = "Use the TVM that it was captured with, or remove TIR_PIPELINE."
            raise UntestableError(f"This TVM has no pipeline {name!r} ({error}). {fix}")


BEFORE_JOB.update(TIR_PIPELINE=require_pipeline)
