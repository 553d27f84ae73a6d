"""A result of any command, made fit to leave this machine."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

from ..harness.anonymity import FREE_TEXT, anonymous

_T = TypeVar("_T")


def anonymised(report: _T) -> _T:
    """A copy whose messages name no folder, user or host. The terminal shows the original."""
    copy: _T = _copy(report, "")
    return copy


def _copy(value: Any, field: str) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in dataclasses.fields(value) if each.init)
        parts = {name: _copy(getattr(value, name), name) for name in names}
        return dataclasses.replace(value, **parts)
    if type(value) in (list, tuple):
        return type(value)(_copy(each, field) for each in value)
    return anonymous(value) if isinstance(value, str) and field in FREE_TEXT else value
