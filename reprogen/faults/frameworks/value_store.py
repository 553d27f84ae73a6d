"""Every value of a model's run, without all of them being in memory."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LARGEST_IN_MEMORY = 1 << 16  # bytes


@dataclass(frozen=True)
class _Stored:
    path: Path
    shape: tuple[int, ...]
    dtype: Any


class ValueStore(Mapping[str, Any]):
    """By name. A value is an array, as a rule, and a large one lies in a file."""

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._files = 0
        self._entries: dict[str, Any] = {}

    def __setitem__(self, name: str, value: Any) -> None:
        if getattr(value, "nbytes", 0) > _LARGEST_IN_MEMORY:
            path = self._folder / str(self._files)
            self._files += 1
            path.write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
            value = _Stored(path, value.shape, value.dtype)
        self._entries[name] = value

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        is_stored = isinstance(entry, _Stored)
        return pickle.loads(entry.path.read_bytes()) if is_stored else entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def type_of(self, name: str) -> tuple[str, tuple[int, ...]] | None:
        """An array's dtype and shape, without reading it."""
        entry: Any = self._entries.get(name)
        return (entry.dtype.name, entry.shape) if hasattr(entry, "shape") else None
