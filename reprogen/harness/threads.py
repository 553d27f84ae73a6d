"""A TIRx kernel, which is written by hand for a GPU's threads"""

from __future__ import annotations

from .job import DLIGHT
from .machine import make_target
from .trial import BEFORE_JOB, Trial, UntestableError

EMULATE = "With no GPU, check it with: reprogen emulate -- python THIS_FILE"


def respect_threads(trial: Trial) -> None:
    if "device_entry" not in trial.script["KERNEL"]:
        return
    given, named = trial.options.target, trial.script["TARGET"]
    if given and make_target(given).kind.name == "llvm":
        if named == "cuda" or make_target(named).kind.name == "cuda":
            raise UntestableError(f"This kernel is bound to GPU threads. {EMULATE}")
    if trial.build["schedule"] in ("dlight", *DLIGHT):
        trial.build["schedule"] = "none"


BEFORE_JOB.update(threads=respect_threads)
