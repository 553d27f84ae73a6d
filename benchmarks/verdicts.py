"""How often the verdict is wrong.

python -m benchmarks.verdicts CORPUS [llvm] [standin] [onnx] [blunt] [subtle]
"""

from __future__ import annotations

import json
import math
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import reprogen
from reprogen.model.reproducer import Reproducer
from reprogen.model.result import Check, Result, Status
from reprogen.script.opening import open_kernel
from reprogen.script.render import Renderer
from reprogen.system.errors import headline

from .common import generate, results_of, scratch, standin
from .mutants import mutants, replacing_schedule
from .onnx_operators import operator_scripts
from .subtle_mutants import Mutant, subtle_mutants

QUICK = ["--check-only", "--cpu-budget", 2]
TINY = ["llama_tiny.fused.py", "llama_tiny_q4.fused.py"]
MOST_OF_A_KIND = 15
PARTS = ["llvm", "standin", "onnx", "blunt", "subtle"]


def distinct(paths: list[Path]) -> list[Path]:
    """One script for each different kernel and set of calls."""
    reproducers = {path: open_kernel(path) for path in paths}
    return list(
        {
            (r.func_hash, str([c.args for c in r.pair.cases])): p
            for p, r in reproducers.items()
        }.values()
    )


def corpus_kernels(corpus: Path, folder: Path) -> list[Path]:
    names = json.loads((corpus / "counts.json").read_text())
    models = [corpus / name for name in [*names, "old-dialect/vicuna_v1_7b_fp16.py"]]
    return distinct([path for model in models for path in generate(model, folder)])


def false_alarms(title: str, results: list[Result]) -> None:
    failed = [r for r in results if r.status is Status.FAILED]
    checks = Counter(r.check.value for r in results if r.status is Status.PASSED)
    skipped = sum(r.status is Status.SKIPPED for r in results)
    print(
        f"{title}: {len(failed)} false alarms in {len(results)} distinct kernels; {dict(checks)}, {skipped} skipped"
    )
    for result in (
        r
        for r in results
        if r.status is not Status.PASSED or r.check is not Check.MATCHED
    ):
        reasons = [row.reason for row in result.measurements] or [None]
        print(f"  {result.script}: {headline(result.error or reasons[0])}")


def numpy_share(title: str, paths: list[Path]) -> None:
    analyses = {path: open_kernel(path).analysis for path in paths}
    runnable = {
        path: each
        for path, each in analyses.items()
        if not any(case.no_inputs for case in each.cases)
    }
    without = {path: each for path, each in runnable.items() if not each.numpy_kernel}
    count = len(runnable) - len(without)
    print(f"{title}: {count} of {len(runnable)} kernels with valid inputs get NumPy")
    for path, each in without.items():
        print(f"  {path.parent.name}/{path.name}: {each.no_numpy}")


