"""The schedules that are stored in SCHEDULES"""

from __future__ import annotations

import importlib
import re
from typing import Any

from .lazy import tvm
from .trial import BEFORE_JOB, Trial, UntestableError


def apply_stored_schedule(trial: Trial, mod: Any) -> Any:
    name = trial.build["schedule"]
    source = trial.script["SCHEDULES"][name]
    if "DOUBTED" in trial.script:  # the trivial kernel has none of this one's blocks
        source = "def schedule(sch): pass"
    if "tensorize(" in source:
        importlib.import_module("tvm.s_tir.tensor_intrin")
    scope = {"tvm": tvm, "s_tir": tvm.s_tir, "T": tvm.script.tirx}
    sch = tvm.s_tir.Schedule(mod)
    sch.work_on("main")
    try:
        exec(compile(source, f"<schedule {name}>", "exec"), scope)
        returned = scope["schedule"](sch)
    except AttributeError as error:
        if error.obj is sch and re.search(rf"\.{error.name}\(", source):
            raise UntestableError(f"This TVM's schedules have no {error.name}.")
        raise
    if isinstance(returned, tvm.s_tir.Schedule):
        sch = returned
    trial.build.update(applied="stored in the script", trace=str(sch.trace))
    return sch.mod


def use_stored_schedules(trial: Trial) -> None:
    trial.hooks["stored schedule"] = apply_stored_schedule


BEFORE_JOB.update(SCHEDULES=use_stored_schedules)
