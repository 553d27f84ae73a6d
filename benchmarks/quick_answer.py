"""How fast the built-in layer is checked with no GPU, against an earlier release.

python -m benchmarks.quick_answer CHECKOUT

CHECKOUT holds commit b87792d, installed in its own `.venv`.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from .common import REPROGEN, scratch, seconds

GENERATED = Path(__file__).parents[1] / "generated"


def measure(*command: object) -> tuple[float, int]:
    """The seconds of a run with an empty build cache, and the samples that matched."""
    with scratch() as folder:
        took = seconds(*command, "--json", folder / "results.json")
        results = json.loads((folder / "results.json").read_text())["results"]
    rows = [row for result in results for row in result["measurements"]]
    return took, sum(row["check"] == "matched" for row in rows)


def main(checkout: Path) -> None:
    earlier = checkout / ".venv/bin/reprogen"
    before = measure(earlier, "run", checkout / "generated", "--target", "llvm")
    now = measure(*REPROGEN, "run", GENERATED, "--target", "native", "--check-only")
    print(
        f"quick answer: {now[0] / before[0]:.2f}x ({now[0]:.0f} s against "
        f"{before[0]:.0f} s); {now[1]} samples checked against {before[1]}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
