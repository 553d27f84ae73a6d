"""Counts the calls of one compiled module's kernels, and copies the arguments of a few."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from ...model.captured import BuiltKernel, CallKey, KernelCall, Signature
from ..diagnose.tensors import bytes_of, is_tensor, signature_of

# These keep the watch from costing the program much memory or time.
_MOST_KEYS = 20_000
_MOST_SIGNATURES = 8  # of one kernel, with copies
_LARGEST_TABLE = 1 << 20
_MOST_BYTES = 256 << 20
_SHARE_OF_TIME = 0.03


class Copying(Enum):
    """Which arguments of a kernel's call are to be copied."""

    NOTHING = auto()
    TABLES = auto()
    """The small integer tensors."""
    EVERYTHING = auto()


class Allowance:
    """The memory and time that a process may spend on copies."""

    def __init__(self) -> None:
        self.bytes_left = _MOST_BYTES
        self.start, self.seconds_used = time.monotonic(), 0.0

    def has_time(self) -> bool:
        return self.seconds_used < _SHARE_OF_TIME * (time.monotonic() - self.start)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.seconds_used += time.monotonic() - began

    def copies(self, args: Any, floats: bool) -> list[Any]:
        with self.timing():
            return [a.numpy() if floats and is_tensor(a) else _table(a) for a in args]


@dataclass
class Profile:
    """What goes to the tool. It has no float of the program's."""

    kernels: list[BuiltKernel]
    """Empty for a module that was compiled elsewhere."""
    counts: Counter[CallKey]
    tables: list[KernelCall]
    """Calls with their integer tensors."""


@dataclass(eq=False)
class Tally:
    kernels: list[BuiltKernel]
    allowance: Allowance
    counts: Counter[CallKey] = field(default_factory=Counter)
    copied: dict[str, dict[Signature, list[KernelCall]]] = field(default_factory=dict)
    """By kernel and signature: the first call, and the last that there was time for."""
    too_large: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.by_name = {kernel.pair.prim_func: kernel for kernel in self.kernels}
        self._last_key: dict[str, CallKey] = {}

    def count(self, function: str | None, name: str, args: Any) -> CallKey:
        key = CallKey(function, name, signature_of(args))
        counted = key
        if len(self.counts) >= _MOST_KEYS and key not in self.counts:
            counted = self._last_key.get(name, key)
        self.counts[counted] += 1
        self._last_key[name] = counted
        return key

    def copy(self, key: CallKey, args: Any, floats: bool) -> KernelCall | None:
        """The call, if its floats were copied: then it wants its outputs too."""
        if not (kernel := self.by_name.get(key.kernel)):
            return None
        signatures = self.copied.setdefault(key.kernel, {})
        calls = signatures.get(key.signature, [])
        if calls and not (floats and calls[0].after and self.allowance.has_time()):
            return None
        if not calls and len(signatures) >= _MOST_SIGNATURES:
            return None
        if len(calls) < 2:  # else it takes the place of the last
            sizes = [bytes_of(arg) for arg in args if is_tensor(arg)]
            if floats and 2 * sum(sizes) > self.allowance.bytes_left:
                floats = False
                if not calls:
                    self.too_large.add(key.kernel)
            tables = sum(size for size in sizes if size <= _LARGEST_TABLE)
            needed = 2 * sum(sizes) if floats else tables
            if (calls and not floats) or needed > self.allowance.bytes_left:
                return None
            self.allowance.bytes_left -= needed
        call = KernelCall(kernel, key.signature, self.allowance.copies(args, floats))
        signatures[key.signature] = [*calls[:1], call]
        return call if floats else None

    def whole_calls(self) -> list[KernelCall]:
        groups = (calls for each in self.copied.values() for calls in each.values())
        return [call for calls in groups for call in calls if call.after]

    def profile(self) -> Profile:
        firsts = (calls[0] for each in self.copied.values() for calls in each.values())
        tables = [
            KernelCall(
                call.kernel, call.signature, [*map(_without_floats, call.before)]
            )
            for call in firsts
        ]
        return Profile(self.kernels, self.counts, tables)


def _table(arg: Any) -> Any:
    is_table = is_tensor(arg) and "int" in str(arg.dtype)
    return arg.numpy() if is_table and bytes_of(arg) <= _LARGEST_TABLE else None


def _without_floats(array: Any) -> Any:
    is_table = array is not None and "int" in array.dtype.name
    return array if is_table and array.nbytes <= _LARGEST_TABLE else None
