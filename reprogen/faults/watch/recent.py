"""What is known of the last few of some kind of TVM object."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Recent(Generic[_T]):
    """It holds each object, so that no other one can get its address."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[int, tuple[Any, _T]] = OrderedDict()

    def put(self, key: Any, value: _T) -> None:
        self._entries[key.__chandle__()] = key, value
        self._entries.move_to_end(key.__chandle__())
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

    def get(self, key: Any) -> _T | None:
        entry = self._entries.get(key.__chandle__())
        return entry[1] if entry else None

    def latest_first(self) -> list[_T]:
        return [value for _, value in reversed(list(self._entries.values()))]
