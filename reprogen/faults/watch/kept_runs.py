"""The last few calls of the VM's functions that could be made again."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from ...harness.helpers.relax import to_arrays
from ..diagnose.history import BuiltModule, FunctionRun
from ..diagnose.tensors import bytes_of, is_tensor, is_tuple, tensors_in
from .tally import Allowance

# Holding a tensor keeps the program from freeing it, and copying takes its time.
_MOST_HELD, _MOST_HELD_BYTES = 4, 1 << 30
_MOST_COPIED, _MOST_COPIED_BYTES = 64, 256 << 20
_LARGEST_COPY = 64 << 20  # of one call's inputs, and again of its outputs


class KeptRuns:
    """Tensors are copied while there is time and room for it. Others are only held."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self.count = allowance, 0
        self._held: dict[object, FunctionRun] = {}
        self._copied: dict[FunctionRun, int] = {}
        """With their sizes in bytes, the oldest first."""

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def on_a_gpu(self) -> bool:
        return any(not run.build.target.is_cpu for run in self._all())

    def start(
        self, build: BuiltModule, function: str, key: object, args: Any
    ) -> FunctionRun:
        """One that is only held takes the place of an earlier one with the same key."""
        self.count += 1
        run = FunctionRun(build, function, args, self.count)
        self._held.pop((build, key), None)
        if self.allowance.has_time():
            # A function takes its inputs first, and weights, which don't change, last.
            totals = itertools.accumulate(_size([each]) for each in args)
            count = sum(total <= _LARGEST_COPY for total in totals)
            with self.allowance.timing():
                run.inputs = [*map(_as_input, args[:count]), *args[count:]]
            run.is_copy = count == len(args)
        if run.is_copy:
            self._copied[run] = _size(args)
        else:
            self._hold(key, run)
        return run

    def finish(self, run: FunctionRun, key: object, result: Any) -> None:
        run.outputs = result
        if run not in self._copied:
            return
        if is_plain([result]) and (size := _size([result])) <= _LARGEST_COPY:
            with self.allowance.timing():
                run.outputs = to_arrays(result)
            self._copied[run] += size
        else:
            del self._copied[run]
            run.is_copy = False
            self._hold(key, run)
        copied = self._copied
        while len(copied) > _MOST_COPIED or sum(copied.values()) > _MOST_COPIED_BYTES:
            del copied[next(iter(copied))]

    def as_arrays(self) -> tuple[list[FunctionRun], list[str]]:
        """The runs, the latest first; and what is left out."""
        runs, gaps, room = [], [], _MOST_HELD_BYTES
        for run in sorted(self._all(), key=lambda each: -each.number):
            is_fetched = isinstance(run.outputs, list) or run.failure
            if not is_fetched and not is_plain([run.outputs]):
                continue  # it makes an object, such as a cache
            if (size := _size(run.inputs)) > room:
                gaps.append(f"the inputs of {run.function} were too large to keep")
                continue
            try:
                inputs = [_as_input(each) for each in run.inputs]
                outputs = run.outputs if is_fetched else to_arrays(run.outputs)
            except Exception as error:  # after a fault, a GPU gives nothing back
                gaps.append(f"the inputs of {run.function} can't be read: {error}")
                continue
            room -= size
            runs.append(replace(run, inputs=inputs, outputs=outputs))
        return runs, gaps

    def _all(self) -> list[FunctionRun]:
        return [*self._held.values(), *self._copied]

    def _hold(self, key: object, run: FunctionRun) -> None:
        self._held[run.build, key] = run
        if len(self._held) > _MOST_HELD:
            del self._held[next(iter(self._held))]


def _size(values: Any) -> int:
    return sum(bytes_of(tensor) for each in values for tensor in tensors_in(each))


def is_plain(values: Any) -> bool:
    """Whether they are tensors, shapes, numbers, None and tuples of those, with no state."""
    return all(
        (
            is_plain(each)
            if is_tuple(each)
            else is_tensor(each) or isinstance(each, int | float | tuple | None)
        )
        for each in values
    )


def _as_input(value: Any) -> Any:
    if is_tuple(value):
        return [_as_input(each) for each in value]
    if isinstance(value, tuple):
        return tuple(value)
    return value.numpy() if is_tensor(value) else value
