"""The last few calls of the VM's functions that could be made again."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

from ..diagnosis.history import Build, Run
from ..diagnosis.tensors import bytes_of, is_tensor, is_tuple, tensors_in
from ..engine.graphs import to_arrays
from .tally import Allowance

_MOST_HELD, _MOST_HELD_BYTES = 4, 1 << 30
_MOST_COPIED, _LARGEST_COPY = 64, 1 << 20


class KeptRuns:
    """Small tensors are copied while there is time for it. Others are only held."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self.count = allowance, 0
        self._held: dict[object, Run] = {}
        self._copied: deque[Run] = deque(maxlen=_MOST_COPIED)

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def on_a_gpu(self) -> bool:
        return any(not run.build.target.is_cpu for run in self._all())

    def start(self, build: Build, function: str, key: object, args: Any) -> Run:
        """One that is only held takes the place of an earlier one with the same key."""
        self.count += 1
        run = Run(build, function, args, self.count)
        self._held.pop((build, key), None)
        if self.allowance.has_time() and _size(args) <= _LARGEST_COPY:
            with self.allowance.timing():
                run.inputs, run.is_copy = [_as_input(each) for each in args], True
            self._copied.append(run)
        else:
            self._hold(key, run)
        return run

    def finish(self, run: Run, key: object, result: Any) -> None:
        run.outputs = result
        if not run.is_copy:
            return
        if is_plain([result]) and _size([result]) <= _LARGEST_COPY:
            with self.allowance.timing():
                run.outputs = to_arrays(result)
        elif run in self._copied:
            self._copied.remove(run)
            self._hold(key, run)

    def as_arrays(self) -> tuple[list[Run], list[str]]:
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

    def _all(self) -> list[Run]:
        return [*self._held.values(), *self._copied]

    def _hold(self, key: object, run: Run) -> None:
        self._held[run.build, key] = run
        if len(self._held) > _MOST_HELD:
            del self._held[next(iter(self._held))]


def _size(values: Any) -> int:
    return sum(bytes_of(tensor) for each in values for tensor in tensors_in(each))


def is_plain(values: Any) -> bool:
    """Whether they are tensors, shapes, numbers and tuples of those, with no state."""
    return all(
        (
            is_plain(each)
            if is_tuple(each)
            else is_tensor(each) or isinstance(each, int | float | tuple)
        )
        for each in values
    )


def _as_input(value: Any) -> Any:
    if is_tuple(value):
        return [_as_input(each) for each in value]
    if isinstance(value, tuple):
        return tuple(value)
    return value.numpy() if is_tensor(value) else value
