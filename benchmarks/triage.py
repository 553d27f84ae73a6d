"""From a failing build to a bug report: real failures planted in the tiny Llama, and seeded ones.

python -m benchmarks.triage CORPUS [overhead] [planted] [seeded]
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from reprogen.faults.reduce.kernel_passes import kernel_lines
from reprogen.model.failure import failure_of
from reprogen.model.result import Status
from reprogen.script.opening import open_kernel

from .common import (
    REPROGEN,
    generate,
    median_turn,
    results_of,
    scratch,
    seconds,
    standin,
    toolkit,
)

CUDA = "nvidia/geforce-rtx-3070"
PLANTED = {
    "fail_cuda_compile": ("half_round", CUDA),
    "fail_dlight_raises": ("scaled_column_sum", CUDA),
    "fail_unbound_threads": ("add_one", CUDA),
    "fail_process_crash": ("per_group", "llvm"),
}
BUILD = """import runpy, sys, tvm
module = tvm.script.from_source(open(sys.argv[1]).read())
if sys.argv[3:]:
    module.update(runpy.run_path(sys.argv[3])["Module"])
target = tvm.target.Target(sys.argv[2])
tvm.compile(module, target, relax_pipeline=tvm.relax.get_default_pipeline(target) if "nvidia" in sys.argv[2] else "default")
"""
# A TVM with a faulty pass in its pipeline.
FAULTY_TVM = """import ctypes, os, tvm
real = tvm.tirx.transform.BindTarget
@tvm.transform.module_pass(opt_level=0, name="Faulty")
def faulty(module, context):
    if {trigger!r} in module.script():
        {fault}
    return module
