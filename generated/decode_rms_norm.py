# /// script
# requires-python = ">=3.10"
# dependencies = [
#     "apache-tvm==0.27.0.post1",
#     "apache-tvm-ffi==0.1.14.post1",
#     "numpy",
#     "cuda-bindings==13.*; sys_platform != 'darwin'",
#     "nvidia-cuda-cccl==13.*; sys_platform != 'darwin'",
#     "nvidia-cuda-crt==13.*; sys_platform != 'darwin'",
#     "nvidia-cuda-nvrtc==13.*; sys_platform != 'darwin'",
#     "nvidia-cuda-runtime==13.*; sys_platform != 'darwin'",
# ]
# ///
"""One TVM kernel, with all that it takes to build, check and time it. Made by reprogen.

    uv run THIS_FILE                  on the GPU here, installing what is needed
    python THIS_FILE --target llvm    on the CPU; --help lists the other options

Exit code: 0 passed, 1 the kernel failed, 2 bad usage, 125 can't be tested here.
"""

from __future__ import annotations

FORMAT = 1
MODEL_NAME = "llama7b_layer"
RELAX_FUNC_NAME = "decode"
PRIM_FUNC_NAME = "rms_norm"
FUNC_HASH = "df3826e7778d8490"
WEIGHT = 2
TARGET = "nvidia/geforce-rtx-3070"
SCHEDULE = "dlight"
DYM_VAR_DICT = {}
BOUNDS = []
SAMPLES = [{}]

# Each distinct call. An argument is a pickle of (shape, dtype) or (None, dtype, value).
# fmt: off
INPUT_ARGS = [
    {"calls": 2, "outputs": [2], "args": [
        b"((I1\nI1\nI4096\ntVfloat16\nt.",  # float16[1, 1, 4096]
        b"((I4096\ntVfloat16\nt.",  # float16[4096]
        b"((I1\nI1\nI4096\ntVfloat16\nt.",  # float16[1, 1, 4096]
    ]},
]

KERNEL = r"""
@T.prim_func(private=True, s_tir=True)
def rms_norm(x: T.Buffer((T.int64(1), T.int64(1), T.int64(4096)), "float16"), gain1: T.Buffer((T.int64(4096),), "float16"), rms_norm: T.Buffer((T.int64(1), T.int64(1), T.int64(4096)), "float16")):
    T.func_attr({"tirx.noalias": True})
    # with T.sblock("root"):
    squares = T.sblock_alloc_buffer((T.int64(1), T.int64(1)))
    for b, i, k in T.grid(T.int64(1), T.int64(1), T.int64(4096)):
        with T.sblock("squares"):
            v_b, v_i, v_k = T.axis.remap("SSR", [b, i, k])
            T.reads(x[v_b, v_i, v_k])
            T.writes(squares[v_b, v_i])
            with T.init():
                squares[v_b, v_i] = T.float32(0.0)
            squares[v_b, v_i] = squares[v_b, v_i] + T.Cast("float32", x[v_b, v_i, v_k]) * T.Cast("float32", x[v_b, v_i, v_k])
    for b, i, j in T.grid(T.int64(1), T.int64(1), T.int64(4096)):
        with T.sblock("rms_norm"):
            v_b, v_i, v_j = T.axis.remap("SSS", [b, i, j])
            T.reads(x[v_b, v_i, v_j], squares[v_b, v_i], gain1[v_j])
            T.writes(rms_norm[v_b, v_i, v_j])
            rms_norm[v_b, v_i, v_j] = T.Cast("float16", T.Cast("float32", x[v_b, v_i, v_j]) * T.rsqrt(squares[v_b, v_i] / T.float32(4096.0) + T.float32(1.0000000000000001e-05)) * T.Cast("float32", gain1[v_j]))
"""
# fmt: on

# Worked out from the kernel: valid inputs, tolerances, and what a run costs.
ANALYSIS = {
    "entry": "rms_norm",
    "limits": [],
    "promote": "float32",
    "cases": [
        {
            "variables": [],
            "fill": {"x": ("in", -1, 1), "gain1": ("in", -1, 1), "rms_norm": ("out",)},
            "terms": 4096,
            "sparse": ("x", 0, 8),
            "rtol": 0.00539,
            "exact_rtol": 0.00537,
            "work": 49152,
            "flops": 28672,
            "bytes": 24576,
        }
    ],
}

# ======== reprogen harness: nothing below depends on the kernel ========
# ruff: noqa: BLE001, E402, RUF100, S102

import os
import sys

# A file beside this one, such as another kernel's copy.py, must not hide a library.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import argparse
import ast
import contextlib
import copy
import ctypes
import functools
import getpass
import importlib
import importlib.util
import inspect
import itertools
import json
import math
import multiprocessing
import pickle
import platform
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

with contextlib.suppress(ImportError):  # reported along with TVM
    import numpy as np


# ---- What the constants at the top of the script ask for.

Constants = Mapping[str, Any]
Record = dict[str, Any]


