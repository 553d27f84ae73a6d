"""A small ONNX model as Python source. Its weights stay outside, to be replaced."""

from __future__ import annotations

import contextlib
import re
import textwrap
from dataclasses import replace
from typing import Any

from ...model.graph import Node
from .onnx_graphs import nodes_in

_SOURCE = """\
import onnx
from tvm.relax.frontend.onnx import from_onnx

def node_model(inputs, weights):
    model = {model}
{weights}    return model

def imported(inputs, weights):
    return from_onnx(node_model(inputs, weights){forced})
"""
_WEIGHTS = """\
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, f"w{n}") for n, a in enumerate(weights))
"""


def source_of(model: Any, has_weights: bool, forced_opset: int | None) -> str:
    return _SOURCE.format(
        model=_spelled(model),
        weights=_WEIGHTS if has_weights else "",
        forced=f", opset={forced_opset}" if forced_opset else "",
    )


def refitted(node: Node, scope: dict[str, Any]) -> Node:
    """With the sizes that its inputs have now. `scope` holds what its source defines."""
    model = scope["node_model"](node.inputs, node.weights)
    del model.graph.initializer[:]
    for declared, array in zip(model.graph.input, node.inputs, strict=False):
        dims = declared.type.tensor_type.shape.dim
        for dim, size in zip(dims, array.shape, strict=True):
            if dim.HasField("dim_value"):
                dim.dim_value = size
    forced = re.search(r"weights\), opset=(\d+)", node.source)
    opset = int(forced[1]) if forced else None
    return replace(node, source=source_of(model, bool(node.weights), opset))


def _spelled(model: Any) -> str:
    """An expression for the model: in ONNX's own syntax, unless that loses something."""
    import onnx
    from google.protobuf import text_format

    with contextlib.suppress(Exception):  # ONNX's printer and parser have gaps
        _unpack_tensors(model)
        text = re.sub(
            r"(?s)^<\s+(.*?),\s+(.*?)\s+>", r"<\1, \2>", onnx.printer.to_text(model)
        )
        is_plain = text.isascii() and "\\" not in text and '"""' not in text
        if is_plain and _meaning(onnx.parser.parse_model(text)) == _meaning(model):
            lines = textwrap.indent(text.strip(), "    ").replace(" \n", "\n")
            return f'onnx.parser.parse_model("""\n{lines}""")'
    text = text_format.MessageToString(model, as_one_line=True)
    return f'onnx.load_model_from_string({text!r}, "textproto")'


def _unpack_tensors(model: Any) -> None:
    """The parser gives no tensor as raw bytes."""
    from onnx import helper, numpy_helper

    nodes = (inner for node in model.graph.node for inner in nodes_in(node))
    for tensor in (a.t for node in nodes for a in node.attribute if a.t.raw_data):
        values = numpy_helper.to_array(tensor).ravel()
        tensor.CopyFrom(helper.make_tensor("", tensor.data_type, tensor.dims, values))


def _meaning(model: Any) -> str:
    """The parser fills in empty fields, which then count as being there."""
    return re.sub(r'(?m)^ *\w+: ""\n|^ *type \{\s*\}\n', "", str(model))
