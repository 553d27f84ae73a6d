"""One node of an ONNX model, as the source of a model of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...frontend.sources.imports import ONNX, Import
from ...model.graph import Array, Node
from .framework import Alone, Operator, Values

IR_VERSION = 10  # the newest that every ONNX Runtime of use reads
_GIVES_A_SHAPE = {
    *["shape", "output_shape", "image_shape", "block_shape", "size", "sizes", "scales"],
    *["axis", "axes", "starts", "ends", "steps", "pads", "repeats", "split"],
    *["K", "k", "depth", "roi"],
}
"""Inputs, as ONNX's schemas name them."""
_SOURCE = """\
import onnx
from onnx import helper, numpy_helper


def node_model(inputs, weights):
    node = {node}
    typed = [
        helper.make_tensor_value_info(f"x{{n}}", helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for n, a in enumerate(inputs)
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    stored = [numpy_helper.from_array(a, f"w{{n}}") for n, a in enumerate(weights)]
    graph = helper.make_graph([node], "node", typed, outputs, stored)
    return helper.make_model(graph, opset_imports=[{opsets}], ir_version={ir_version})


def imported(inputs, weights):
    from tvm.relax.frontend.onnx import from_onnx

    return from_onnx(node_model(inputs, weights){forced})
"""


def inputs_of(node: Any) -> list[str]:
    """With the values that its branches or its body read from around it."""
    names = [*filter(None, node.input)]
    for graph in _graphs_in(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in inputs_of(inner)]
        names += [n for n in [*read, *(o.name for o in graph.output)] if n not in own]
    return list(dict.fromkeys(names))


def cut_out(
    operator: Operator, values: Values, constant: Mapping[str, bool], imported: Import
) -> Alone:
    import onnx

    original = operator.node
    domain = "" if original.domain == "ai.onnx" else original.domain
    node = onnx.helper.make_node(
        operator.name, original.input, original.output, domain=domain or None
    )
    node.attribute.extend(original.attribute)
    weights = {name: values[name] for name in operator.inputs if constant[name]}
    weights |= _take_out_constants(node)
    inputs = [name for name in operator.inputs if not constant[name]]
    renamed = {name: f"x{n}" for n, name in enumerate(inputs)}
    renamed |= {name: f"w{n}" for n, name in enumerate(weights)}
    _rename(node, renamed)
    node.output[:] = [
        name and f"y{operator.outputs.index(name)}" for name in node.output
    ]
    opsets = {each: imported.opsets.get(each, 1) for each in ("", domain)}
    source = _SOURCE.format(
        node=_spelled(node),
        opsets=", ".join(f"helper.make_opsetid({d!r}, {v})" for d, v in opsets.items()),
        ir_version=IR_VERSION,
        forced=f", opset={imported.forced_opset}" if imported.forced_opset else "",
    )
    return Alone(
        Node(ONNX, source, tuple(weights.values())),
        [values[name] for name in inputs],
        tuple(values[name] for name in _shape_inputs(original, opsets[domain])),
    )


def _graphs_in(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _take_out_constants(node: Any) -> dict[str, Array]:
    """Those of its branches. As weights they can be replaced; as source they couldn't."""
    from onnx import numpy_helper
    from onnx.reference import ReferenceEvaluator

    found: dict[str, Array] = {}
    for graph in _graphs_in(node):
        own = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        del graph.initializer[:]
        for inner in list(graph.node):
            if inner.op_type == "Constant":
                [own[inner.output[0]]] = ReferenceEvaluator(inner).run(None, {})
                graph.node.remove(inner)
            else:
                own |= _take_out_constants(inner)
        # Two branches may use one name, and a branch must make its own outputs.
        unique = {name: f"{name}/{len(found)}" for name in own}
        for inner in graph.node:
            _rename(inner, unique)
        for name in own.keys() & {each.name for each in graph.output}:
            graph.node.add(op_type="Identity", input=[unique[name]], output=[name])
        found |= {unique[name]: array for name, array in own.items()}
    return found


def _rename(node: Any, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    node.ClearField("doc_string")  # an exporter puts its stack trace there
    node.ClearField("metadata_props")
    for graph in _graphs_in(node):
        graph.ClearField("doc_string")
        for inner in graph.node:
            _rename(inner, names)


def _shape_inputs(node: Any, opset: int) -> list[str]:
    import onnx

    if node.op_type == "ConstantOfShape":  # whose one input is called "input"
        return list(node.input)
    try:
        formal = onnx.defs.get_schema(node.op_type, opset, node.domain).inputs
    except onnx.defs.SchemaError:
        return []
    pairs = zip(formal, node.input, strict=False)
    return [name for role, name in pairs if name and role.name in _GIVES_A_SHAPE]


def _spelled(node: Any) -> str:
    """An expression for the node: in ONNX's own syntax, unless that loses something."""
    import onnx

    with contextlib.suppress(Exception):  # older releases have no such functions
        text = onnx.printer.to_text(node).strip()
        back = onnx.parser.parse_node(text)
        parts = "input", "output", "attribute", "domain"
        if all(list(getattr(back, p)) == list(getattr(node, p)) for p in parts):
            return f"onnx.parser.parse_node({text!r})"
    return f"onnx.NodeProto.FromString({node.SerializeToString()!r})"