tvm.tirx.transform.BindTarget = lambda target: tvm.transform.Sequential([faulty, real(target)])
"""
PASS_FAULTS = [
    ("prefill_rms_norm1", "T.rsqrt", "raise ValueError('no lowering')"),
    ("prefill_fused_rotary", "T.cos", "os.abort()"),
    ("prefill_fused_split3_silu1_multiply3", "T.sigmoid", "ctypes.string_at(8)"),
    ("prefill_softmax1", "T.max", "assert False"),
]
REWRITE = 'return s_tir.Schedule(tvm.script.from_source(sch.mod["main"].script().replace({!r}, {!r})))'
LOOPS = "loops = sch.get_loops(sch.get_child_blocks(sch.get_sblock('root'))[0])\n    "
SCHEDULE_FAULTS = [
    ("prefill_fused_NT_matmul6_add1", "llvm", LOOPS + "sch.vectorize(loops[-1])"),
    ("prefill_softmax1", "llvm", REWRITE.format("T.exp(", "T.exp2(")),
    (
        "prefill_fused_matmul11_multiply2_minimum",
        "llvm",
        REWRITE.format("T.min(", "T.max("),
    ),
    (
        "decode_fused_transpose3_reshape2",
        CUDA,
        "sch.compute_inline(sch.get_child_blocks(sch.get_sblock('root'))[0])\n    "
        + LOOPS
        + "a, b = sch.split(sch.fuse(*loops), [2, None])\n    sch.bind(a, 'threadIdx.x')\n    sch.bind(b, 'threadIdx.x')",
    ),
]


def reduce_and_export(
    name: str, script: Path, env: dict[str, str]
) -> tuple[int, float]:
    def failure(path: Path) -> object:
        return failure_of(results_of(path, "--max-time", 0, "--no-cache", env=env)[0])

    start, small = time.perf_counter(), script.with_suffix(".reduced.py")
    report = subprocess.run(
        [*REPROGEN, "reduce", script, "--time-limit", "120", "--force"],
        env=env,
        capture_output=True,
        text=True,
    )
    took = time.perf_counter() - start
    exported = subprocess.run(
        [*REPROGEN, "export", small, "--format", "minimal"],
        env=env,
        capture_output=True,
        text=True,
    )
    if report.returncode:
        print(f"{name}: NOT REDUCED: {report.stderr[-400:]}", flush=True)
        return kernel_lines(open_kernel(script)), took
    before, after = (kernel_lines(open_kernel(path)) for path in (script, small))
    print(
        f"{name}: {before} -> {after} lines in {took:.0f} s; same failure: {failure(script) == failure(small)}; export: {exported.stderr.splitlines()[0][:160]}"
    )
    print(
        "".join(
            f"    {line}\n"
            for line in report.stdout.splitlines()
            if line.startswith("blame")
        ),
        end="",
        flush=True,
    )
    return after, took


def planted(corpus: Path, folder: Path, env: dict[str, str]) -> list[tuple[int, float]]:
    build: list[str | Path] = [
        sys.executable,
        folder / "build.py",
        corpus / "llama_tiny.fused.py",
    ]
    figures = []
    for case, (kernel, target) in PLANTED.items():
        out = folder / case
        said = subprocess.run(
            [
                *REPROGEN,
                "capture",
                "-o",
                out,
                "--",
                *build,
                target,
                corpus / f"cases/{case}.py",
            ],
            env=env,
            capture_output=True,
            text=True,
        )
        if blamed := re.findall(r"confirmed: (\S+) fails", said.stderr):
            found = [Path(each) for each in blamed]
        else:
            results = results_of(
                out,
                "--max-time",
                0,
                *["--build-only"] * (target == CUDA),
                env=env,
            )
            found = [
                out / result.script
                for result in results
                if result.status is Status.FAILED
            ]
        print(
            f"{case}: {'capture' if blamed else 'run'} blames {[path.name for path in found]}; planted: {kernel}",
            flush=True,
        )
        figures += [reduce_and_export(case, path, env) for path in found[:1]]
    return figures


def overhead(corpus: Path, folder: Path) -> None:
    """Without the stand-in, whose own compile would hide it."""
    build = [sys.executable, folder / "build.py", corpus / "llama_tiny.fused.py"]
    capture = [*REPROGEN, "capture", "-o", folder / "passing", "--"]
    for target in ("llvm", CUDA):
        captured, alone = median_turn(
            partial(seconds, *capture, *build, target),
            partial(seconds, *build, target),
            turns=5,
        )
        print(
            f"overhead on a passing {target} build: {captured / alone - 1:.0%} ({alone:.1f} s alone)",
            flush=True,
        )


def seeded(corpus: Path, folder: Path, env: dict[str, str]) -> list[tuple[int, float]]:
    import tvm

    module = tvm.script.from_source((corpus / "llama_tiny.fused.py").read_text())
    source, figures = folder / "tiny.json", []
    source.write_text(tvm.ir.save_json(module))
    for index, (name, trigger, fault) in enumerate(PASS_FAULTS):
        [script] = generate(source, folder / f"pass{index}", only=name, target="llvm")
        (folder / f"pass{index}/sitecustomize.py").write_text(
            FAULTY_TVM.format(trigger=trigger, fault=fault)
        )
        figures.append(
            reduce_and_export(
                f"{name}, a pass does {fault}",
                script,
                dict(os.environ, PYTHONPATH=str(folder / f"pass{index}")),
            )
        )
    for index, (name, target, body) in enumerate(SCHEDULE_FAULTS):
        (folder / "fault.py").write_text(f"def schedule(sch):\n    {body}\n")
        [script] = generate(
            source,
            folder / f"schedule{index}",
            only=name,
            target=target,
            schedules={"s": f"{folder}/fault.py:schedule"},
            schedule="s",
        )
        figures.append(reduce_and_export(f"{name}, a faulty schedule", script, env))
    return figures


def main(corpus: Path, parts: list[str]) -> None:

    with scratch() as folder:
        (folder / "build.py").write_text(BUILD)
        if "overhead" in parts:
            overhead(corpus, folder)
        env = standin(folder) | {"CUDA_PATH": toolkit(folder)}
        figures = [
            each
            for part in (planted, seeded)
            if part.__name__ in parts
            for each in part(corpus, folder, env)
        ]
    if not figures:
        return
    lines, times = zip(*figures, strict=True)
    print(
        f"{len(figures)} failures: median {statistics.median(lines)} lines, median {statistics.median(times):.0f} s, longest {max(times):.0f} s"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["overhead", "planted", "seeded"])
