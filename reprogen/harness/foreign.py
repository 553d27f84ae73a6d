"""Whether this CPU is the one that TARGET names"""

from __future__ import annotations

from .machine import make_target, this_cpu
from .trial import BEFORE_JOB, Trial


def find_other_cpu(trial: Trial) -> None:
    """Code for another CPU can be built here, but it must not be run."""
    named = trial.options.target is None and make_target(trial.script["TARGET"])
    if named and named.kind.name == "llvm":
        here = dict(make_target("llvm").attrs) | this_cpu()
        for key, value in named.attrs.items():
            if key in ("mcpu", "mtriple", "mattr") and value and value != here.get(key):
                trial.cannot_run = f"{value} is another CPU. Add --target native."


BEFORE_JOB["foreign"] = find_other_cpu