class Faults:
    """Scripts with a fault each, in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.renderer = folder, Renderer()
        self.kinds: dict[str, str] = {}
        folder.mkdir()

    def add(self, path: Path, reproducer: Reproducer, kind: str, schedule: str) -> None:
        mutant = replace(reproducer, schedule="faulty", schedules={"faulty": schedule})
        name = f"{len(self.kinds)}-{path.parent.name}-{path.stem[:40]}.py"
        (self.folder / name).write_text(self.renderer.render(mutant))
        self.kinds[name] = kind

    def report(self, title: str, results: list[Result]) -> None:
        # A mutant that TVM refuses to build was never a wrong result.
        ran = [r for r in results if r.compiled]
        missed = [r for r in ran if r.status is not Status.FAILED]
        narrow = sum("float16" in (r.kernel or "") for r in ran)
        print(
            f"{title}: {len(ran) - len(missed)} of {len(ran)} caught; {narrow} are fp16; "
            f"{len(results) - len(ran)} more did not build"
        )
        misses = Counter(self.kinds[r.script] for r in missed)
        for kind, count in Counter(self.kinds[r.script] for r in ran).items():
            print(f"  {kind}: {count - misses[kind]} of {count}")
        for result in missed:
            print(
                f"  missed {result.script} ({self.kinds[result.script]}): {result.check}"
            )


def small_models(corpus: Path, folder: Path) -> list[Path]:
    names = [*TINY, "minilm.fused.py"]
    paths = [path for name in names for path in generate(corpus / name, folder)]
    return paths + reprogen.generate(None, folder / "7b", only="decode_*")


def blunt_faults(corpus: Path, folder: Path, env: dict[str, str]) -> None:
    faults = Faults(folder / "blunt")
    for path in distinct(small_models(corpus, folder)):
        reproducer = open_kernel(path)
        # The second sample alone, where there is one: at a size of 1 some faults are none.
        reproducer = replace(
            reproducer,
            samples=reproducer.samples[1:2] or reproducer.samples,
            analysis=replace(reproducer.analysis, extra_samples=()),
        )
        for kind, text in mutants(reproducer.pair.kernel):
            faults.add(path, reproducer, kind, replacing_schedule(text))
    results = results_of(faults.folder, "--target", "native", *QUICK)
    sizes = {"seq_len": 37, "past_len": 131}
    scheduled = distinct(
        generate(corpus / TINY[1], folder / "barriers", variables=sizes)
    )
    summing = [
        path for path in scheduled if "T.init()" in open_kernel(path).pair.kernel
    ]
    dropping = env | {"STANDIN_DROP_BARRIERS": "1"}
    for result in results_of("--no-cache", *summing, *QUICK, env=dropping):
        if "__syncthreads" in (result.builds[0].cuda_source or ""):
            faults.kinds[result.script] = "missing barrier"
            results.append(result)
    faults.report("blunt faults", results)


def subtle_faults(corpus: Path, folder: Path, operators: list[Path]) -> None:
    """The operator tests add to the kinds for which the models have few places."""
    paths = small_models(corpus, folder)
    paths += generate(corpus / "ch_PP-OCRv4_det_infer.onnx", folder)
    found: dict[str, list[tuple[Path, Reproducer, Mutant]]] = defaultdict(list)
    for group in (distinct(paths), operators):
        full = {kind for kind, each in found.items() if len(each) >= MOST_OF_A_KIND}
        for path in group:
            reproducer = open_kernel(path)
            for mutant in subtle_mutants(reproducer):
                if mutant.kind not in full:
                    found[mutant.kind].append((path, reproducer, mutant))
    faults = Faults(folder / "subtle")
    for kind, each in found.items():
        for path, reproducer, mutant in each[:: math.ceil(len(each) / MOST_OF_A_KIND)]:
            faults.add(path, reproducer, kind, mutant.schedule)
    faults.report(
        "subtle faults", results_of(faults.folder, "--target", "native", *QUICK)
    )


def check_operators(folder: Path) -> list[Path]:
    """Gives the scripts that matched."""
    paths = distinct(operator_scripts(folder / "onnx"))
    results = results_of(*paths, "--target", "llvm", *QUICK)
    false_alarms("onnx", results)
    numpy_share("onnx", paths)
    matched = {r.func_hash for r in results if r.check is Check.MATCHED}
    failed = {r.func_hash for r in results if r.status is Status.FAILED}
    return [path for path in paths if open_kernel(path).func_hash in matched - failed]


def main(corpus: Path, parts: list[str]) -> None:
    with scratch() as folder:
        env = standin(folder)
        if "llvm" in parts:
            paths = corpus_kernels(corpus, folder)
            # At the default budget, since rounding is worst at the largest samples.
            results = results_of(*paths, "--target", "llvm", "--check-only")
            false_alarms("llvm", results)
            numpy_share("corpus", paths)
        if "standin" in parts:
            paths = distinct(
                [path for name in TINY for path in generate(corpus / name, folder)]
            )
            options = "--check-only", "--cpu-budget", 0.1
            false_alarms("stand-in", results_of(*paths, *options, env=env))
        if "blunt" in parts:
            blunt_faults(corpus, folder, env)
        if "onnx" in parts or "subtle" in parts:
            operators = check_operators(folder)
        if "subtle" in parts:
            subtle_faults(corpus, folder, operators)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or PARTS)
