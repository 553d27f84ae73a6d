"""Whether it fails here as it did where this script was made"""

from __future__ import annotations

from ..samples import Sizes
from ..trial import Record


def compare_with_expected(
    result: Record, expected: Record, version: str, schedule: str, samples: list[Sizes]
) -> None:
    """It failed under that version of TVM, with that schedule, at those samples."""
    if result["status"] == "failed":
        is_same = is_the_same_failure(result, expected)
        outcome = "same failure" if is_same else "another failure"
    elif result["builds"][0]["schedule"] == schedule and got_past(
        result, expected, samples
    ):
        outcome = "doesn't fail here"
    else:
        outcome = "not tested here"
    stage = f" at stage {expected['stage']}" if expected["stage"] else ""
    recorded = f"under TVM {version} it failed{stage}: {expected['error']}"
    result["expected"] = {"outcome": outcome, "recorded": recorded}


def is_the_same_failure(result: Record, expected: Record) -> bool:
    last_frame = result.get("traceback", [])[-1:]  # it stands in for a missing message
    text = " ".join(result["error"].split() + last_frame)
    is_alike = all(phrase in text for phrase in expected["phrases"])
    return is_alike and expected["stage"] in (None, result["stage"])


def got_past(result: Record, expected: Record, samples: list[Sizes]) -> bool:
    """Whether the step that failed has succeeded, for that kind of target and size."""
    stage, rows = expected["stage"], result["measurements"]
    if result["environment"].get("target_kind") != expected["target_kind"]:
        return False
    if stage == "check":
        rows = [row for row in rows if row["check"] == "matched"]
    elif stage not in ("run", None):
        return bool(result["builds"][0]["compiled"])
    passed = [row["variables"].items() for row in rows if row["ran"]]
    return all(any(sizes <= each.items() for sizes in passed) for each in samples)
