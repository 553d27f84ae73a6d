"""Whether the kernel fails here as it did where this script was made"""

from __future__ import annotations

from .trial import AFTER_RUN, Record


def compare_with_expected(script: Record, result: Record) -> None:
    if not (expected := script.get("EXPECTED_FAILURE")):
        return
    stage, rows = expected["stage"], result["measurements"]
    got_past = {
        "run": any(row["times"] for row in rows),
        "check": any(row["check"] == "matched" for row in rows),
    }.get(stage, any(build["compiled"] for build in result["builds"]))
    outcome = "doesn't fail here" if got_past else "not tested here"
    if result["status"] == "failed":
        text = " ".join([*result["error"].split(), *result.get("traceback", [])[-1:]])
        alike = result["stage"] == stage and all(p in text for p in expected["phrases"])
        outcome = "same failure" if alike else "another failure"
    version = script.get("RECORDED_TVM", {}).get("tvm")
    recorded = f"under TVM {version} it failed at stage {stage}: {expected['error']}"
    result["expected"] = {"outcome": outcome, "recorded": recorded}


AFTER_RUN.append(compare_with_expected)
