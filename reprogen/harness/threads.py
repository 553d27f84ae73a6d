"""A TIRx kernel, which is written by hand for a GPU's threads"""

from __future__ import annotations

from .job import DLIGHT
from .trial import BEFORE_JOB, Trial


def respect_threads(trial: Trial) -> None:
    is_by_hand = "device_entry" in trial.script["KERNEL"]
    if is_by_hand and trial.build["schedule"] in ("dlight", *DLIGHT):
        trial.build["schedule"] = "none"


BEFORE_JOB.update(threads=respect_threads)
