"""From the kernel's text to machine code."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

from .machine import CUDA_PACKAGES, install_hint
from .spec import Constants, Record, UntestableError

DLIGHT_RULES = ["matmul", "gemv", "reduction", "general-reduction", "fallback"]
OTHER_RULES = ["transpose", "low-batch-gemv", "rmsnorm"]
BUILT_IN_SCHEDULES = ["dlight", *DLIGHT_RULES, *OTHER_RULES, "default-gpu", "none"]


def parse_kernel(text: str, analysis: Record) -> Any:
    """A fresh IRModule whose entry point is called main."""
    import tvm

    if analysis["entry"] != "main":
        text = re.sub(r"(def |Module\.)main\(", r"\1main_helper(", text)
        text = text.replace(f"def {analysis['entry']}(", "def main(")
    try:
        parsed = tvm.script.from_source(text)
    except Exception:
        for name in analysis.get("needs", []):
            try:
                functools.reduce(getattr, name.split(".")[1:], tvm.script.parser.tirx)
            except AttributeError:
                raise UntestableError(
                    f"The kernel uses {name}, which TVM {tvm.__version__} doesn't have. "
                    "Run it under the TVM that it came from."
                ) from None
        raise
    if not isinstance(parsed, tvm.IRModule):
        parsed = tvm.IRModule({"main": parsed})
    parsed["main"] = parsed["main"].with_attr("global_symbol", "main")
    return parsed


def dlight_rule(name: str) -> Any:
    from tvm.s_tir.dlight import gpu

    key = name.replace("-", "")
    rules = (rule for label, rule in vars(gpu).items() if label.lower() == key)
    return next(rule for rule in rules if isinstance(rule, type))()


def apply_schedule(
    mod: Any,
    target: Any,
    script: Constants,
    build: Record,
    report: Callable[[str], None],
) -> Any:
    """The module under the schedule that `build` names. Records there what was applied."""
    import tvm

    name = build["schedule"]
    if source := script.get("SCHEDULES", {}).get(name):
        scope: Record = {"tvm": tvm, "s_tir": tvm.s_tir, "T": tvm.script.parser.tirx}
        if "tensorize(" in source:
            report("importing the tensor intrinsics")
            importlib.import_module("tvm.s_tir.tensor_intrin")
        exec(compile(source, f"<schedule {name}>", "exec"), scope)
        sch = tvm.s_tir.Schedule(mod)
        sch.work_on("main")
        returned = scope["schedule"](sch)
        sch = returned if isinstance(returned, tvm.s_tir.Schedule) else sch
        build.update(applied="stored in the script", trace=str(sch.trace))
        return sch.mod
    if name == "none" or "gpu" not in target.keys:
        build["applied"] = "none" if name == "none" else "none: it is for GPUs"
        return mod
    if name == "default-gpu":
        build["applied"] = "DefaultGPUSchedule"
        return tvm.s_tir.transform.DefaultGPUSchedule()(mod)
    applied = []
    for var, func in mod.functions_items():
        if func.attrs.get("tirx.is_scheduled"):
            applied.append("none: already scheduled")
            continue
        for rule in map(dlight_rule, DLIGHT_RULES if name == "dlight" else [name]):
            label = f"dlight's {type(rule).__name__} rule"
            report(
                f"applying {label}"
                + " (it may import tensor-core intrinsics)" * ("Matmul" in label)
            )
            if sch := rule.apply(func, target, False):
                sch = sch[0] if isinstance(sch, list) else sch
                mod[var] = sch.mod["main"].with_attr("tirx.is_scheduled", True)
                applied.append(label)
                build["trace"] = str(sch.trace)
                break
    if not applied and name != "dlight":
        raise UntestableError(f"The {name} rule doesn't apply. Try --schedule dlight.")
    build["applied"] = ", ".join(applied) or "none: no dlight rule applies"
    return mod


def build_kernel(mod: Any, target: Any, compiler: str | None, build: Record) -> Any:
    """Compile, with or without a GPU, and record the device code in `build`."""
    import tvm

    if target.kind.name != "cuda":
        return tvm.tirx.build(mod, target=target)
    # With a CUDA runtime, TVM calls this hook as it builds; without, it stops at the source.
    hook = "tvm_callback_cuda_compile"
    compile_cuda = tvm.get_global_func(hook)

    def record_and_compile(source: str) -> Any:
        build["cuda_source"] = source
        if not compiler:
            raise RuntimeError("no CUDA compiler")
        return compile_cuda(source)

    tvm.register_global_func(hook, record_and_compile, override=True)
    try:
        lib = tvm.tirx.build(mod, target=target)
        if not lib.imports:
            raise RuntimeError(
                "the build holds no device code: no loop is bound to a GPU thread"
            )
        if "cuda_source" not in build:
            record_and_compile(str(lib.imports[0].inspect_source()))
    except Exception as error:
        if "cuda_source" in build and not re.search(r"\.cu\(\d+\): error", str(error)):
            require_compiler(
                compile_cuda if compiler else None, str(target.attrs["arch"])
            )
        raise
    finally:
        tvm.register_global_func(hook, compile_cuda, override=True)
    return lib


def require_compiler(compile_cuda: Callable[[str], Any] | None, arch: str) -> None:
    """A compiler that rejects an empty kernel says nothing about this one."""
    if compile_cuda is None:
        raise UntestableError(
            "CUDA source was generated, but there is no CUDA compiler. "
            f"{install_hint(CUDA_PACKAGES)}\nOr use the CPU: add --target llvm."
        ) from None
    try:
        compile_cuda('#include <cuda_fp16.h>\nextern "C" __global__ void empty() {}')
    except Exception as error:
        advice = install_hint(CUDA_PACKAGES)
        if int(arch[3:].rstrip("af")) < 75:
            advice = (
                f"{arch} is too old for CUDA 13, which needs sm_75 or later: install the "
                "CUDA 12 toolkit and a TVM built for it."
            )
        reason = str(error).strip().splitlines()[-1]
        raise UntestableError(
            f"The CUDA compiler fails on an empty kernel for {arch} ({reason}). {advice}"
        ) from None
