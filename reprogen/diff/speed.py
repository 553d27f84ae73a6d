"""Which kernels got slower, and how sure that is. docs/between-commits.md has the method."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..harness.spec import Record
from ..suite.ranking import rank, timed_rows
from .measuring import Measured

COMPARE_FORMAT = 1
ALPHA = 0.05  # the chance that any of a comparison's intervals misses
LEAST_DRIFT = 0.02  # between two separate runs, which neither run's own times show
_TRIM = 0.2
REGRESSIONS = ("slower", "now fails")


@dataclass
class Estimate:
    """Of the logarithm of new time over old."""

    value: float
    error: float
    freedom: float

    def judged(self, tests: int, threshold: float) -> Record:
        reach = min(
            float(stats.t.ppf(1 - ALPHA / 2 / tests, self.freedom)) * self.error, 20
        )
        low, high, band = self.value - reach, self.value + reach, math.log1p(threshold)
        if abs(self.value) > band and (low > 0 or high < 0):
            verdict = "slower" if low > 0 else "faster"
        else:
            verdict = "same" if -band <= low and high <= band else "too noisy to tell"
        return {
            "verdict": verdict,
            "ratio": math.exp(self.value),
            "interval": [math.exp(low), math.exp(high)],
        }


def trimmed(values: object) -> Estimate:
    """A mean that ignores the outer fifths, with its standard error (Tukey and McLaughlin)."""
    ordered = np.sort(np.asarray(values, float))
    count, cut = len(ordered), int(_TRIM * len(ordered))
    if count < 2:
        return Estimate(float(ordered[0]), math.inf, 1)
    deviation = np.clip(ordered, ordered[cut], ordered[-cut - 1]).std(ddof=1)
    error = deviation / (1 - 2 * cut / count) / math.sqrt(count)
    return Estimate(
        float(stats.trim_mean(ordered, _TRIM)), float(error), count - 2 * cut - 1
    )


def _estimate(old: Record, new: Record, paired: bool) -> Estimate:
    before, after = (np.log(np.maximum(row["times"], 1e-12)) for row in (old, new))
    if paired:
        count = min(len(before), len(after))
        return trimmed(after[:count] - before[:count])
    a, b = trimmed(before), trimmed(after)
    return Estimate(
        b.value - a.value, math.hypot(a.error, b.error), a.freedom + b.freedom
    )


def compare(measured: Measured, threshold: float, paired: bool) -> Record:
    rows: dict[str, list[tuple[Record, Record, Estimate]]] = {}
    for _, old, name, new in measured:
        if name and old and new and old["status"] == new["status"] == "passed":
            earlier = {_key(row): row for row in timed_rows(old)}
            shared = [
                (earlier[_key(row)], row)
                for row in timed_rows(new)
                if _key(row) in earlier
            ]
            rows[name] = [(a, b, _estimate(a, b, paired)) for a, b in shared]
    estimates = [estimate for each in rows.values() for _, _, estimate in each]
    drift = 0.0
    if not paired:
        # Most kernels don't change, so how much they scatter shows how much runs differ.
        scatter = (
            stats.median_abs_deviation([e.value for e in estimates], scale="normal")
            if len(estimates) >= 8
            else 0
        )
        drift = max(LEAST_DRIFT, float(scatter))
        for estimate in estimates:
            estimate.error = math.hypot(estimate.error, drift)
    tests = len(estimates) + 1
    kernels = [
        _kernel(entry, rows.get(entry[2] or "", []), tests, threshold)
        for entry in measured
    ]
    sides = [entry[1] for entry in measured], [entry[3] for entry in measured]
    devices = [
        sorted({r["environment"].get("device") for r in side if r} - {None})
        for side in sides
    ]
    warnings = []
    if all(devices) and devices[0] != devices[1]:
        warnings.append(
            f"The two sides ran on different devices: {', '.join(devices[0])} and {', '.join(devices[1])}."
        )
    if estimates and not paired:
        warnings.append(
            "Separate runs can differ by more than their own times show. Compare two folders to be sure."
        )
    model = _model(measured, rows, drift)
    judged = model.judged(tests, threshold) if model else None
    return {
        "format": COMPARE_FORMAT,
        "threshold": threshold,
        "devices": {"old": devices[0], "new": devices[1]},
        "warnings": warnings,
        "summary": dict(Counter(kernel["verdict"] for kernel in kernels)),
        "regressed": any(
            each["verdict"] in REGRESSIONS
            for each in [*kernels, *filter(None, [judged])]
        ),
        "model": judged,
        "kernels": kernels,
    }


def _key(row: Record) -> tuple[int, str]:
    return row["case"], str(list(row["variables"].values()))


def _kernel(
    entry: tuple[str | None, Record | None, str | None, Record | None],
    rows: list[tuple[Record, Record, Estimate]],
    tests: int,
    threshold: float,
) -> Record:
    old_name, old, new_name, new = entry
    samples = [
        {
            "variables": b["variables"],
            "old_seconds": a["median"],
            "new_seconds": b["median"],
        }
        | e.judged(tests, threshold)
        for a, b, e in rows
    ]
    record: Record = {"old": old_name, "new": new_name, "samples": samples}
    if not old_name or not new_name or not old or not new:
        return record | {"verdict": "removed" if old_name else "added"}
    if (
        samples
    ):  # a kernel is as bad as its worst sample; among equals, the one that costs most
        order = ["slower", "faster", "too noisy to tell", "same"]
        return record | min(
            samples, key=lambda s: (order.index(s["verdict"]), -s["new_seconds"])
        )
    verdicts = {
        ("passed", "failed"): "now fails",
        ("failed", "passed"): "fixed",
        ("failed", "failed"): "still fails",
    }
    error = (
        new["error"] or old["error"] or "the two sides have no timed sample in common"
    )
    return record | {
        "verdict": verdicts.get((old["status"], new["status"]), "not compared"),
        "error": error,
    }


def _model(
    measured: Measured,
    rows: dict[str, list[tuple[Record, Record, Estimate]]],
    drift: float,
) -> Estimate | None:
    """Total weight x time, over the kernels on both sides, at the sizes that `run` ranks at."""
    results = [
        new | {"script": name, "measurements": [b for _, b, _ in rows[name]]}
        for _, _, name, new in measured
        if name and new and rows.get(name)
    ]
    parts = [
        (
            a["weight"] * a["median"],
            b["weight"] * a["median"] * math.exp(estimate.value),
            estimate,
        )
        for group in rank(results)
        for kernel in group["kernels"]
        for a, b, estimate in rows[kernel["script"]]
        if b["variables"].items() <= group["variables"].items()
    ]
    before, after = sum(part[0] for part in parts), sum(part[1] for part in parts)
    if not before or not after:
        return None
    error = math.hypot(*(time / after * estimate.error for _, time, estimate in parts))
    return Estimate(
        math.log(after / before), max(error, drift), min(e.freedom for _, _, e in parts)
    )
