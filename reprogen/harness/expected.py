"""Whether the kernel fails here as it did where this script was made"""

from __future__ import annotations

from .isolating import has_phrases
from .trial import AFTER_RUN, Record


def compare_with_expected(script: Record, result: Record) -> None:
    if not (expected := script.get("EXPECTED_FAILURE")):
        return
    stage = expected["stage"]
    outcome = "doesn't fail here" if got_past(script, result) else "not tested here"
    if result["status"] == "failed":
        alike = has_phrases(
            expected["phrases"], result["error"], result.get("traceback")
        )
        alike &= result["stage"] == stage
        outcome = "same failure" if alike else "another failure"
    version = script.get("RECORDED_TVM", {}).get("tvm")
    recorded = f"under TVM {version} it failed at stage {stage}: {expected['error']}"
    result["expected"] = {"outcome": outcome, "recorded": recorded}


def got_past(script: Record, result: Record) -> bool:
    """Whether the step that failed has succeeded, for that target, schedule and size."""
    expected, schedule = script["EXPECTED_FAILURE"], script["SCHEDULE"]
    if result["environment"].get("target_kind") != expected["target_kind"]:
        return False
    if expected["stage"] not in ("run", "check"):
        return any(b["compiled"] for b in result["builds"] if b["schedule"] == schedule)
    passed = [
        row["variables"].items()
        for row in result["measurements"]
        if row["schedule"] == schedule
        and (row["ran"] if expected["stage"] == "run" else row["check"] == "matched")
    ]
    tuned_at = script.get("TUNED_AT", {}).get(schedule)
    samples = [tuned_at] if tuned_at else script["SAMPLES"]
    return all(any(sizes <= each.items() for sizes in passed) for each in samples)


AFTER_RUN.append(compare_with_expected)
