"""--baseline: a slowdown as a failure, so that `git bisect run` can find it."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path

from .spec import Record, UsageError, spell


def percentage(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) < math.inf or (
        0 < value < 1 and "%" not in text
    ):
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def medians(result: Record) -> dict[tuple[str, str, str], float]:
    rows = (row for row in result["measurements"] if row["times"])
    return {
        (r["schedule"], str(r["shapes"]), spell(r["variables"])): r["median"]
        for r in rows
    }


def against_baseline(
    path: str, allowed: float, names: list[str], run: Callable[[], Record]
) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs out of three."""
    try:
        stored = json.loads(Path(path).read_bytes())
        [baseline] = [
            r
            for r in stored.get("results", [stored])
            if [r["relax_func"], r["prim_func"]] == names
        ]
        before, device = medians(baseline), baseline["environment"].get("device")
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"{path} holds no result of this kernel: write one with --json"
        ) from None
    best: dict[tuple[str, str, str], float] = {}
    for _ in range(3):
        result = run()
        if result["status"] != "passed":
            return result
        for key, median in medians(result).items():
            if before.get(key):
                best[key] = min(median / before[key], best.get(key, math.inf))
        if not best or device != result["environment"]["device"]:
            error = f"{path} has no time for these samples on this device. Write it anew with --json."
            return result | {"status": "skipped", "error": error}
        if (worst := max(best.values())) <= 1 + allowed:
            return result | {"slowdown": worst - 1}
    where = max(best, key=best.__getitem__)[2] or "its one size"
    error = f"{worst - 1:.0%} slower than {path} at {where}; the limit is {allowed:.0%}"
    return result | {
        "status": "failed",
        "stage": "run",
        "error": error,
        "slowdown": worst - 1,
    }
