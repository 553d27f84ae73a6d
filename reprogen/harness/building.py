"""Watching the build, so that a failure names its rule, pass or compiler"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

from .lazy import tvm
from .machine import EMULATE
from .outputs import dump_ir
from .trial import Trial, UntestableError

RULES = ["matmul", "gemv", "reduction", "general-reduction", "fallback"]
RULES += ["transpose", "low-batch-gemv", "rmsnorm"]
BUILT_IN_SCHEDULES = ["dlight", *RULES, "default-gpu", "none"]
CUDA_COMPILER = "tvm_callback_cuda_compile"


def respelled(kernel: str) -> tuple[str, Any]:
    """The kernel and its names. After TVM 0.27, some have moved or were renamed."""
    if not hasattr(tvm.script, "s_tir"):
        return kernel, None
    homes = {"Ts": tvm.script.s_tir, "T": tvm.script.tirx, "I": tvm.script.ir}
    aliases = ["Ts", "T"] if "s_tir=True" in kernel else ["T"]
    for old in set(re.findall(r"\bT\.(\w+)", kernel)):
        later = old.replace("prim_func", "function").replace("Buffer", "Tensor")
        later = later.replace("buffer", "tensor")
        for alias, new in itertools.product(aliases, [old, later]):
            if hasattr(homes[alias], new):
                kernel = re.sub(rf"\bT\.{old}\b", f"{alias}.{new}", kernel)
                break
    return re.sub(r"(@Ts\..*)s_tir=True(, )?", r"\1", kernel), homes


def dlight_rule(name: str) -> Any:
    """The class of one of RULES."""
    members = vars(tvm.s_tir.dlight.gpu).items()
    classes = {key.lower(): each for key, each in members if callable(each)}
    return classes[name.replace("-", "")]


class WatchedRule:
    def __init__(self, trial: Trial, rule: Any) -> None:
        self.trial, self.rule = trial, rule

    def apply(self, *arguments: Any) -> Any:
        name = type(self.rule).__name__
        label = f"dlight's {name} rule"
        self.trial.step("schedule", f"applying {label}", kind="rule", name=name)
        found = self.rule.apply(*arguments)
        if found:
            sch = found[0] if isinstance(found, list) else found
            self.trial.build.update(applied=label, trace=str(sch.trace))
        return found


def watch_passes(trial: Trial) -> list[Any]:
    """The instruments for a PassContext."""
    names: list[str] = []  # a pass may run others

    def report() -> None:
        stage = trial.result["stage"]
        if names:
            doing = f"running the pass {names[-1]}"
            trial.step(stage, doing, kind="pass", name=names[-1])
        else:
            trial.step(stage, "generating code")

    class Watcher:
        def run_before_pass(self, mod: Any, info: Any) -> None:
            names.append(str(info.name))
            report()

        def run_after_pass(self, mod: Any, info: Any) -> None:
            if trial.result["stage"] == "build":
                dump_ir(trial, mod, info.name)
            names.pop()
            report()

    return [tvm.instrument.pass_instrument(Watcher)(), *trial.instruments]


def start_schedule(trial: Trial, mod: Any) -> None:
    name = trial.schedule
    trial.step("schedule", f"applying the schedule {name}", kind="schedule", name=name)
    with contextlib.suppress(Exception):  # TVM's printer has gaps
        trial.tvmscript = mod.script()


def note_schedule(trial: Trial, mod: Any) -> None:
    with contextlib.suppress(Exception):
        before, trial.tvmscript = trial.tvmscript, mod.script()
        trial.is_as_written = trial.tvmscript == before
    trial.build["applied"] = trial.build["applied"] or what_was_applied(trial, mod)
    dump_ir(trial, mod, "schedule")


def what_was_applied(trial: Trial, mod: Any) -> str:
    name = trial.schedule
    if not trial.is_as_written:
        return "DefaultGPUSchedule" if name == "default-gpu" else "the job's own"
    if name == "none":
        return "none"
    if trial.on_cpu:
        return "none: it is for GPUs"
    if mod["main"].attrs.get("tirx.is_scheduled"):
        return "none: already scheduled"
    if name in RULES:
        raise UntestableError(f"The {name} rule doesn't apply. Try --schedule dlight.")
    return "none: no rule applies"


def require_threads(trial: Trial) -> None:
    tags = r'(?<!block\()"(blockIdx|threadIdx)\.[xyz]"|[".]device_entry["(]'
    if trial.on_cpu and re.search(tags, trial.tvmscript):
        raise UntestableError(f"This kernel is bound to GPU threads: {EMULATE}")


@contextlib.contextmanager
def watch_compiler(trial: Trial) -> Iterator[None]:
    """Keeps the CUDA source, even if the compiler refuses it."""
    real = tvm.get_global_func(CUDA_COMPILER)

    def compile_cuda(source: str, *settings: Any) -> Any:
        trial.build["cuda_source"] = str(source)
        trial.build["tensor_cores"] = bool(re.search(r"mma_sync|mma\.", source))
        trial.step("build", "compiling the CUDA source", kind="compiler", name="cuda")
        return real(source, *settings)

    trial.step("build", "compiling")
    tvm.register_global_func(CUDA_COMPILER, compile_cuda, override=True)
    try:
        yield
    finally:
        tvm.register_global_func(CUDA_COMPILER, real, override=True)
    trial.build["compiled"] = True


def require_device_code(trial: Trial, lib: Any) -> None:
    """TVM builds an unscheduled kernel into nothing, and with no GPU compiles none."""
    if not trial.on_cpu and "cuda_source" not in trial.build:
        if not lib.imports:
            raise RuntimeError("no device code: no loop is bound to a GPU thread")
        tvm.get_global_func(CUDA_COMPILER)(lib.imports[0].inspect_source())
