"""reprogen's speed, as ratios to a floor measured in the same run.

python -m benchmarks.speed CORPUS
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import tvm
from tvm.s_tir.dlight.benchmark import extract_prim_func

from reprogen.script.read import read_file

from .common import REPROGEN, as_json, generate, median_turn, scratch, seconds, toolkit

PYTHON = sys.executable
GENERATED = Path(__file__).parents[1] / "generated"
PRINT_FLOOR = """import sys, tvm
module = tvm.script.from_source(open(sys.argv[1]).read())
for func in module.functions.values():
    if isinstance(func, tvm.tirx.PrimFunc):
        func.script()
"""
BUILD_FLOOR = """import sys, tempfile, tvm
from tvm.s_tir import dlight as dl
from tvm.support import nvcc
module = tvm.IRModule({"main": tvm.script.from_source(sys.argv[1]).with_attr("global_symbol", "main")})
with tvm.target.Target("nvidia/geforce-rtx-3070") as target:
    module = dl.ApplyDefaultSchedule(dl.gpu.Matmul(), dl.gpu.GEMV(), dl.gpu.Fallback())(module)
    nvcc.tvm_callback_cuda_compile(tvm.tirx.build(module, target).imports[0].inspect_source())
"""


def ratio(
    title: str, ours: Callable[[], float], floor: Callable[[], float], turns: int = 3
) -> None:
    a, b = median_turn(ours, floor, turns)
    print(f"{title}: {a / b:.2f}x ({a:.3g} s against {b:.3g} s)", flush=True)


def scaling(corpus: Path, folder: Path) -> None:
    pairs = [
        read_file(path).pair for path in generate(corpus / "llama7b.fused.py", folder)
    ]
    figures = []
    for copies in (1, 10):
        source = folder / f"times{copies}.py"
        source.write_text(
            "".join(
                p.kernel.replace(f"def {p.prim_func}(", f"def {p.label}_{n}(")
                for n in range(copies)
                for p in pairs
            )
        )
        before = os.times().elapsed
        child = subprocess.Popen(
            [*REPROGEN, "generate", source, "-o", folder / source.stem],
            stdout=subprocess.DEVNULL,
        )
        memory = os.wait4(child.pid, 0)[2].ru_maxrss
        figures.append((os.times().elapsed - before, memory))
    print(
        f"10x the kernels: {figures[1][0] / figures[0][0]:.1f}x the time, {figures[1][1] / figures[0][1]:.2f}x the memory"
    )


def reported_time(path: Path) -> None:
    reproducer = read_file(path)
    func = tvm.script.from_source(reproducer.pair.kernel).with_attr(
        "global_symbol", "main"
    )
    lib = tvm.tirx.build(func, "llvm")
    tensors = [
        tvm.runtime.empty(arg.shape, arg.dtype) for arg in reproducer.pair.cases[0].args
    ]
    for tensor in tensors:
        tensor.copyfrom(
            tensor.numpy().view("uint8").clip(60, 60).view(str(tensor.dtype))
        )

    def ours() -> float:
        output = subprocess.check_output(
            [PYTHON, path, "--target", "llvm", "--json", "-"], stderr=subprocess.DEVNULL
        )
        return float(json.loads(output)["measurements"][0]["median"])

    ratio(
        "the time that we report",
        ours,
        lambda: lib.time_evaluator("main", tvm.cpu(), repeat=100, min_repeat_ms=2)(
            *tensors
        ).median,
        turns=25,  # a kernel of microseconds feels that drift the most
    )


def loop_against_run(paths: list[Path], options: list[object], turns: int = 3) -> None:
    ratio(
        f"a shell loop against run {' '.join(map(str, options))}",
        lambda: sum(seconds(PYTHON, path, *options) for path in paths),
        lambda: seconds(*REPROGEN, "run", paths[0].parent, *options, "--no-cache"),
        turns=turns,
    )


def main(corpus: Path) -> None:
    with scratch() as folder:
        for name in (
            "llama7b.fused.py",
            "llama7b_q4.fused.py",
            "llama7b_paged.fused.py",
        ):
            ratio(
                f"generate {name}",
                lambda name=name: seconds(*REPROGEN, "generate", corpus / name, "-o", folder / name),  # type: ignore[misc]
                lambda name=name: seconds(PYTHON, "-c", PRINT_FLOOR, corpus / name),  # type: ignore[misc]
            )
        scaling(corpus, folder)
        script, env = GENERATED / "decode_matmul.py", os.environ | {
            "CUDA_PATH": toolkit(folder)
        }
        kernel = read_file(script).pair.kernel
        ratio(
            "--build-only",
            lambda: seconds(PYTHON, script, "--build-only"),
            lambda: seconds(PYTHON, "-c", BUILD_FLOOR, kernel, env=env),
        )
        paths = generate(corpus / "llama_tiny.fused.py", folder)
        static = next(path for path in paths if path.name == "decode_NT_matmul.py")
        func = tvm.script.from_source(read_file(static).pair.kernel)
        (folder / "upstream.py").write_text(
            extract_prim_func("tiny", "decode", "matmul", func, target="llvm")
            .replace("false", "False")
            .replace("true", "True")
        )
        ratio(
            "a whole script",
            lambda: seconds(PYTHON, static, "--target", "llvm"),
            lambda: seconds(PYTHON, folder / "upstream.py"),
        )
        reported_time(static)
        options = ["--target", "llvm", "--max-time", 0.1, "--cpu-budget", 1]
        loop_against_run(paths, options)
        # Kernels are timed one at a time, which no number of cores can speed up.
        loop_against_run(paths, [*options, "--check-only"], turns=1)
        as_json("run", static.parent, *options, "--build-only")
        source = folder / "llama_tiny.fused.py"
        source.write_text(
            (corpus / source.name).read_text().replace("T.max(", "T.min(", 1)
        )
        generate(source, folder)
        again = as_json("run", static.parent, *options, "--build-only")["results"]
        print(
            f"run after one change: builds {sum(not r['builds'][0].get('cached') for r in again)} of {len(again)}"
        )
        for command in (["--help"], ["list", GENERATED]):
            ratio(str(command[0]), lambda c=command: seconds(*REPROGEN, *c), lambda: seconds(PYTHON, "-c", "import tvm"))  # type: ignore[misc]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
