"""Hazards seeded into the CUDA source of right kernels, and the emulator's result for each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import reprogen
from reprogen.engine import Pool, worker
from reprogen.engine.dispatch import cores
from reprogen.engine.setup import Setup
from reprogen.frontend.sources.llama import Config, decoder_layer
from reprogen.model.options import RunOptions
from reprogen.model.result import Result
from reprogen.model.result_json import result_from_json
from reprogen.script.layout import split_at_marker
from reprogen.script.opening import open_kernel
from reprogen.system.threads import threads

TIRX = Path(__file__).with_name("tirx_kernels.py.txt")
LARGE = "unchanged, and large"
MOST_GUARDS = 4  # of a kernel: unrolled loops repeat theirs
_BARRIER = re.compile(r"\s*(__syncthreads|tvm_builtin_cuda_cta_sync)\(\);")
_GUARD = re.compile(r"(\s*)if \(.* <=? .*\) \{")
_SHARED = re.compile(r"(\s*__shared__ .*\[)(\d+)(\];)")


@dataclass(frozen=True)
class Seed:
    script: Path
    kind: str
    line: int = 0
    """Of the CUDA source, counted from 1. With 0, the kernel is left as it is."""
    old: str = ""
    new: str = ""

    def applied_to(self, source: str) -> str:
        lines = source.split("\n")
        if self.line:
            assert lines[self.line - 1] == self.old
            lines[self.line - 1] = self.new
        return "\n".join(lines)

    def __str__(self) -> str:
        where = f" at line {self.line}" if self.line else ""
        return f"{self.script.parent.name}/{self.script.stem}: {self.kind}{where}"


def right_kernels(folder: Path) -> list[Path]:
    """A small Llama layer, which dlight schedules, and kernels written by hand."""
    paths = reprogen.generate(TIRX, folder / "tirx", variables={"n": [37]})
    for index, module in enumerate(decoder_layer(Config(256, 4, 512))):
        options: Any = {"model_name": str(index), "variables": {"n": [37]}}
        paths += reprogen.generate(module, folder / "dlight", **options)
    return list({open_kernel(path).func_hash: path for path in paths}.values())


def seeds_in(script: Path, source: str) -> Iterator[Seed]:
    start = source[: source.index("__global__")].count("\n")
    guards = []
    for number, line in enumerate(source.split("\n")[start:], start + 1):
        if _BARRIER.fullmatch(line):
            yield Seed(script, "barrier dropped", number, line, "")
        elif match := _SHARED.fullmatch(line):
            if (size := int(match[2])) > 1:
                new = f"{match[1]}{size - 1}{match[3]}"
                yield Seed(script, "shared buffer one short", number, line, new)
        elif match := _GUARD.fullmatch(line):
            guards.append(
                Seed(script, "guard dropped", number, line, f"{match[1]}if (true) {{")
            )
    yield from guards[:: -(-len(guards) // MOST_GUARDS) or 1]


def results_of(seeds: list[Seed], pool: Pool) -> list[Result]:
    """`pool` was started under the emulator."""
    with threads(cores()) as executor:
        return list(executor.map(lambda seed: pool.call(_run, seed), seeds))


def _run(seed: Seed) -> Result:
    import tvm

    real = tvm.get_global_func(hook := "tvm_callback_cuda_compile")
    tvm.register_global_func(
        hook, lambda code: real(seed.applied_to(str(code))), override=True
    )
    code = split_at_marker(seed.script.read_text())[0]
    options = RunOptions(cpu_budget=4 if seed.kind == LARGE else 20)
    return result_from_json(worker.execute(code, options, Setup(seed.script)))