class UsageError(Exception):
    """The command line or the script's settings are wrong: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


@dataclass
class Sample:
    """One call of the kernel, with a value for every dynamic variable."""

    case: int
    weight: int
    variables: dict[str, int]
    args: list[Record]  # name, dtype, shape or value, and how to fill it
    facts: Record  # this case's part of ANALYSIS

    @property
    def supplied(self) -> bool:
        return any("value" in arg and arg["shape"] is not None for arg in self.args)

    def fact(self, name: str) -> Any:
        return evaluate(self.facts.get(name), self.variables)


def evaluate(formula: Any, variables: Mapping[str, int]) -> Any:
    """The value of a formula such as "n * 2". Anything but text is its own value."""
    if not isinstance(formula, str):
        return formula
    return eval(formula, {"__builtins__": {"min": min, "max": max}}, dict(variables))


def broken_limits(limits: Sequence[str], variables: Mapping[str, int]) -> list[str]:
    broken = []
    for limit in limits:
        try:
            if not evaluate(limit, variables):
                broken.append(limit)
        except ZeroDivisionError:
            broken.append(limit)
    return broken


def variable_values(text: str) -> tuple[str, list[int]]:
    """Parse the argument of --var."""
    name, _, values = (part.strip() for part in text.partition("="))
    numbers = [int(v) if v.strip().isdecimal() else 0 for v in values.split(",")]
    if not name or not all(0 < number < 2**63 for number in numbers):
        raise argparse.ArgumentTypeError(
            f"{text!r}: give a name and whole numbers from 1 up, as in n=1,32,128"
        )
    return name, numbers


def with_values(
    samples: Sequence[dict[str, int]],
    chosen: Mapping[str, Sequence[int]],
    limits: Sequence[str],
) -> list[dict[str, int]]:
    """Each combination of the chosen values, completed from the first sample that fits."""
    completed = []
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        options = [sample | fixed for sample in samples or [{}]]
        best = min(options, key=lambda option: len(broken_limits(limits, option)))
        if broken := broken_limits(limits, best):
            raise UsageError(
                f"{spell(best)} breaks this kernel's limit {broken[0]}: "
                "choose other values with --var"
            )
        completed.append(best)
    return completed


def spell(variables: Mapping[str, int]) -> str:
    return " ".join(f"{name}={value}" for name, value in variables.items())


def plan_samples(
    script: Constants, chosen: Mapping[str, list[int]]
) -> Iterator[Sample]:
    """Every case of INPUT_ARGS at every distinct value of the variables that it uses."""
    known, analysis = script["DYM_VAR_DICT"], script["ANALYSIS"]
    for name in sorted(set(chosen) - set(known)):
        raise UsageError(
            f"--var {name}: the variables are: {', '.join(known) or 'none'}"
        )
    values = script["SAMPLES"]
    if chosen:
        values = with_values(values, chosen, [*script["BOUNDS"], *analysis["limits"]])
    cases = zip(script["INPUT_ARGS"], analysis["cases"], strict=True)
    for index, (case, facts) in enumerate(cases):
        used = (tuple((v, each[v]) for v in facts["variables"]) for each in values)
        for variables in map(dict, dict.fromkeys(used)):
            args = []
            for data, (name, fill) in zip(
                case["args"], facts["fill"].items(), strict=True
            ):
                shape, dtype, *value = pickle.loads(data)
                arg = {"name": name, "dtype": dtype, "role": fill[0], "shape": None}
                if shape is None:
                    arg["value"] = evaluate(value[0], variables)
                else:
                    arg["shape"] = [evaluate(dim, variables) for dim in shape]
                    arg["range"] = [evaluate(end, variables) for end in fill[1:]]
                args.append(arg)
            yield Sample(index, case["calls"] or 1, variables, args, facts)


# ---- --baseline: a slowdown as a failure, so that `git bisect run` can find it.


def percentage(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) < math.inf or (
        0 < value < 1 and "%" not in text
    ):
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def medians(result: Record) -> dict[tuple[str, str, str], float]:
    rows = (row for row in result["measurements"] if row["times"])
    return {
        (r["schedule"], str(r["shapes"]), spell(r["variables"])): r["median"]
        for r in rows
    }


def against_baseline(
    path: str, allowed: float, names: list[str], run: Callable[[], Record]
) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs out of three."""
    try:
        stored = json.loads(Path(path).read_bytes())
        [baseline] = [
            r
            for r in stored.get("results", [stored])
            if [r["relax_func"], r["prim_func"]] == names
        ]
        before, device = medians(baseline), baseline["environment"].get("device")
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"{path} holds no result of this kernel: write one with --json"
        ) from None
    best: dict[tuple[str, str, str], float] = {}
    for _ in range(3):
        result = run()
        if result["status"] != "passed":
            return result
        for key, median in medians(result).items():
            if before.get(key):
                best[key] = min(median / before[key], best.get(key, math.inf))
        if not best or device != result["environment"]["device"]:
            error = f"{path} has no time for these samples on this device. Write it anew with --json."
            return result | {"status": "skipped", "error": error}
        if (worst := max(best.values())) <= 1 + allowed:
            return result | {"slowdown": worst - 1}
    where = max(best, key=best.__getitem__)[2] or "its one size"
    error = f"{worst - 1:.0%} slower than {path} at {where}; the limit is {allowed:.0%}"
    return result | {
        "status": "failed",
        "stage": "run",
        "error": error,
        "slowdown": worst - 1,
    }


# ---- The result as text.


def format_seconds(seconds: float) -> str:
    unit, factor = (
        ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    )
    return f"{seconds * factor:.4g} {unit}"


def format_rate(row: Record, key: str) -> str:
    rate, peak = row.get(key), row.get("peak_" + key)
    if not rate:
        return "-"
    text = f"{rate:.3g}" if rate < 100 else f"{rate:.0f}"
    return f"{text} ({rate / peak:.0%} of peak)" if peak else text


def align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def measurement_table(result: Record) -> list[str]:
    rows = [
        [
            "variables",
            "shapes",
            "median",
            "spread",
            "GB/s",
            "GFLOP/s",
            "weight",
            "weight x time",
            "check",
            "schedule",
            "speed-up",
        ]
    ]
    notes: dict[str, int] = {}
    first: Record = {}
    for row in result["measurements"]:
        median, variables = row.get("median"), spell(row["variables"]) or "-"
        shapes = [
            (
                "x".join(map(str, shape)) or "()"
                if isinstance(shape, list)
                else f"={shape}"
            )
            for shape in row["shapes"]
        ]
        note = (
            f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
            if row["reason"]
            else ""
        )
        cells = [
            variables,
            ", ".join(shapes),
            "-",
            "-",
            "-",
            "-",
            str(row["weight"]),
            "-",
            row["check"] + note,
            row["schedule"],
            "-",
        ]
        if median:
            cells[2:6] = (
                format_seconds(median),
                f"{row['spread']:.1%}",
                format_rate(row, "gb_per_s"),
                format_rate(row, "gflop_per_s"),
            )
            cells[7] = format_seconds(median * row["weight"])
            if row["check"] != "mismatched":
                cells[10] = (
                    f"{first.setdefault(variables + str(row['case']), median) / median:.2f}x"
                )
        rows.append(cells)
    columns = None if len(result["builds"]) > 1 else -2
    return align([row[:columns] for row in rows]) + [
        f"[{n}] {text}" for text, n in notes.items()
    ]


def conclusion(result: Record) -> str:
    rows = result["measurements"]
    compiled = any(build["compiled"] for build in result["builds"])
    if result["status"] == "failed":
        doing = f", {result['while']}" if result.get("while") else ""
        return f"FAILED at stage {result['stage']}{doing}: {result['error']}"
    if result["status"] == "skipped":
        done = (
            "compiled, but not run, checked or timed"
            if compiled
            else "not compiled or run"
        )
        return f"SKIPPED ({done}). {result['error']}"
    if not rows:
        return "COMPILED: not run, checked or timed (--build-only)"
    matched = sum(row["check"] == "matched" for row in rows)
    ran = f"{sum(bool(row['times']) for row in rows)} of {len(rows)} samples ran"
    return (
        f"PASSED: {ran}, {matched} matched the reference"
        if matched
        else f"RAN, NOT CHECKED: {ran}"
    )


