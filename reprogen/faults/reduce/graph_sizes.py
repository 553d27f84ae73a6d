"""Smaller tensors for a module or a node. A size shrinks wherever it stands."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...frontend.sources.imports import TORCH
from ...model.graph import MOST_AXES, Array, Graph, GraphReproducer, Node
from .cropping import cropped, smaller_sizes


@dataclass(frozen=True)
class _Shrinking:
    size: int
    smaller: int
    axis: int | None = None
    from_the_end: bool = False

    def of_array(self, array: Array) -> Array:
        if not hasattr(array, "shape"):
            return array
        if self.axis is None and _may_be_a_shape(array) and self.size in array:
            return np.where(array == self.size, self.smaller, array)
        if (
            array.dtype.kind in "iu"
            and array.size
            and self.smaller <= array.max() < self.size
        ):
            array = np.asarray(
                np.minimum(array, self.smaller - 1)
            )  # it may index that axis
        shape = [
            self.smaller if have == self.size and self.axis in (None, number) else have
            for number, have in enumerate(array.shape)
        ]
        return cropped(array, shape, self.from_the_end)

    def of_text(self, text: str) -> str:
        """Not as a part of a name or a float, nor as the index of a constant or an input."""
        number = rf"(?<![\w.])(?<![\]x]\[){self.size}(?![\w.])"
        return re.sub(number, str(self.smaller), text)

    def of_json(self, text: str) -> str:
        saved = json.loads(text)
        for holder, key in _integers(saved["nodes"]):
            if holder[key] == self.size:
                holder[key] = self.smaller
        return json.dumps(saved, separators=(",", ":")) + "\n"


def with_smaller_tensors(case: GraphReproducer) -> Iterator[GraphReproducer]:
    if case.node:
        return (replace(case, node=node) for node in _smaller_nodes(case.node))
    return _smaller_modules(case)


def _smaller_modules(case: GraphReproducer) -> Iterator[GraphReproducer]:
    """TVM refuses most misfits."""
    graph, call = case.graph, case.call
    if graph.is_json:
        sizes = {
            holder[key] for holder, key in _integers(json.loads(graph.text)["nodes"])
        }
    else:
        shapes = " ".join(re.findall(r"R\.Tensor\(\(([^)]*)\)", graph.text))
        sizes = {int(size) for size in re.findall(r"\b\d+\b", shapes)}
    sizes.update(size for array in case.given_arrays for size in array.shape)
    for size in sorted(sizes - {0, 1, 2}, reverse=True):
        for change in (_Shrinking(size, each) for each in smaller_sizes(size)):
            text = (change.of_json if graph.is_json else change.of_text)(graph.text)
            constants = tuple(map(change.of_array, graph.constants))
            own = call and replace(call, inputs=(*map(change.of_array, call.inputs),))
            yield replace(case, graph=Graph(text, constants), call=own)


def _smaller_nodes(node: Node) -> Iterator[Node]:
    """One size shrinks in all arrays, or one axis in the inputs."""
    arrays = *node.inputs, *node.weights
    axes = {(axis, size) for a in arrays for axis, size in enumerate(a.shape)}
    sizes = sorted({size for _, size in axes}, reverse=True)
    for axis, size in [*((None, size) for size in sizes), *sorted(axes)]:
        for smaller, from_the_end in itertools.product(
            smaller_sizes(size), (False, True)
        ):
            change = _Shrinking(size, smaller, axis, from_the_end)
            own = replace(node, inputs=tuple(map(change.of_array, node.inputs)))
            if axis is None:
                own = replace(own, weights=tuple(map(change.of_array, node.weights)))
            if axis is None and node.framework == TORCH:  # whose shapes are arguments
                yield replace(own, source=change.of_text(node.source))
            yield own


def _integers(nodes: list[Any]) -> list[tuple[Any, str]]:
    """Where TVM's JSON has each IntImm's value: from 0.27 on, in a node of its own."""
    fields = [node["data"] for node in nodes if node["type"] == "ir.IntImm"]
    apart = {n: node for n, node in enumerate(nodes) if node["type"] == "int"}
    if all(each["value"] in apart for each in fields):
        return [(apart[each["value"]], "data") for each in fields]
    return [(each, "value") for each in fields]


def _may_be_a_shape(array: Array) -> bool:
    return bool(array.dtype == "int64" and array.ndim == 1 and array.size <= MOST_AXES)
