"""A kernel that is written for a GPU's threads"""

from __future__ import annotations

from .job import DLIGHT
from .machine import make_target
from .trial import BEFORE_JOB, Trial, UntestableError

EMULATE = "With no GPU, check it with: reprogen emulate -- python THIS_FILE"


def respect_threads(trial: Trial) -> None:
    if not trial.analysis.get("on_threads") or trial.edited:
        return
    given, named = trial.options.target, trial.script["TARGET"]
    if given and make_target(given).kind.name == "llvm":
        if named == "cuda" or make_target(named).kind.name == "cuda":
            raise UntestableError(f"This kernel is bound to GPU threads. {EMULATE}")
    is_by_hand = trial.script.get("TIR_PIPELINE") == "tirx"
    if is_by_hand and trial.build["schedule"] in ("dlight", *DLIGHT):
        trial.build["schedule"] = "none"


BEFORE_JOB.update(threads=respect_threads)