def summarise(result: Record) -> str:
    about = result["environment"]
    names = filter(None, [result["model"], result["relax_func"], result["prim_func"]])
    lines = [f"kernel    {' / '.join(names)} ({result['func_hash']})"]
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        compiler = (
            f", {about['compiler']} for {about['arch']}"
            if about.get("compiler")
            else ""
        )
        device = about.get("device") or "none"
        lines.append(f"target    {target} (TVM {about['tvm']}{compiler})")
        lines.append(
            f"device    {device}"
            + (": not GPU times" if device.startswith("CPU") else "")
        )
    for build in result["builds"]:
        alone = len(result["builds"]) == 1 or build["status"] == "passed"
        outcome = (
            "" if alone else f"; {build['status']}: {build['error'].splitlines()[0]}"
        )
        if build["applied"] or outcome:
            lines.append(
                f"schedule  {build['schedule']} -> {build['applied'] or 'not applied'}{outcome}"
            )
    if result["measurements"]:
        lines += ["", *measurement_table(result)]
    return "\n".join([*lines, "", conclusion(result)])


# ---- --report: the result as Markdown for TVM's bug template.


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def anonymous(text: str) -> str:
    """Without folders, the user's name or the machine's."""
    text = re.sub(
        r"""(?<![\w/.>)\]])(?:[A-Z]:|~)?(?:[/\\][^\s/\\"':]+)+[/\\]""", ".../", text
    )
    with contextlib.suppress(Exception):  # a container's user may have no name or home
        for name, word in ((platform.node(), "<host>"), (getpass.getuser(), "<user>")):
            # Where it names a person or a machine: "root" is also the outermost block.
            pattern = rf"(?<![\w-]){re.escape(name)}(?![\w-])(?! block|\"\))"
            text = re.sub(pattern, word, text) if name else text
    return text


def bug_report(script: Constants, result: Record, arguments: list[str]) -> str:
    about = result["environment"]
    driver = about.get("driver")
    facts = {
        "TVM": f"{about.get('tvm')} ({about.get('tvm_commit')}), tvm-ffi {about.get('tvm_ffi')}",
        "Python": f"{about.get('python')} on {about.get('platform')}",
        "Target": about.get("target"),
        "Device": about.get("device") or "none",
        "Driver": (
            f"for CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "none"
        ),
        "Compiler": f"{about.get('compiler') or 'no CUDA compiler'} {about.get('compiler_version', '')}",
    }
    command = shlex.join(["python", Path(script["__file__"]).name, *arguments])
    parts = [
        "### Expected behavior",
        "The kernel below builds, runs, and matches the unscheduled kernel on the CPU.",
        "### Actual behavior",
        fenced(anonymous(summarise(result))),
        "### Environment",
        "\n".join(f"- {name}: {value}".rstrip() for name, value in facts.items()),
        "### Steps to reproduce",
        "Run the attached script, which needs only TVM and NumPy:",
        fenced(anonymous(command.replace(" --report", "")), "sh"),
        fenced(script["KERNEL"], "python"),
        "### Triage",
        "- needs-triage",
    ]
    return "\n\n".join(parts)


# ---- What this machine has: TVM, a CUDA compiler, a GPU.

TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*"] + [
    f"nvidia-cuda-{part}==13.*" for part in ("cccl", "crt", "nvrtc", "runtime")
]


def install_hint(packages: list[str]) -> str:
    pip = [sys.executable, "-m", "pip", "install"]
    if not importlib.util.find_spec("pip") and shutil.which("uv"):
        pip = ["uv", "pip", "install", "--python", sys.executable]
    return "To fix it, run:\n  " + shlex.join(pip + packages)


def speed_up_parsing() -> None:
    """TVMScript calls inspect.stack() for each function, which searches every module for each
    frame that has no file. Spared that, the tensor-core intrinsics import in seconds.
    """
    for name in ("importlib._bootstrap", "importlib._bootstrap_external", "runpy"):
        inspect.modulesbyfile[f"<frozen {name}>"] = name
    inspect.modulesbyfile["<string>"] = "__main__"


