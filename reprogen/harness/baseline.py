"""--baseline, for bisecting a slowdown"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from .trial import Record, UsageError


def against_baseline(run: Callable[[], Record], path: Path, most: float) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs of three."""
    try:
        stored = json.loads(path.read_bytes())
        results = stored.get("results", [stored])  # `reprogen run` writes several
        every = {names_of(each): medians(each) for each in results}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} is no result: write one with --json")
    least: dict[str, float] = {}
    for _ in range(3):
        result = run()
        if result["status"] != "passed":
            return result
        if names_of(result) not in every:
            raise UsageError(
                f"{path} has no result of this kernel: write one with --json"
            )
        old = every[names_of(result)]
        for label, median in medians(result).items():
            if old.get(label):
                slowdown = median / old[label] - 1
                least[label] = min(slowdown, least.get(label, slowdown))
        if not least:
            error = f"{path.name} has no time for these samples on this device."
            return result | {"status": "skipped", "error": error}
        worst = max(least, key=least.__getitem__)
        result["slowdown"] = least[worst]
        if least[worst] <= most:
            return result
    error = f"{least[worst]:.0%} slower than {path.name} for {worst}"
    return result | {"status": "failed", "stage": "run", "error": error}


def names_of(result: Record) -> tuple[str | None, str]:
    return result["relax_func"], result["prim_func"]


def medians(result: Record) -> dict[str, float]:
    label = "{schedule} {variables} {shapes} on {device}"
    rows = [row | result["environment"] for row in result["measurements"]]
    return {label.format(**row): row["median"] for row in rows if row["times"]}
