"""How many random mutants of the corpus's kernels a script catches.

python -m benchmarks.blind CORPUS SEED [COUNT]
"""

from __future__ import annotations

import ast
import difflib
import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from reprogen.engine import Pool
from reprogen.engine.dispatch import cores
from reprogen.engine.running import run
from reprogen.kernel.ir.reader import read_kernel
from reprogen.model.formulas import evaluate
from reprogen.model.options import RunOptions
from reprogen.model.reproducer import Reproducer
from reprogen.model.result import Status
from reprogen.model.target import NATIVE
from reprogen.script.opening import open_kernel
from reprogen.system.threads import threads

from .common import benchmark_pool, scratch
from .equivalence import Truth, truth_about
from .mutants import replacing_schedule
from .random_mutants import mutant
from .verdicts import corpus_kernels

COUNT = 500
SLOWEST_ROUND = 0.1  # seconds, at the smallest sample: that leaves out the 7B matmuls
OPTIONS = RunOptions(target=NATIVE, check_only=True, cpu_budget=2)


@dataclass(frozen=True)
class RandomMutant:
    of: Reproducer
    kind: str
    text: str


def is_usable(reproducer: Reproducer) -> bool:
    """Whether a CPU can run it often, on inputs that can be made up."""
    sizes, cases = reproducer.samples[0], reproducer.analysis.cases
    costs = [
        evaluate(c.run_seconds, sizes) + evaluate(c.check_seconds, sizes) for c in cases
    ]
    has_inputs = not any(case.no_inputs for case in cases)
    on_threads = read_kernel(reproducer.pair.kernel).on_threads
    return has_inputs and not on_threads and max(costs) <= SLOWEST_ROUND


def draw(kernels: list[Reproducer], seed: int, count: int) -> list[RandomMutant]:
    generator, found = random.Random(seed), list[RandomMutant]()
    while len(found) < count:
        reproducer = generator.choice(kernels)
        if changed := mutant(reproducer.pair.kernel, generator):
            found.append(RandomMutant(reproducer, *changed))
    return found


def judge(each: RandomMutant, pool: Pool) -> tuple[Truth, bool]:
    """What is true of it, and whether its script fails."""
    truth = pool.call(truth_about, each.of, each.text)
    if truth is Truth.INVALID:
        return truth, False
    schedules = {"mutant": replacing_schedule(each.text)}
    result = run(
        replace(each.of, schedule="mutant", schedules=schedules), OPTIONS, pool
    )
    return truth, result.status is Status.FAILED


def change_in(each: RandomMutant) -> str:
    """The words that differ."""
    lines = ast.unparse(ast.parse(each.of.pair.kernel)).splitlines()
    old = " ".join(
        x for x in lines if "T.reads(" not in x and "T.writes(" not in x
    ).split()
    new = each.text.split()
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return "; ".join(
        f"{' '.join(old[max(a - 3, 0) : b + 1])} -> {' '.join(new[c : d + 1])}"
        for tag, a, b, c, d in steps
        if tag != "equal"
    )


def measure(paths: list[Path], seed: int, count: int) -> None:
    kernels = [each for each in map(open_kernel, paths) if is_usable(each)]
    mutants, tally = draw(kernels, seed, count), Counter[tuple[str, Truth, bool]]()
    with benchmark_pool() as pool, threads(cores()) as executor:
        verdicts = executor.map(lambda each: judge(each, pool), mutants)
        for each, (truth, failed) in zip(mutants, verdicts, strict=True):
            tally.update([(each.kind, truth, failed), ("all", truth, failed)])
            if failed != (truth is Truth.WRONG):
                what = "failed, though equivalent" if failed else "missed"
                name = f"{each.of.pair.model_name}/{each.of.pair.label}"
                print(f"  {what}: {name}, {each.kind}: {change_in(each)}", flush=True)
    print(f"seed {seed}: {count} mutants of {len(kernels)} of the {len(paths)} kernels")
    for kind in sorted({kind for kind, _, _ in tally}):
        caught, missed = (tally[kind, Truth.WRONG, failed] for failed in (True, False))
        quiet, failing = (
            tally[kind, Truth.EQUIVALENT, failed] for failed in (False, True)
        )
        print(
            f"{kind}: {caught} of {caught + missed} caught; {quiet + failing} equivalent, of "
            f"which {failing} failed; {tally[kind, Truth.INVALID, False]} that TVM refuses"
        )


if __name__ == "__main__":
    with scratch() as folder:
        corpus, seed, *count = sys.argv[1:]
        measure(
            corpus_kernels(Path(corpus), folder),
            int(seed),
            int(count[0]) if count else COUNT,
        )