def load_tvm(scratch: str) -> Record:
    """Import TVM, with CUDA from pip's packages if they are there. Describe the install."""
    roots = [Path(entry, "nvidia", "cu13") for entry in sys.path]
    root = next((r for r in roots if (r / "include/cuda_runtime.h").exists()), None)
    if root:
        # TVM finds neither pip's libcudart nor, outside a toolkit's layout, its headers.
        for library in ("libcudart.so.13", str(root / "lib/libcudart.so.13")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
                break
        toolkit = Path(scratch, "targets", f"{platform.machine()}-linux")
        if (root / "include/cccl").exists() and not toolkit.exists():
            toolkit.parent.mkdir()
            toolkit.symlink_to(root.resolve())
            os.environ.setdefault("CUDA_PATH", scratch)
    speed_up_parsing()
    try:
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        raise UntestableError(
            f"TVM 0.25 or later can't be imported ({error}). "
            + install_hint(TVM_PACKAGES + CUDA_PACKAGES)
        ) from None
    return {
        "tvm": tvm.__version__,
        "tvm_commit": getattr(sys.modules.get("tvm._version"), "commit_id", None),
        "tvm_ffi": tvm_ffi.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def broken_install(environment: Record) -> str | None:
    """Why a failure here says nothing about the kernel, if TVM crashes without it too."""
    tvm, ffi = environment.get("tvm", ""), environment.get("tvm_ffi")
    good = "0.1.12" if tvm.startswith("0.25") else "0.1.14.post1"
    probe = "import tvm; tvm.ir.save_json(tvm.te.placeholder((1,)))"
    command = [sys.executable, "-c", probe]
    if (
        ffi == good
        or not subprocess.run(command, capture_output=True, check=False).returncode
    ):
        return None
    hint = install_hint([f"apache-tvm-ffi=={good}"])
    return f"TVM {tvm} crashes with apache-tvm-ffi {ffi}, whatever the kernel. {hint}"


def choose_compiler() -> Record:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions = {}
    with contextlib.suppress(Exception):
        from cuda.bindings import nvrtc
        from tvm.support.nvcc import find_cuda_path

        if any(Path(find_cuda_path()).glob("targets/*/include/cuda_runtime.h")):
            versions["nvrtc"] = "{1}.{2}".format(*nvrtc.nvrtcVersion())
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        banner = subprocess.check_output(["nvcc", "--version"], text=True)
        versions["nvcc"] = banner.partition("release ")[2].partition(",")[0]
    if not versions:
        return {"compiler": None}
    mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", next(iter(versions)))
    return {"compiler": mode, "compiler_version": versions.get(mode, "")}


def driver_version() -> int:
    """The newest CUDA that the driver runs (13000 is 13.0), or 0 if there is no driver."""
    version = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def why_no_gpu() -> str:
    import tvm

    driver = driver_version()
    if 0 < driver < 13000:
        return (
            f"The NVIDIA driver supports CUDA {driver / 1000:.0f}.x and TVM's wheel needs "
            "CUDA 13: install driver 580 or later, or a TVM built for CUDA 12."
        )
    if driver and not tvm.runtime.enabled("cuda"):
        return f"TVM could not load the CUDA runtime. {install_hint(CUDA_PACKAGES)}"
    return "No CUDA GPU was found. To run and check on the CPU, add --target llvm."


def make_target(name: str) -> Any:
    import difflib

    import tvm

    try:
        return tvm.target.Target(name)
    except Exception:
        tags = ["llvm", "cuda", *map(str, tvm.target.list_tags())]
        near = [tag for tag in tags if name.lower() in tag]
        near = sorted(near, key=len) or difflib.get_close_matches(name, tags, 1, 0)
        raise UsageError(
            f"unknown target {name!r}: did you mean {near[0]}? Give a TVM target tag, "
            """llvm, or JSON such as '{"kind": "cuda", "arch": "sm_89"}'"""
        ) from None


def foreign_cpu(name: str) -> str | None:
    """What an llvm target asks for that this CPU may lack."""
    import tvm

    wanted, codegen = make_target(name).attrs, tvm.target.codegen
    here = {
        "mcpu": codegen.llvm_get_system_cpu(),
        "mtriple": make_target("llvm").attrs.get("mtriple"),
    }
    other = [
        str(wanted[key]) for key in here if key in wanted and wanted[key] != here[key]
    ]
    return ", ".join([*other, *map(str, wanted.get("mattr", []))]) or None


def choose_target(named: str, given: str | None, device: Any) -> tuple[Any, str]:
    """The target to build for and its label: as given, else the card here, else as named."""
    import tvm

    label = given or named
    target = make_target(label)
    if target.kind.name != "cuda" or (given and given != "cuda"):
        return target, label
    if device is None:
        if label == "cuda":  # TVM would assume sm_50, which CUDA 13 rejects
            usable = named != "cuda" and make_target(named).kind.name == "cuda"
            label = named if usable else "nvidia/geforce-rtx-3070"
        return make_target(label), label
    arch = "sm_" + device.compute_version.replace(".", "")
    if label != "cuda" and str(target.attrs["arch"]).rstrip("af") == arch:
        return target, label
    card = {
        "kind": "cuda",
        "arch": arch,
        "max_threads_per_block": device.max_threads_per_block,
        "max_shared_memory_per_block": device.max_shared_memory_per_block,
    }
    return tvm.target.Target(card), json.dumps(card)


# ---- From the kernel's text to machine code.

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


# ---- Seeded, valid inputs, and a call of the kernel on them.


def is_float(dtype: Any) -> bool:
    return "float" in str(dtype)


def make_inputs(sample: Sample, seed: list[int], exact: bool) -> list[Any]:
    """A value for each argument. With `exact`, few enough bits that sums don't round."""
    values = []
    for index, arg in enumerate(sample.args):
        rng = np.random.default_rng([*seed, index])
        shape, dtype = arg["shape"], arg["dtype"]
        if shape is None or "value" in arg:
            values.append(arg["value"])
            continue
        low, high = arg["range"] or (0, 0)
        if arg["role"] == "out":
            value = unwritten(shape, dtype, exact)
        elif arg["role"] == "distinct":
            value = low + rng.choice(high - low + 1, shape, replace=False)
        elif not is_float(dtype):
            value = rng.integers(low, high, shape, dtype, endpoint=True)
        elif exact:
            value = exact_values(rng, arg, sample)
        else:
            value = rng.random(shape, "float32") * (high - low) + low
        values.append(np.asarray(value).astype(dtype, copy=False))
    return values


def exact_values(rng: Any, arg: Record, sample: Sample) -> Any:
    """Two powers of two. One operand of the longest sum is thinned, so that it stays small."""
    shape, (low, high) = arg["shape"], arg["range"]
    top = 2.0 ** math.floor(math.log2(high))
    pair = np.array([-top if low < 0 else max(top / 2, low), top], "float32")
    value = pair[rng.integers(0, 2, shape, "uint8")]
    name, filler, kept = sample.facts.get("sparse", (None, 0, 0))
    if name == arg["name"] and shape:
        terms = sample.fact("terms")
        value[rng.random(shape, "float32") > min(2 / 3, kept / max(terms, 1))] = filler
        for axis in [a for a, size in enumerate(shape) if size == terms][-1:]:
            ends = np.moveaxis(
                value, axis, 0
            )  # where terms get dropped: never left empty
            ends[0] = ends[-1] = top
    return value


def unwritten(shape: Any, dtype: Any, exact: bool) -> Any:
    """What an output holds beforehand: NaN, or a pattern that changes between rounds."""
    if str(dtype) == "bool":
        return np.full(shape, exact)
    if is_float(dtype):
        return np.full(shape, np.nan, "float32").astype(dtype)
    return np.full(shape, int(np.iinfo(dtype).max) // 3 + exact, dtype)


def to_device(values: list[Any], device: Any) -> list[Any]:
    import tvm

    return [
        tvm.runtime.tensor(v, device) if isinstance(v, np.ndarray) else v
        for v in values
    ]


def run_once(
    lib: Any, sample: Sample, tensors: list[Any], device: Any
) -> dict[str, Any]:
    """Call the kernel and fetch what it may have written, by argument name."""
    lib["main"](*tensors)
    device.sync()
    pairs = zip(sample.args, tensors, strict=True)
    return {
        arg["name"]: t.numpy() for arg, t in pairs if arg["role"] in ("out", "inout")
    }


# ---- The reference: the unscheduled kernel on the CPU, in higher precision.

FLOAT_TYPE = re.compile(r"b?float(?:16|32|8_[a-z0-9]+?)(x\d+)?")
# The printer leaves out the dtype float32. It would be this argument.
DTYPE_POSITION = {"Buffer": 1, "alloc_buffer": 1, "decl_buffer": 1, "match_buffer": 2}


class Promote(ast.NodeTransformer):
    """Rewrite every floating-point type in a kernel's text to `wide`."""

    def __init__(self, wide: str) -> None:
        self.wide = wide

    def widen(self, name: Any) -> Any:
        match = isinstance(name, str) and FLOAT_TYPE.fullmatch(name)
        return self.wide + (match[1] or "") if match else name

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(self.widen(node.value))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Attribute(self.visit(node.value), self.widen(node.attr), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).removeprefix("T.").removeprefix("sblock_")
        if name == "reinterpret" and is_float(dtype := ast.unparse(node.args[0])):
            bits = f"T.reinterpret({dtype}, {ast.unparse(self.visit(node.args[1]))})"
            return ast.parse(f"T.Cast({self.wide!r}, {bits})", mode="eval").body
        typed = any(keyword.arg == "dtype" for keyword in node.keywords)
        if DTYPE_POSITION.get(name) == len(node.args) and not typed:
            node.args.append(ast.Constant(self.wide))
        return self.generic_visit(node)


class Reference:
    """Builds the CPU kernels when first asked, each from a fresh parse."""

    def __init__(self, script: Constants) -> None:
        self.script = script
        self.missing: str | None = script["ANALYSIS"].get("no_reference")
        self.libs: dict[str | None, Any] = {}

    def expected(self, sample: Sample, values: list[Any]) -> dict[str, Any]:
        return self.precise(sample, values)

    def precise(self, sample: Sample, values: list[Any]) -> dict[str, Any]:
        return self.run(sample, values, self.script["ANALYSIS"]["promote"])

    def run(
        self, sample: Sample, values: list[Any], wide: str | None
    ) -> dict[str, Any]:
        """The outputs with floats promoted to `wide`, or as written if that is None."""
        import tvm

        if wide not in self.libs:
            text = self.script["KERNEL"]
            target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
            if wide:
                text = ast.unparse(Promote(wide).visit(ast.parse(text)))
            target |= {"fast-math-reassoc": True} if wide else {"opt-level": 1}
            with tvm.target.Target(target) as cpu:
                mod = parse_kernel(text, self.script["ANALYSIS"])
                self.libs[wide] = tvm.tirx.build(mod, target=cpu)
        if wide:
            floats = [isinstance(v, np.ndarray) and is_float(v.dtype) for v in values]
            values = [
                v.astype(wide) if f else v for v, f in zip(values, floats, strict=True)
            ]
        return run_once(
            self.libs[wide], sample, to_device(values, tvm.cpu()), tvm.cpu()
        )


# ---- How long the kernel takes, by the device's own timer.

# Vendors' peaks: memory in GB/s, then dense TFLOP/s in float32 and on float16 tensor cores.
PEAKS = {
    "Tesla T4": (320, 8.1, 65),
    "NVIDIA L4": (300, 30.3, 121),
    "NVIDIA GeForce RTX 3070": (448, 20.3, 81.3),
    "NVIDIA GeForce RTX 3090": (936, 35.6, 142),
    "NVIDIA GeForce RTX 4090": (1008, 82.6, 330),
    "NVIDIA A100-SXM4-40GB": (1555, 19.5, 312),
    "NVIDIA A100-SXM4-80GB": (2039, 19.5, 312),
    "NVIDIA H100 80GB HBM3": (3350, 67, 989),
    "NVIDIA H200": (4800, 67, 989),
}
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache


def time_kernel(
    lib: Any, tensors: list[Any], device: Any, options: argparse.Namespace
) -> Record:
    """Warm up, then repeat until the median is known to 0.5% or --max-time has passed."""
    flush = {"cache_flush_bytes": FLUSH_BYTES} if options.cold else {}

    def batch(number: int, repeat: int, **extra: int) -> list[float]:
        timer = lib.time_evaluator(
            "main", device, number=number, repeat=repeat, **extra
        )
        return list(map(float, timer(*tensors).results))

    start, times, stable = time.monotonic(), batch(1, 3, **flush), False
    once, number = max(min(times), 1e-7), 1
    if 3 * once < options.max_time:  # else those three are all there is time for
        [once] = batch(int(min(0.025 / once, 1000)) + 1, 1)
        # The flush comes once per repeat, so a cold repeat is one run.
        number = 1 if options.cold else int(min(1e-3 / max(once, 1e-9), 10000)) + 1
        repeat, times = (
            int(min(max(options.max_time / (4 * number * once + 1e-9), 3), 10)),
            [],
        )
        while not times or (not stable and time.monotonic() - start < options.max_time):
            times += batch(number, repeat, **flush)
            stable = len(times) >= 20 and spread(times) / len(times) ** 0.5 < 0.005
    return statistics_of(times) | {
        "stable": stable,
        "runs_per_time": number,
        "cold": options.cold,
    }


def statistics_of(times: list[float]) -> Record:
    median, deviation = statistics.median(times), statistics.pstdev(times)
    return {
        "times": times,
        "median": median,
        "spread": spread(times),
        "deviation": deviation,
    }


def spread(times: list[float]) -> float:
    """The interquartile range, as a share of the median."""
    low, median, high = statistics.quantiles(times * 2, method="inclusive")
    return (high - low) / median if median else 0.0


def rates(sample: Sample, seconds: float, device_name: str) -> Record:
    moved, flops = sample.fact("bytes"), sample.fact("flops")
    memory, single, half = PEAKS.get(device_name, (None, 0, 0))
    narrow = any(arg["dtype"] in ("float16", "bfloat16") for arg in sample.args)
    return {
        "bytes": moved,
        "flops": flops,
        "gb_per_s": moved / seconds / 1e9 if seconds else None,
        "gflop_per_s": flops / seconds / 1e9 if flops and seconds else None,
        "peak_gb_per_s": memory,
        "peak_gflop_per_s": (half if narrow else single) * 1e3 or None,
    }


# ---- Whether outputs agree with the reference.
#
# An element may differ by rtol * (|expected| + scale), where scale is the size of a typical
# output. A round matches, mismatches, or can't tell; it never passes for lack of evidence.

MATCHED, MISMATCHED, NOT_CHECKED = "matched", "mismatched", "not checked"
WIDEST_USEFUL_RTOL = 0.25  # past this, a round can refute a result but not confirm it


def typical_size(*arrays: Any) -> float:
    """The upper quartile of the magnitudes, leaving out zeros and mask values."""
    picks = [a.ravel()[:: (a.size >> 16) | 1] for a in arrays]
    sizes = np.abs(np.concatenate(picks).astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    plain = sizes[sizes < 6e4] if (sizes < 6e4).any() else sizes
    return float(np.quantile(plain, 0.75)) if plain.size else 0.0


def relative_errors(
    got: Any, want: Any, scale: float, atol: float | None = None
) -> Any:
    """Each element's error: 0 if equal, infinite for a wrong integer, NaN or infinity."""
    if not is_float(got.dtype):
        return np.where(got == want, 0.0, np.inf)
    import ml_dtypes

    if atol is None:  # the spacing of subnormals, which GPUs flush to zero in float32
        atol = max(2 * float(ml_dtypes.finfo(got.dtype).smallest_subnormal), 1.2e-38)
    wide = "float64" if want.dtype == "float64" else "float32"
    with np.errstate(all="ignore"):
        same = got == want.astype(got.dtype)
        got, want = got.astype(wide), want.astype(wide, copy=False)
        gap = np.abs(got - want)
        same |= (np.isnan(got) & np.isnan(want)) | (gap <= atol)
        error = (gap - atol) / (np.abs(want) + scale)
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


class Judge:
    """The verdict on one sample, over its rounds."""

    def __init__(
        self, sample: Sample, reference: Reference, options: argparse.Namespace
    ) -> None:
        self.sample, self.reference, self.options = sample, reference, options
        self.strict = options.rtol is not None or options.atol is not None
        self.said: dict[str, str] = {}
        self.excused: dict[str, Any] = (
            {}
        )  # by output: elements that rounding may have flipped

    def verdict(self) -> tuple[str, str | None]:
        order = (
            (MISMATCHED, NOT_CHECKED, MATCHED)
            if self.excused
            else (MISMATCHED, MATCHED, NOT_CHECKED)
        )
        verdict = next(each for each in order if each in self.said)
        return verdict, self.said[verdict] or self.said.get(NOT_CHECKED)

    def add_round(
        self, values: list[Any], outputs: dict[str, Any], exact: bool
    ) -> None:
        expected = self.reference.expected(self.sample, values)
        found, informative = [], False
        for name, got in outputs.items():
            empty = is_blank(expected[name], got.dtype, exact)
            informative |= bool((~empty & (expected[name] != 0)).any())
            if empty.any():
                found.append(
                    (
                        MATCHED,
                        f"{empty.sum()} of {name} are NaN or unwritten in the reference too",
                    )
                )
        if informative:
            found += [
                self.compare(values, name, got, expected[name], exact)
                for name, got in outputs.items()
            ]
        else:
            found = [(NOT_CHECKED, "the reference is all zero, NaN or unwritten")]
        worst = min(
            (verdict for verdict, _ in found),
            key=[MISMATCHED, NOT_CHECKED, MATCHED].index,
        )
        text = "; ".join(text for verdict, text in found if verdict == worst and text)
        kind = "supplied" if self.sample.supplied else "exact" if exact else "random"
        self.said[worst] = text and f"{kind} inputs: {text}"

    def compare(
        self, values: list[Any], name: str, got: Any, want: Any, exact: bool
    ) -> tuple[str, str]:
        rtol, atol = self.options.rtol, self.options.atol
        if rtol is None:
            rtol = self.sample.fact(
                "exact_rtol" if exact and not self.sample.supplied else "rtol"
            )
        errors = relative_errors(
            got, want, typical_size(want) if atol is None else 0.0, atol
        )
        if errors.max(initial=0) > rtol and not self.strict:
            scale, rtol = allowance(
                self.sample, values, name, want, self.reference, rtol
            )
            errors = relative_errors(got, want, scale)
        if not (wrong := errors > rtol).any():
            vague = rtol > WIDEST_USEFUL_RTOL and not self.strict
            if vague and (is_float(got.dtype) or rtol == np.inf):
                return (
                    NOT_CHECKED,
                    f"the kernel's own rounding of {name} could hide a fault",
                )
            return MATCHED, ""
        index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        count, lost = wrong.sum(), (wrong & is_blank(got, got.dtype, exact)).sum()
        text = (
            f"{count} of {wrong.size} elements of {name} differ; worst at "
            f"{list(index)}: got {got[index]}, expected {want[index]} (rtol {rtol:.2g})"
        ) + (f"; {lost} are NaN or were never written" if lost else "")
        # Rounding flips a few elements, and others with other inputs. A fault stays put.
        again = (wrong & self.excused.get(name, False)).sum() > count / 2
        few = count <= max(1, wrong.size // 50)
        if self.strict or lost or again or not (few and self.sample.facts.get("steps")):
            return MISMATCHED, text
        self.excused[name] = wrong
        return (
            NOT_CHECKED,
            f"{text}, as rounding before a comparison or floor can cause",
        )


def is_blank(array: Any, dtype: Any, exact: bool) -> Any:
    """Where an output is as it was before the run. A bool has no spare value to show that."""
    if is_float(dtype):
        return np.isnan(array)
    return (array == unwritten((), dtype, exact)) & (str(dtype) != "bool")


def allowance(
    sample: Sample,
    values: list[Any],
    name: str,
    want: Any,
    reference: Reference,
    rtol: float,
) -> tuple[float, float]:
    """Scale and rtol, once the kernel has been run as written to see how far it strays itself."""
    scale, noise = typical_size(want), 0.0
    with contextlib.suppress(
        Exception
    ):  # with no CPU form, nothing speaks for the kernel
        if not reference.script["ANALYSIS"].get("no_reference"):
            # A few outputs can all be near zero by chance, so ask other inputs for the scale.
            others = (
                make_inputs(sample, [seed], False)
                for seed in range(8 * (want.size < 16))
            )
            scale = typical_size(
                want, *(reference.precise(sample, each)[name] for each in others)
            )
            written = reference.run(sample, values, None)[name]
            noise = float(
                relative_errors(
                    written, reference.precise(sample, values)[name], scale
                ).max()
            )
    return scale, 8 * noise if noise > rtol / 2 else rtol


# ---- One schedule taken through parse, schedule, build, run and check.

SUPPLY_HINT = (
    "To supply them: reprogen generate --inputs FILE.npz, --reference FILE.py:NAME"
)


class Trial:
    """Fills in `result`, and reports it before each step: any step may kill the process."""

    def __init__(
        self,
        script: Constants,
        options: argparse.Namespace,
        result: Record,
        report: Callable[[str], None],
    ) -> None:
        self.script, self.options, self.result, self.report = (
            script,
            options,
            result,
            report,
        )
        self.build, self.environment = result["builds"][0], result["environment"]
        # Scripts with inputs or a reference of their own carry the code for those.
        self.reference = (
            script["NumpyReference"](script)
            if "REFERENCE" in script
            else Reference(script)
        )

    def step(self, stage: str | None, doing: str) -> None:
        self.result["stage"] = stage
        self.report(doing)

    def run(self, scratch: str) -> None:
        self.step(None, "importing TVM")
        self.environment.update(load_tvm(scratch))
        samples = list(plan_samples(self.script, dict(self.options.var)))
        if "INPUTS" in self.script:
            self.script["supply_inputs"](self.script, samples)
        target, device = self.place()
        lib = self.compile(target)
        if not self.options.build_only:
            self.measure_all(lib, device, samples)
        self.result["stage"] = None

    def place(self) -> tuple[Any, Any]:
        """The target, and the device to run on if there is one."""
        import tvm

        gpu = tvm.cuda(0) if tvm.runtime.enabled("cuda") and tvm.cuda(0).exist else None
        target, label = choose_target(self.script["TARGET"], self.options.target, gpu)
        self.environment.update(target=label, arch=target.attrs.get("arch"))
        if target.kind.name == "llvm":
            self.environment["device"] = (
                f"CPU ({tvm.target.codegen.llvm_get_system_cpu()})"
            )
            return target, tvm.cpu()
        if target.kind.name != "cuda":
            raise UntestableError(
                f"Scripts run on cuda and llvm targets, not {target.kind.name}."
            )
        self.environment.update(choose_compiler(), driver=driver_version() or None)
        self.environment["device"] = str(gpu.device_name) if gpu else None
        return target, gpu

    def compile(self, target: Any, instruments: Sequence[Any] = ()) -> Any:
        import tvm

        self.step("parse", "parsing the kernel")
        mod = parse_kernel(self.script["KERNEL"], self.script["ANALYSIS"])
        with (
            target,
            tvm.transform.PassContext(
                instruments=instruments, **self.script.get("PASS_CONTEXT", {})
            ),
        ):
            self.step("schedule", f"applying the schedule {self.build['schedule']}")
            mod = self.schedule(mod, target)
            self.step("build", "compiling")
            lib = build_kernel(
                mod, target, self.environment.get("compiler"), self.build
            )
        self.build["compiled"] = True
        return lib

    def schedule(self, mod: Any, target: Any) -> Any:
        return apply_schedule(mod, target, self.script, self.build, self.report)

    def measure_all(self, lib: Any, device: Any, samples: list[Sample]) -> None:
        self.step(None, "looking for a device")
        if device is None:
            raise UntestableError(why_no_gpu())
        if (
            "compiler" not in self.environment
            and not self.options.target
            and (cpu := foreign_cpu(self.environment["target"]))
        ):
            raise UntestableError(
                f"The target is for another CPU ({cpu}). To run here, add --target llvm."
            )
        on_cpu, budget = "compiler" not in self.environment, self.options.cpu_budget
        costs = [self.cpu_seconds(sample, on_cpu) for sample in samples]
        for sample, cost in zip(samples, costs, strict=True):
            row: Record = {
                "schedule": self.build["schedule"],
                "case": sample.case,
                "variables": sample.variables,
                "shapes": [
                    arg["shape"] if arg["shape"] is not None else arg["value"]
                    for arg in sample.args
                ],
                "weight": sample.weight,
                "times": [],
                "check": NOT_CHECKED,
                "reason": None,
            }
            self.result["measurements"].append(row)
            unchecked = self.options.no_check
            if not unchecked and self.reference.missing:
                unchecked = f"no reference: {self.reference.missing}. {SUPPLY_HINT}"
            peers = [
                c for s, c in zip(samples, costs, strict=True) if s.case == sample.case
            ]
            over = None
            if cost > max(
                budget, min(peers)
            ):  # each case's smallest sample always runs
                over = f"about {cost:.0f} s of CPU time is over --cpu-budget {budget:g}"
            if invalid := sample.facts.get("no_inputs"):
                row["reason"] = f"not run, no valid inputs: {invalid}. {SUPPLY_HINT}"
            elif over and on_cpu:
                row["reason"] = f"not run: {over}"
            else:
                try:
                    self.measure(lib, device, sample, row, unchecked or over)
                except Exception as error:
                    row["reason"] = self.excuse(error)
        rows = self.result["measurements"]
        if not any(row["times"] or row["check"] == MISMATCHED for row in rows):
            raise UntestableError(rows[0]["reason"] if rows else "SAMPLES is empty.")

    def cpu_seconds(self, sample: Sample, on_cpu: bool) -> float:
        """A rough cost from fixed rates, so that every machine picks the same samples."""
        rounds, work = self.options.rounds + 1, sample.fact("work")
        elements = sum(math.prod(arg["shape"] or []) for arg in sample.args)
        seconds = rounds * (work * 5e-10 + elements * 3e-8)
        if on_cpu:
            emulated = any("float16" in arg["dtype"] for arg in sample.args)
            seconds += (rounds + 4) * work * (2e-8 if emulated else 2e-9)
        return float(seconds)

    def excuse(self, error: Exception) -> str:
        """Why a sample can't run here. An error that is the kernel's fault is raised again."""
        text = str(error)
        if (
            isinstance(error, MemoryError)
            or "out of memory" in text
            or "OUT_OF_MEMORY" in text
        ):
            return "not run to the end: too large for this machine's memory"
        if "NO_BINARY_FOR_GPU" in text or "no kernel image" in text:
            raise UntestableError(
                f"Code built for {self.environment['arch']} doesn't load on "
                f"{self.environment['device']}. Leave out --target to build for this card."
            ) from None
        if "Cannot find function" in text and "global registry" in text:
            raise UntestableError(
                f"The kernel calls a library that isn't here: {text}"
            ) from None
        raise error

    def measure(
        self, lib: Any, device: Any, sample: Sample, row: Record, unchecked: str | None
    ) -> None:
        at = f" at {spell(sample.variables)}" if sample.variables else ""
        judge = Judge(sample, self.reference, self.options)
        self.step(None, f"making inputs{at}")
        if not unchecked:
            for number in range(
                self.options.rounds + 1
            ):  # round 0 has exact arithmetic
                values = make_inputs(sample, [self.options.seed, number], number == 0)
                with self.turn(f"running the kernel{at}", timing=False):
                    outputs = run_once(lib, sample, to_device(values, device), device)
                self.step("check", f"computing the reference{at}")
                judge.add_round(values, outputs, number == 0)
                if MISMATCHED in judge.said:
                    break
            row["check"], unchecked = judge.verdict()
            if row["check"] == NOT_CHECKED:
                unchecked = f"{unchecked}. {SUPPLY_HINT}"
        else:
            values = make_inputs(sample, [self.options.seed, 1], False)
        row["reason"] = unchecked
        if row["check"] == MISMATCHED:
            return  # a wrong kernel's time is worth nothing
        with self.turn(f"timing the kernel{at}", timing=True):
            row.update(self.time(lib, to_device(values, device), device))
        row.update(rates(sample, row["median"], self.environment["device"]))

    def time(self, lib: Any, tensors: list[Any], device: Any) -> Record:
        return time_kernel(lib, tensors, device, self.options)

    @contextlib.contextmanager
    def turn(self, doing: str, timing: bool) -> Iterator[None]:
        """A use of the device. A suite that shares one adds its lock here."""
        self.step("run", doing)
        yield


# ---- Runs a trial in a child process, so that a crash or a hang is a result too.

RESULT_FORMAT = 1


def new_result(script: Constants, schedule: str) -> Record:
    names = ("MODEL_NAME", "RELAX_FUNC_NAME", "PRIM_FUNC_NAME", "FUNC_HASH")
    keys = ("model", "relax_func", "prim_func", "func_hash")
    return {
        "format": RESULT_FORMAT,
        **{key: script[name] for key, name in zip(keys, names, strict=True)},
        "status": "passed",
        "stage": None,
        "error": None,
        "environment": {"named_target": script["TARGET"]},
        "builds": [{"schedule": schedule, "applied": None, "compiled": False}],
        "measurements": [],
    }


def frames_of(error: BaseException) -> list[str]:
    return [
        f"{Path(frame.filename).name}:{frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ][-30:]


def error_text(error: BaseException) -> str:
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    return re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")


def work(
    trial_class: type[Trial],
    script: Constants,
    options: argparse.Namespace,
    result: Record,
    pipe: Any,
    scratch: str,
) -> None:
    """The child's whole life."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # on Linux, die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log = os.open(Path(scratch, "log"), os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        trial_class(
            script, options, result, lambda doing: pipe.send((result, doing))
        ).run(scratch)
    except UsageError as error:
        result.update(status="usage", error=str(error))
    except UntestableError as error:
        result.update(status="skipped", error=str(error))
    except Exception as error:
        result.update(
            status="failed", error=error_text(error), traceback=frames_of(error)
        )
    pipe.send((result, None))
    sys.stdout.flush()
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def supervise(
    script: Constants,
    options: argparse.Namespace,
    schedule: str,
    trial_class: type[Trial] = Trial,
) -> Record:
    result, doing = new_result(script, schedule), "starting"
    context: Any = multiprocessing.get_context(
        "fork" if hasattr(os, "fork") else "spawn"
    )
    reader, writer = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        child = context.Process(
            target=work, args=(trial_class, script, options, result, writer, scratch)
        )
        child.start()
        writer.close()
        try:
            # Waiting for a shared device, or for TVM to load, is not the kernel hanging.
            while wait(reader, doing, options.timeout if result["stage"] else None):
                result, now = reader.recv()
                if now is None:
                    break
                doing = now

            else:
                result.update(
                    status="failed",
                    error=f"hang: no progress for {options.timeout:g} s (--timeout)",
                )
        except EOFError:
            child.join()
            code = child.exitcode
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            # SIGKILL comes from outside, as when the machine runs out of memory.
            status = "skipped" if cause == "SIGKILL" else "failed"
            result.update(status=status, error=f"the process died with {cause}")
        finally:
            child.kill()
            child.join()
            if sys.stderr.isatty():
                print("\r\x1b[K", end="", file=sys.stderr)
        result["log"] = log.read_text(errors="replace")[-4000:]
    if result["status"] == "usage":
        raise UsageError(result["error"])
    for row in (row for row in result["measurements"] if row["check"] == "mismatched"):
        # Whatever became of later samples.
        where = f" at {spell(row['variables'])}" if row["variables"] else ""
        return result | {
            "status": "failed",
            "stage": "check",
            "error": f"wrong result{where} on {row['reason']}",
        }
    if result["status"] == "failed":
        if result["stage"] == "check":
            options = copy.copy(options)  # the reference broke, not the kernel
            options.no_check = (
                f"the CPU reference failed: {result['error'].splitlines()[0]}"
            )
            return supervise(script, options, schedule, trial_class)
        result["while"] = doing
        if reason := broken_install(result["environment"]):
            result.update(status="skipped", error=reason, log="")
        elif result["stage"] is None:  # the kernel was not yet in play
            result["status"] = "skipped"
    return result


def wait(reader: Any, doing: str, timeout: float | None) -> bool:
    """Whether the child reports in time. Says what takes long: on a terminal, every step."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{doing}...", end="", file=sys.stderr, flush=True)
    elif timeout and timeout > 2 and not reader.poll(2):
        print(f"{doing}...", file=sys.stderr, flush=True)
        timeout -= 2
    return bool(reader.poll(timeout))


def merge_results(results: list[Record]) -> Record:
    """One result for several schedules, with the worst one's status."""
    for result in results:
        result["builds"][0].update(
            {key: result[key] for key in ("status", "stage", "error")}
        )
    worst = min(
        results, key=lambda r: ["failed", "passed", "skipped"].index(r["status"])
    )
    return worst | {
        key: [item for result in results for item in result[key]]
        for key in ("builds", "measurements")
    }


# ---- The script's command line.

EXIT_CODES = {"passed": 0, "failed": 1, "skipped": 125}


def at_least(least: float, kind: type = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return value  # type: ignore[no-any-return]

    return number


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", help="a TVM tag, llvm or JSON; default: the card here, else TARGET")
    add("--var", type=variable_values, action="append", default=[], metavar="n=1,32")
    add(
        "--schedule", action="append", default=[], metavar="NAME", help="one or several"
    )
    add("--build-only", action="store_true", help="compile and stop")
    add("--no-check", action="store_const", const="--no-check", help="only time it")
    add("--seed", type=at_least(0, int), default=0)
    add("--rounds", type=at_least(1, int), default=1, help="sets of random inputs")
    add("--rtol", type=at_least(0), help="replace the relative tolerance")
    add("--atol", type=at_least(0), help="replace the absolute tolerance")
    add("--cold", action="store_true", help="flush the cache before each timed run")
    add("--max-time", type=at_least(0), default=1, help="seconds to time each sample")
    add(
        "--cpu-budget", type=at_least(0), default=20, help="CPU seconds for each sample"
    )
    add(
        "--timeout",
        type=at_least(0.1),
        default=300,
        help="seconds until a step has hung",
    )


def run_trials(
    script: Constants, options: argparse.Namespace, trial_class: type[Trial] = Trial
) -> Record:
    """Test the kernel under each schedule asked for."""
    extras = ("__file__", "NumpyReference", "supply_inputs")
    script = {
        k: v for k, v in script.items() if k.isupper() or k in extras
    }  # picklable
    names = ",".join(options.schedule or [script["SCHEDULE"]]).split(",")
    known = [*BUILT_IN_SCHEDULES, *script.get("SCHEDULES", {})]
    for name in (name for name in names if name not in known):
        raise UsageError(f"unknown schedule {name!r}: choose from {', '.join(known)}")
    try:
        list(plan_samples(script, dict(options.var)))
    except (LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(
            f"the script's settings don't agree ({error!r}): undo the edit, or regenerate"
        ) from None
    results = []
    for name in dict.fromkeys(names):
        own = copy.copy(options)
        if sizes := script.get("TUNED_AT", {}).get(name):  # a trace holds for one shape
            own.var = [(variable, [size]) for variable, size in sizes.items()]
        results.append(supervise(script, own, name, trial_class))
    return merge_results(results)


def main(script: Constants, argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Build, check and time one TVM kernel."
    )
    add_trial_options(parser)
    parser.add_argument(
        "--show-cuda", action="store_true", help="print the CUDA source"
    )
    parser.add_argument("--json", metavar="FILE", help="write the result; - is stdout")
    parser.add_argument(
        "--report", action="store_true", help="print a bug report in Markdown"
    )
    parser.add_argument(
        "--baseline", metavar="RESULT.json", help="fail if slower than this"
    )
    parser.add_argument("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    options = parser.parse_args(argv)
    out = sys.stderr if options.json == "-" else sys.stdout
    try:
        run = functools.partial(run_trials, script, options)
        names = [script["RELAX_FUNC_NAME"], script["PRIM_FUNC_NAME"]]
        result = (
            against_baseline(options.baseline, options.max_slowdown, names, run)
            if options.baseline
            else run()
        )
        print(result["log"], end="", file=sys.stderr)
        for build in result["builds"] if options.show_cuda else []:
            print(build.get("cuda_source", "// no CUDA source was generated"), file=out)
        text = (
            bug_report(script, result, list(argv or sys.argv[1:]))
            if options.report
            else summarise(result)
        )
        encoding = out.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=out)
        if options.json == "-":
            print(json.dumps(result, indent=1))
        elif options.json:
            Path(options.json).write_text(json.dumps(result, indent=1) + "\n")
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return EXIT_CODES[result["status"]]


if __name__ == "__main__":
    sys.exit(main(globals()))

# While this digest fits the file, reprogen may replace or remove it: 496d9d450866d030
