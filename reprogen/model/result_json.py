"""A Result to JSON's plain data and back."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from .result import Measurement, Result
from .validation import validated

Json = dict[str, Any]


def result_from_json(data: Any) -> Result:
    """Raises a ValueError that says what is missing or of the wrong type."""
    if isinstance(data, dict) and isinstance(rows := data.get("measurements"), list):
        data = data | {
            "doing": data.get("while"),
            "measurements": [_with_timing(row) for row in rows],
        }
    return validated(data, Result)


def _with_timing(row: Any) -> Any:
    """A file has a measurement's times among its other keys."""
    timed = isinstance(row, dict) and row.get("times")
    return row | {"timing": row} if timed else row


def result_to_json(result: Result) -> Json:
    """Every key is written. One that doesn't apply is null."""
    data, target = asdict(result), result.environment.target
    data["while"] = data.pop("doing")
    data["environment"]["target_kind"] = target and target.kind.value
    data["measurements"] = [_measurement(row) for row in result.measurements]
    data["extra_samples"] = [_measurement(row) for row in result.extra_samples]
    return data


def _measurement(row: Measurement) -> Json:
    data = asdict(row)
    timing = data.pop("timing") or {"times": []}
    return data | timing
