"""How often the verdict is wrong.

python -m benchmarks.verdicts CORPUS [llvm] [standin] [miscompiles]
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import reprogen
from reprogen.errors import headline
from reprogen.model.result import Check, Result, Stage, Status
from reprogen.script.read import read_file
from reprogen.script.render import Renderer

from .common import generate, results_of, scratch, standin
from .mutants import mutants

QUICK = ["--max-time", 0, "--cpu-budget", 1]
TINY = ["llama_tiny.fused.py", "llama_tiny_q4.fused.py"]


def distinct(paths: list[Path]) -> list[Path]:
    """One script for each different kernel and set of calls."""
    reproducers = {path: read_file(path) for path in paths}
    return list(
        {
            (r.func_hash, str([c.args for c in r.pair.cases])): p
            for p, r in reproducers.items()
        }.values()
    )


def false_alarms(title: str, results: list[Result]) -> None:
    failed = [r for r in results if r.status is Status.FAILED]
    # TVM itself can't build a thread-bound kernel for a CPU.
    unbuildable = [
        r
        for r in failed
        if r.stage is Stage.BUILD
        and "T.thread_binding" in (r.kernel or "")
        and "llvm" in title
    ]
    checks = Counter(r.check.value for r in results if r.status is Status.PASSED)
    print(
        f"{title}: {len(failed) - len(unbuildable)} false alarms in {len(results)} distinct kernels; {dict(checks)}, {len(unbuildable)} thread-bound"
    )
    for result in (
        r
        for r in results
        if r not in unbuildable and (r in failed or r.check is not Check.MATCHED)
    ):
        reasons = [row.reason for row in result.measurements]
        print(f"  {result.script}: {headline(result.error or reasons[0])}")


def miscompiles(corpus: Path, folder: Path, env: dict[str, str]) -> None:
    paths = [
        p
        for name in [*TINY, "minilm.fused.py"]
        for p in generate(corpus / name, folder)
    ]
    paths += reprogen.generate(None, folder / "7b", only="decode_*")
    (folder / "mutants").mkdir()
    kinds, renderer = {}, Renderer()
    for path in distinct(paths):
        reproducer = read_file(path)
        for kind, text in mutants(reproducer.pair.kernel):
            source = f'def schedule(sch):\n    return s_tir.Schedule(tvm.script.from_source({text!r}).with_attr("global_symbol", "main"))\n'
            # The second sample, where there is one: at a size of 1 some faults are none.
            samples = reproducer.samples[1:2] or reproducer.samples
            mutant = replace(
                reproducer,
                samples=samples,
                schedule="faulty",
                schedules={"faulty": source},
            )
            name = f"{path.parent.name}-{path.stem}-{kind.split()[0]}.py"
            (folder / "mutants" / name).write_text(renderer.render(mutant))
            kinds[name] = kind
    results = results_of(folder / "mutants", "--target", "llvm", *QUICK)
    scheduled = distinct(
        generate(
            corpus / TINY[1],
            folder / "barriers",
            variables={"seq_len": 37, "past_len": 131},
        )
    )
    summing = [path for path in scheduled if "T.init()" in read_file(path).pair.kernel]
    for result in results_of(
        "--no-cache", *summing, *QUICK, env=env | {"STANDIN_DROP_BARRIERS": "1"}
    ):
        if "__syncthreads" in (result.builds[0].cuda_source or ""):
            kinds[result.script] = "missing barrier"
            results.append(result)
    # A mutant that TVM refuses to build was never a wrong result.
    ran = [r for r in results if r.compiled]
    missed = [r for r in ran if r.status is not Status.FAILED]
    narrow = sum("float16" in (r.kernel or "") for r in ran)
    print(
        f"miscompiles: {len(ran) - len(missed)} of {len(ran)} caught; {narrow} are fp16; {len(results) - len(ran)} more did not build"
    )
    for kind, count in Counter(kinds[r.script] for r in ran).items():
        print(
            f"  {kind}: {count - sum(kinds[r.script] == kind for r in missed)} of {count}"
        )
    for result in missed:
        print(f"  missed {result.script} ({kinds[result.script]}): {result.check}")


def main(corpus: Path, parts: list[str]) -> None:
    with scratch() as folder:
        env = standin(folder)
        if "llvm" in parts:
            models = [
                *json.loads((corpus / "counts.json").read_text()),
                "old-dialect/vicuna_v1_7b_fp16.py",
            ]
            paths = distinct(
                [path for name in models for path in generate(corpus / name, folder)]
            )
            false_alarms("llvm", results_of(*paths, "--target", "llvm", *QUICK))
        if "standin" in parts:
            paths = distinct(
                [path for name in TINY for path in generate(corpus / name, folder)]
            )
            false_alarms(
                "stand-in",
                results_of(
                    *paths,
                    "--max-time",
                    0,
                    "--cpu-budget",
                    0.1,
                    env=env | {"STANDIN_LAZY": "1"},
                ),
            )
        if "miscompiles" in parts:
            miscompiles(corpus, folder, env)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["llvm", "standin", "miscompiles"])
