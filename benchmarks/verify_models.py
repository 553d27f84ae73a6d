"""`verify` on ten trained models: what it finds, and what it costs beside a plain run.

python -m benchmarks.verify_models FOLDER CORPUS [cost] [reports] [NAME...]

FOLDER keeps the models between runs. Memory is the peak, over all of a command's
processes, of their proportional set size, so Linux is needed.
"""

from __future__ import annotations

import contextlib
import json
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from .common import REPROGEN, scratch
from .trained_models import save_all

PLAIN = """import sys, numpy as np, tvm
path, arrays = sys.argv[1], np.load(sys.argv[2])
if path.endswith(".onnx"):
    import onnx
    from tvm.relax.frontend.onnx import from_onnx
    module = from_onnx(onnx.load(path))
else:
    import torch
    from tvm.relax.frontend.torch import from_exported_program
    module = from_exported_program(torch.export.load(path), keep_params_as_input=True)
module, weights = tvm.relax.frontend.detach_params(module)
built = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), "llvm")
inputs = [*map(tvm.runtime.tensor, arrays.values()), *weights.get("main", [])]
tvm.relax.VirtualMachine(built, tvm.cpu())["main"](*inputs)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    code: int


def cost_of(*command: object) -> Cost:
    """A sleeping fork is nobody's child, so the processes are known by their variables."""
    start, peak, mark = time.perf_counter(), 0, str(time.time_ns())
    words = ["env", f"BENCHMARK_RUN={mark}", *map(str, command)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            peak = max(peak, sum(_memory_of(p, mark) for p in psutil.process_iter()))
            time.sleep(0.5)
    return Cost(time.perf_counter() - start, peak, process.returncode)


def _memory_of(process: Any, mark: str) -> int:
    with contextlib.suppress(psutil.Error):
        if process.environ().get("BENCHMARK_RUN") == mark:
            return int(process.memory_full_info().pss)
    return 0


def verify(model: Path, out: Path, *flags: object) -> tuple[Cost, Any]:
    inputs, saved = model.with_suffix(".npz"), out.with_suffix(".json")
    options = "--inputs", inputs, "-o", out, "--json", saved, *flags
    cost = cost_of(*REPROGEN, "verify", model, *options)
    return cost, json.loads(saved.read_text()) if saved.exists() else {"findings": []}


def compare_costs(model: Path, folder: Path) -> None:
    plain = cost_of(sys.executable, "-c", PLAIN, model, model.with_suffix(".npz"))
    ours, _ = verify(model, folder / f"{model.stem}-cost", "--reduce-time", 0)
    print(
        f"{model.stem}: {ours.seconds:.0f} s of {5 * plain.seconds + 60:.0f} allowed (plainly "
        f"{plain.seconds:.0f} s, exit {plain.code}); memory {ours.peak_bytes / plain.peak_bytes:.1f}x",
        flush=True,
    )


def count_reports(model: Path, folder: Path) -> None:
    cost, found = verify(model, folder / model.stem)
    findings = found["findings"]
    texts = [Path(each["report"]).read_text() for each in findings]
    programs = [m[1] for t in texts if (m := re.search(r"(?s)```python\n(.*?)```", t))]
    lines = [each.count("\n") for each in programs]
    print(
        f"{model.stem}: exit {cost.code} in {cost.seconds:.0f} s; {len(findings)} findings, "
        f"{sum(each['confirmed'] for each in findings)} confirmed, "
        f"{sum(bool(each['private']) for each in findings)} private, {len(programs)} programs "
        f"with a median of {statistics.median(lines or [0])} lines: "
        + ", ".join(f"{each['kind']} {each['name']}" for each in findings),
        flush=True,
    )


def main(models: Path, corpus: Path, words: list[str]) -> None:
    parts = {"cost": compare_costs, "reports": count_reports}
    names = [word for word in words if word not in parts]
    with scratch() as folder:
        for part in [parts[word] for word in words if word in parts] or parts.values():
            for model in save_all(models, corpus):
                if not names or model.stem in names:
                    part(model, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
