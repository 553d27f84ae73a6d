"""A kernel's stored inputs, kept in step with a kernel or a sample that has shrunk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...kernel.analysis.flow import flow_of
from ...kernel.inputs.fills import guess_fills
from ...kernel.inputs.supplied import Supplied
from ...kernel.ir.reader import read_kernel
from ...model.formulas import evaluate
from ...model.reproducer import Reproducer
from ...script.supplied import pack_arrays, supplied_arrays
from ...system.writing import write_files
from .cropping import cropped


class StoredValues:
    def __init__(self, script: Path, is_private: bool = False) -> None:
        """Each candidate's file of values goes beside `script`, in a scratch folder."""
        self.script, self.is_private = script, is_private

    def of(self, reproducer: Reproducer) -> Supplied:
        return (
            supplied_arrays(reproducer.inputs, self.script) if reproducer.inputs else {}
        )

    def fitted(self, candidate: Reproducer) -> Iterator[Reproducer]:
        """With the start of each array that it still has a use for, then with the end."""
        if not (arrays := self.of(candidate)):
            yield candidate
            return
        [case], [sizes] = candidate.pair.cases, candidate.samples
        function = read_kernel(candidate.pair.kernel)
        fills = guess_fills(flow_of(function, case), case, sizes)
        shapes = {
            param.name: [evaluate(dim, sizes) for dim in arg.shape or ()]
            for param, arg in zip(function.parameters, case.args, strict=True)
            if param.name in arrays and param.name in fills.ranges
        }
        if not shapes:
            yield replace(candidate, inputs=None)
            return
        for from_the_end in (False, True):
            kept = {
                n: cropped(arrays[n], shape, from_the_end)
                for n, shape in shapes.items()
            }
            # An index that no longer fits its table would be another failure.
            for name in fills.indices & kept.keys():
                low, high = (evaluate(end, sizes) for end in fills.ranges[name])
                if not low <= kept[name].min() <= kept[name].max() <= high:
                    return
            yield self.holding(candidate, kept)

    def holding(self, reproducer: Reproducer, arrays: Supplied) -> Reproducer:
        stored, beside = pack_arrays(arrays, "values")
        for content in beside.values():
            stored = replace(stored, file=f"{stored.sha256}.npz")
            write_files({self.script.with_name(str(stored.file)): content})
        return replace(reproducer, inputs=stored)

    def named_for(
        self, reproducer: Reproducer, script_name: str
    ) -> tuple[Reproducer, dict[str, bytes]]:
        """With its values as that script holds them. Part of a secret is still secret."""
        if not reproducer.inputs:
            return reproducer, {}
        stored, beside = pack_arrays(self.of(reproducer), script_name, self.is_private)
        return replace(reproducer, inputs=stored), beside
