"""Whether this CPU is the one that TARGET names"""

from __future__ import annotations

from typing import Any

from .machine import make_target, require_device
from .trial import BEFORE_JOB, Trial, UntestableError


def require_same_cpu(trial: Trial, device: Any) -> None:
    """Code for another CPU can be built here, but it must not be run."""
    require_device(trial, device)
    if trial.on_cpu and not trial.options.target:
        here = dict(make_target("llvm").attrs) | {"mcpu": make_target("native").mcpu}
        for key, value in make_target(trial.environment["target"]).attrs.items():
            if key in ("mcpu", "mtriple", "mattr") and value and value != here.get(key):
                raise UntestableError(f"{value} is another CPU. Add --target native.")


def look_at_the_cpu(trial: Trial) -> None:
    trial.hooks["require device"] = require_same_cpu


BEFORE_JOB.update(foreign=look_at_the_cpu)
