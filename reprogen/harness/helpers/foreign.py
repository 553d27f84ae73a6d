"""Whether this CPU is the one that TARGET names"""

from __future__ import annotations

from ..machine import make_target
from ..trial import Trial, UntestableError


def require_same_cpu(trial: Trial) -> None:
    """Code for another CPU can be built here, but it must not be run."""
    if trial.on_cpu and not trial.options.target:
        here = dict(make_target("llvm").attrs) | {"mcpu": make_target("native").mcpu}
        for key, value in make_target(trial.environment["target"]).attrs.items():
            if key in ("mcpu", "mtriple", "mattr") and value and value != here.get(key):
                raise UntestableError(f"{value} is another CPU. Add --target native.")
