"""Where a model's time goes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ..harness.spec import Record

SUITE_FORMAT = 1


def suite_result(results: Sequence[Record], unfinished: Sequence[str] = ()) -> Record:
    """What `run --json` writes."""
    ordered = sorted(results, key=lambda result: result["script"])
    counts = Counter(result["status"] for result in ordered)
    return {
        "format": SUITE_FORMAT,
        "summary": {
            status: counts[status] for status in ("passed", "failed", "skipped")
        },
        "unfinished": list(unfinished),
        "ranking": rank(ordered),
        "results": ordered,
    }


def timed_rows(result: Record, schedule: str | None = None) -> list[Record]:
    """The measurements with a time and no wrong result: of `schedule`, or the first that has any."""
    rows = [
        row
        for row in result["measurements"]
        if row["times"] and row["check"] != "mismatched"
    ]
    return [row for row in rows if row["schedule"] == (schedule or rows[0]["schedule"])]


def rank(results: Sequence[Record]) -> list[Record]:
    """For each Relax function, its kernels by weight x time at one value of each variable.

    Times at different sizes don't add up, so the sizes are the largest at which the most
    kernels were timed. A kernel with no time at those is listed under `missing`.
    """
    groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for result in results:
        groups[result["model"] or "", result["relax_func"] or ""].append(result)
    ranking = []
    for (model, function), members in sorted(groups.items()):
        rows = {result["script"]: timed_rows(result) for result in members}
        if not any(rows.values()):
            continue
        point = _common_point(rows)
        kernels, missing = [], []
        for result in members:
            here = _at(rows[result["script"]], point)
            if not here or {r["case"] for r in here} != {
                r["case"] for r in result["measurements"]
            }:
                missing.append(result["script"])
                continue
            weight, total = sum(row["weight"] for row in here), _total(here)
            others = {
                b["schedule"]: _at(timed_rows(result, b["schedule"]), point)
                for b in result["builds"]
            }
            kernels.append(
                {
                    "script": result["script"],
                    "weight": weight,
                    "seconds": total / weight,
                    "weighted_seconds": total,
                    "speed_ups": {
                        n: total / _total(r)
                        for n, r in others.items()
                        if len(r) == len(here) and _total(r)
                    },
                }
            )
        whole = sum(kernel["weighted_seconds"] for kernel in kernels)
        for kernel in kernels:
            kernel["share"] = kernel["weighted_seconds"] / whole if whole else 0.0
        kernels.sort(key=lambda kernel: -kernel["weighted_seconds"])
        ranking.append(
            {
                "model": model,
                "relax_func": function or None,
                "variables": point,
                "seconds": whole,
                "kernels": kernels,
                "missing": missing,
            }
        )
    return ranking


def _total(rows: Sequence[Record]) -> float:
    return float(sum(row["weight"] * row["median"] for row in rows))


def _at(rows: Sequence[Record], point: Mapping[str, int]) -> list[Record]:
    return [row for row in rows if row["variables"].items() <= point.items()]


def _common_point(rows: Mapping[str, list[Record]]) -> dict[str, int]:
    seen = {tuple(row["variables"].items()) for each in rows.values() for row in each}
    samples = sorted(
        map(dict, sorted(seen)), key=lambda s: (-len(s), -math.prod(s.values()))
    )
    points = []
    for start in samples:
        point = dict(start)
        for other in samples:
            if all(point.get(name, value) == value for name, value in other.items()):
                point.update(other)
        points.append(point)
    return max(
        points,
        key=lambda p: (
            sum(len(_at(each, p)) for each in rows.values()),
            math.prod(p.values()),
        ),
    )
