"""Small things about ONNX's nodes and types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...frontend.sources.imports import OnnxSettings

_IR_VERSION = 10  # the newest that every ONNX Runtime of use reads


def graphs_in(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nodes_in(node: Any) -> Iterator[Any]:
    """Itself, and then those of its branches or its body."""
    yield node
    for graph in graphs_in(node):
        for inner in graph.node:
            yield from nodes_in(inner)


def inputs_of(node: Any) -> list[str]:
    """With the values that its branches or its body read from around it."""
    names = [*filter(None, node.input)]
    for graph in graphs_in(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in inputs_of(inner)]
        names += [n for n in [*read, *(o.name for o in graph.output)] if n not in own]
    return list(dict.fromkeys(names))


def type_of_value(value: Any, dims: Sequence[int | str | None] | None = None) -> Any:
    """Of an array, or of a list of arrays."""
    from onnx import helper

    if isinstance(value, list):
        item = type_of_value(value[0], [None] * value[0].ndim)
        return helper.make_sequence_type_proto(item)
    dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(dtype, value.shape if dims is None else dims)


def model_of(
    nodes: Sequence[Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    settings: OnnxSettings,
) -> Any:
    """With those of the whole model's opsets and functions that the nodes use."""
    from onnx import helper

    defined = {(f.domain, f.name): f for f in getattr(settings.whole, "functions", ())}
    every, functions = [inner for node in nodes for inner in nodes_in(node)], []
    for node in every:  # which grows, since a function may call another
        if function := defined.pop((node.domain, node.op_type), None):
            functions.append(function)
            every += [inner for each in function.node for inner in nodes_in(each)]
    domains = sorted({"", *(node.domain for node in every)} - {"ai.onnx"})
    opsets = [helper.make_opsetid(d, settings.opsets.get(d, 1)) for d in domains]
    graph = helper.make_graph(nodes, "part", inputs, outputs)
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, functions=functions
    )
