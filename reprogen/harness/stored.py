"""The schedules that are stored in SCHEDULES"""

from __future__ import annotations

import importlib
from typing import Any

from .lazy import tvm
from .trial import BEFORE_JOB, Trial


def apply_stored_schedule(trial: Trial, mod: Any) -> Any:
    name = trial.build["schedule"]
    if "tensorize(" in (source := trial.script["SCHEDULES"][name]):
        importlib.import_module("tvm.s_tir.tensor_intrin")
    scope = {"tvm": tvm, "s_tir": tvm.s_tir, "T": tvm.script.tirx}
    exec(compile(source, f"<schedule {name}>", "exec"), scope)
    sch = tvm.s_tir.Schedule(mod)
    sch.work_on("main")
    if isinstance(returned := scope["schedule"](sch), tvm.s_tir.Schedule):
        sch = returned
    trial.build.update(applied="stored in the script", trace=str(sch.trace))
    return sch.mod


def use_stored_schedules(trial: Trial) -> None:
    trial.hooks["stored schedule"] = apply_stored_schedule


BEFORE_JOB.update(SCHEDULES=use_stored_schedules)
