"""Plain data from a file or a worker, checked against a model class."""

from __future__ import annotations

from typing import Any, TypeVar

_T = TypeVar("_T")


def validated(value: object, kind: type[_T]) -> _T:
    """Raises a ValueError that says which field is missing or of the wrong type."""
    import msgspec  # not at the top: a user's own Python doesn't have it

    try:
        return msgspec.convert(value, kind, dec_hook=_of_own_class)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _of_own_class(kind: type, value: object) -> Any:
    if isinstance(value, kind):
        return value
    if issubclass(kind, str) and isinstance(value, str):
        return kind(value)
    raise TypeError(f"Expected `str`, got `{type(value).__name__}`")
