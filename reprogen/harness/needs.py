"""The less common names of TVMScript that this kernel uses"""

from __future__ import annotations

import operator

from .trial import BEFORE_JOB, Trial, UntestableError, tvm


def require_names(trial: Trial) -> None:
    trial.step("parse", "looking up the kernel's names")
    for name in trial.analysis.get("needs", []):
        try:
            if name in trial.script["KERNEL"]:
                operator.attrgetter(name.removeprefix("T."))(tvm.script.parser.tirx)
        except AttributeError:
            raise UntestableError(f"This TVM has no {name}. Use the kernel's own TVM.")
    trial.step(None, "looking for a device")


BEFORE_JOB.update(needs=require_names)
