"""The last few calls of the VM's functions that could be made again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..diagnosis.history import Run
from ..diagnosis.tensors import bytes_of, is_tensor, is_tuple, tensors_in
from ..engine.graphs import to_arrays

_MOST_RUNS = 4
_MOST_BYTES = 1 << 30


class KeptRuns:
    """It holds their tensors and copies none."""

    def __init__(self) -> None:
        self._runs: dict[object, Run] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def on_a_gpu(self) -> bool:
        return any(not run.build.target.is_cpu for run in self._runs.values())

    def keep(self, key: object, run: Run) -> Run:
        """It takes the place of an earlier run of that build with the same key."""
        self._runs.pop((run.build, key), None)
        self._runs[run.build, key] = run
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]
        return run

    def as_arrays(self) -> tuple[list[Run], list[str]]:
        """The runs, the latest first; and what is left out."""
        runs, gaps, room = [], [], _MOST_BYTES
        for run in reversed(self._runs.values()):
            if not run.failure and not is_plain([run.outputs]):
                continue  # it makes an object, such as a cache
            size = sum(bytes_of(t) for each in run.inputs for t in tensors_in(each))
            if size > room:
                gaps.append(f"the inputs of {run.function} were too large to keep")
                continue
            try:
                inputs = [_as_input(each) for each in run.inputs]
                outputs = None if run.failure else to_arrays(run.outputs)
            except Exception as error:  # after a fault, a GPU gives nothing back
                gaps.append(f"the inputs of {run.function} can't be read: {error}")
                continue
            room -= size
            runs.append(replace(run, inputs=inputs, outputs=outputs))
        return runs, gaps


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
