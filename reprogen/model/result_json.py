"""A Result to JSON's plain data and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Container
from enum import Enum
from typing import Any

from .result import Build, Environment, Measurement, Result
from .validation import validated

Json = dict[str, Any]

# Keys that are written even if they are null.
_OF_RESULT = {"model", "relax_func", "prim_func", "func_hash", "stage", "error"}
_OF_BUILD = {"applied", "stage", "error"}
_OF_HAZARD = {"buffer", "memory"}
_OF_TIMING = {"flops", "gb_per_s", "gflop_per_s", "peak_gb_per_s", "peak_gflop_per_s"}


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
    data = fields_as_json(result, _OF_RESULT)
    if "doing" in data:
        data["while"] = data.pop("doing")
    if not result.script:
        del data["script"]
    if result.hazards:
        data["hazards"] = [fields_as_json(each, _OF_HAZARD) for each in result.hazards]
    return data | {
        "environment": _environment(result.environment),
        "builds": [_build(build) for build in result.builds],
        "measurements": [_measurement(row) for row in result.measurements],
        "extra_samples": [_measurement(row) for row in result.extra_samples],
    }


def _environment(about: Environment) -> Json:
    nullable = {"named_target", "gpu"}
    if about.tvm:
        nullable |= {"tvm_commit"}
    if not about.target:
        return fields_as_json(about, nullable)
    nullable |= {"arch", "device"}
    if not about.on_cpu:
        nullable |= {"compiler", "driver"}
    return fields_as_json(about, nullable) | {"target_kind": about.target.kind.value}


def _build(build: Build) -> Json:
    return fields_as_json(build, _OF_BUILD)


def _measurement(row: Measurement) -> Json:
    data = fields_as_json(row, {"reason", "reference"})
    data.pop("timing", None)
    return data | (
        fields_as_json(row.timing, _OF_TIMING) if row.timing else {"times": []}
    )


def fields_as_json(value: Any, nullable: Container[str] = ()) -> Json:
    """A dataclass's fields. One that is None is left out, unless `nullable` names it."""
    return {
        field.name: _plain(item)
        for field in dataclasses.fields(value)
        if (item := getattr(value, field.name)) is not None or field.name in nullable
    }


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return fields_as_json(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    return str(value) if isinstance(value, str) else value
