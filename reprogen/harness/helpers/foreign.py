"""A target that is not this machine"""

from __future__ import annotations

from typing import Any

from ..lazy import tvm
from ..machine import make_target
from ..trial import Trial, UntestableError


def require_same_cpu(trial: Trial) -> None:
    """Code for another CPU can be built here, but it must not be run."""
    if trial.on_cpu and not trial.options.target:
        here = dict(make_target("llvm").attrs) | {"mcpu": make_target("native").mcpu}
        for key, value in make_target(trial.environment["target"]).attrs.items():
            if key in ("mcpu", "mtriple", "mattr") and value and value != here.get(key):
                raise UntestableError(f"{value} is another CPU. Add --target native.")


def generate_source(trial: Trial, target: Any, build: Any) -> Any:
    """For a GPU that CUDA doesn't drive. That takes no device, and none of its tools."""
    kind = target.kind.name
    if kind == "rocm":  # whose libraries and linker come after TVM's own work
        tvm.register_global_func("tvm_callback_rocm_bitcode_path", list, override=True)
        tvm.register_global_func("tvm_callback_rocm_link", lambda o: o, override=True)
    trial.step("build", "compiling")
    try:
        lib = build()
    except Exception as error:
        if f"target.build.{kind}" in str(error):
            raise UntestableError(f"This TVM was built without {kind}: {error}")
        raise
    if not trial.on_cpu and not lib.imports:
        raise RuntimeError("no device code: no loop is bound to a GPU thread")
    trial.build["compiled"] = True
    return lib
