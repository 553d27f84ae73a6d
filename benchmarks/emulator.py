"""What the emulator finds, what it wrongly reports, and how long it takes.

python -m benchmarks.emulator CORPUS [speed] [hazards] [corpus]
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from pathlib import Path

from reprogen.emulator.session import emulating
from reprogen.model.result import Check, Status
from reprogen.model.result_json import result_from_json
from reprogen.system.errors import headline

from . import seeded_hazards
from .common import REPROGEN, benchmark_pool, results_of, scratch, seconds
from .seeded_hazards import Seed
from .verdicts import corpus_kernels

PARTS = ["speed", "hazards", "corpus"]
GENERATED = Path(__file__).parents[1] / "generated"


def speed() -> None:
    """Each with an empty cache, so the second builds the emulator too."""
    with scratch():
        building = seconds(*REPROGEN, "run", GENERATED, "--build-only")
    with scratch() as folder:
        checking = seconds(
            *REPROGEN, "run", GENERATED, "--emulate", "--json", folder / "all.json"
        )
        results = [
            result_from_json(r)
            for r in json.loads((folder / "all.json").read_text())["results"]
        ]
    rows = [row for result in results for row in result.checked]
    print(
        f"speed: {checking / building:.1f}x ({checking:.0f} s against {building:.0f} s); "
        f"{sum(r.check is Check.MATCHED for r in results)} of {len(results)} kernels matched; "
        f"{sum(row.blocks_run == row.blocks for row in rows)} of {len(rows)} samples ran whole"
    )


def hazards(folder: Path) -> None:
    right = [Seed(path, "unchanged") for path in seeded_hazards.right_kernels(folder)]
    with emulating(), benchmark_pool(intrinsics=True) as pool:
        seeds: list[Seed] = []
        for each, result in zip(
            right, seeded_hazards.results_of(right, pool), strict=True
        ):
            if result.status is not Status.PASSED:
                print(f"  {each}: {result.status}: {headline(result.error)}")
            seeds += seeded_hazards.seeds_in(
                each.script, result.builds[0].cuda_source or ""
            )
        results = seeded_hazards.results_of(seeds, pool)
    reported = Counter(s.kind for s, r in zip(seeds, results, strict=True) if r.hazards)
    print(
        f"hazards: {reported.total()} of {len(seeds)} reported, in {len(right)} kernels"
    )
    for kind, count in Counter(seed.kind for seed in seeds).items():
        print(f"  {kind}: {reported[kind]} of {count}")
    for seed, result in zip(seeds, results, strict=True):
        if not result.hazards:
            warned = "; warned of" if result.warnings else ""
            print(f"  not reported: {seed} ({result.status}, {result.check}{warned})")


def unchanged_kernels(corpus: Path, folder: Path) -> None:
    paths = corpus_kernels(corpus, folder)
    results = results_of(*paths, "--emulate", "--cpu-budget", 1)
    counts = Counter(
        str(result.check if result.status is Status.PASSED else result.status)
        for result in results
    )
    reported = sum(bool(result.hazards) for result in results)
    warned = sum(any("in step" in text for text in r.warnings) for r in results)
    print(
        f"corpus: {reported} of {len(results)} kernels have a hazard; {dict(counts)}; {warned} warned of"
    )
    for result in (each for each in results if each.status is not Status.PASSED):
        print(f"  {result.script}: {headline(result.error)}")


def main(corpus: Path, parts: list[str]) -> None:
    if "speed" in parts:
        speed()
    with scratch() as folder:
        if "hazards" in parts:
            hazards(folder)
        if "corpus" in parts:
            unchanged_kernels(corpus, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or PARTS)
