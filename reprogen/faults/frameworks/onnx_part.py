"""Some nodes of an ONNX model as a model of their own, with nothing private in its text."""

from __future__ import annotations

import contextlib
import copy
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.extract.adapter import dims_of, kind, tensor_of, type_of
from ...frontend.sources.imports import ONNX, Import
from ...model.graph import Array, Node
from .framework import Alone, Made, Operator, inputs_of_part, is_constant, is_numeric
from .onnx_graphs import graphs_in, model_of, nodes_in, type_of_value
from .onnx_source import source_of
from .parameters import dim_text
from .value_store import ValueStore

_GIVES_A_SHAPE = {
    *["shape", "output_shape", "image_shape", "block_shape", "size", "sizes"],
    *["axis", "axes", "starts", "ends", "steps", "pads", "repeats", "split"],
    *["K", "k", "depth"],
}
"""Inputs, as ONNX's schemas name them."""
_SCALES_A_SHAPE = ("scales", "roi", "depth")
_NAMES_A_CHOICE = ("activations", "nodes_modes")
"""Attributes that are lists of keywords."""
_MOST_SIZES = 12  # as in the pads of six axes. A longer list of integers may be data


def cut_out(
    part: Sequence[Operator],
    values: ValueStore,
    made: Made,
    imported: Import,
    is_open: bool,
    is_lacking: bool,
) -> Alone:
    """`is_lacking` says that TVM has no converter, and so never reads the attributes."""
    from onnx import helper

    nodes = [copy.deepcopy(each.node) for each in part]
    known = {name: _value(name, values, made) for name in inputs_of_part(part)}
    weights = {
        name: value
        for name, value in known.items()
        if is_numeric(value) and is_constant(made.get(name))
    }
    inputs = [name for name in known if name not in weights]
    for node in nodes:
        weights |= _take_out_constants(node)
    inner = [name for each in part[:-1] for name in each.outputs]
    renamed = {
        name: f"{letter}{number}"
        for letter, names in zip(
            "xwty", (inputs, weights, inner, part[-1].outputs), strict=True
        )
        for number, name in enumerate(names)
    }
    for node in nodes:
        _rename(node, renamed)
    types = _Types(imported.model, values, made, is_open)
    model = model_of(
        nodes,
        [helper.make_value_info(renamed[n], types.of_input(n)) for n in inputs],
        [
            helper.make_value_info(renamed[n], types.of_output(n))
            for n in part[-1].outputs
        ],
        imported.onnx,
    )
    _make_public(model, is_lacking)
    arrays = [known[name] for name in inputs]
    node = Node(
        ONNX,
        source_of(model, bool(weights), imported.onnx.forced_opset),
        tuple(weights.values()),
        tuple(arrays) if all(map(is_numeric, arrays)) else (),
    )
    return Alone(node, tuple(_shapes_among(known, part, made, imported)))


def _value(name: str, values: ValueStore, made: Made) -> Any:
    tensor = tensor_of(made.get(name))
    return values.get(name) if name in values or tensor is None else tensor.numpy()


class _Types:
    """Of the values at the edges of a part."""

    def __init__(
        self, graph: Any, values: ValueStore, made: Made, is_open: bool
    ) -> None:
        self.values, self.made, self.is_open = values, made, is_open
        described = *graph.value_info, *graph.output, *graph.input
        self.declared = {each.name: each.type for each in described}
        self.sizes: dict[str, str] = {}
        """A plain name for each of TVM's dynamic sizes."""

    def of_input(self, name: str) -> Any:
        from onnx import TensorProto, helper

        value, ty = self.values.get(name), type_of(self.made.get(name))
        dims = self._dims_in_tvm(name) if kind(ty) == "TensorType" else None
        if isinstance(value, np.ndarray):
            fits = self.is_open and dims is not None and len(dims) == value.ndim
            return type_of_value(value, dims if fits else None)
        if name in self.declared:
            return self.declared[name]
        if _is_a_sequence(value):
            return type_of_value(value)
        if dims is not None:
            return type_of_value(np.empty(0, str(ty.dtype)), dims)
        return helper.make_tensor_type_proto(TensorProto.FLOAT, [1])

    def of_output(self, name: str) -> Any:
        """With its sizes left open, so that it stays right as the inputs shrink."""
        import onnx

        value = self.values.get(name)
        if isinstance(value, np.ndarray):
            return type_of_value(value, [None] * value.ndim)
        return (
            type_of_value(value)
            if _is_a_sequence(value)
            else self.declared.get(name, onnx.TypeProto())
        )

    def _dims_in_tvm(self, name: str) -> list[int | str | None] | None:
        ty = type_of(self.made[name])
        if (dims := dims_of(ty)) is None:
            return [None] * ty.ndim if ty.ndim >= 0 else None
        return [
            (
                int(text)
                if text.isdigit()
                else self.sizes.setdefault(text, f"n{len(self.sizes)}")
            )
            for text in map(dim_text, dims)
        ]


def _is_a_sequence(value: Any) -> bool:
    return bool(isinstance(value, list) and value and isinstance(value[0], np.ndarray))


def _take_out_constants(node: Any) -> dict[str, Array]:
    """Those of its branches. As weights they can be replaced; as source they couldn't."""
    from onnx import numpy_helper
    from onnx.reference import ReferenceEvaluator

    found: dict[str, Array] = {}
    for graph in graphs_in(node):
        own = {}
        for stored in list(graph.initializer):
            if is_numeric(value := numpy_helper.to_array(stored)):
                own[stored.name] = value
                graph.initializer.remove(stored)
        for inner in list(graph.node):
            if inner.op_type != "Constant":
                own |= _take_out_constants(inner)
            elif is_numeric(value := ReferenceEvaluator(inner).run(None, {})[0]):
                own[inner.output[0]] = value
                graph.node.remove(inner)
        # Two branches may use one name, and a branch must make its own outputs.
        unique = {name: f"{node.output[0]}/{name}/{len(found)}" for name in own}
        for name in own.keys() & {each.name for each in graph.output}:
            graph.node.add(op_type="Identity", input=[unique[name]], output=[name])
        for inner in graph.node:
            for each in nodes_in(inner):
                each.input[:] = [unique.get(name, name) for name in each.input]
        found |= {unique[name]: array for name, array in own.items()}
    return found


def _rename(node: Any, names: Mapping[str, str]) -> None:
    node.output[:] = [names.get(name, name) for name in node.output]
    for each in nodes_in(node):
        each.input[:] = [names.get(name, name) for name in each.input]


def _make_public(model: Any, is_lacking: bool) -> None:
    """An exporter leaves its stack trace in a node, and some operators hold weights there."""
    outermost = [*model.graph.node, *(n for f in model.functions for n in f.node)]
    nodes = [inner for node in outermost for inner in nodes_in(node)]
    graphs = [graph for node in nodes for graph in graphs_in(node)]
    described = [each for g in graphs for each in (*g.input, *g.output, *g.value_info)]
    for each in [*nodes, *graphs, *described, *model.functions]:
        each.ClearField("doc_string")
        each.ClearField("metadata_props")
    for graph in graphs:  # text, and all that a function holds, had to stay
        for tensor in [
            *graph.initializer,
            *(s.values for s in graph.sparse_initializer),
        ]:
            _mask_tensor(tensor)
    for function in model.functions:
        for default in function.attribute_proto:
            _mask(default, function.domain)
    for node in nodes:
        node.ClearField("name")
        if _is_standard(node):
            node.ClearField("domain")
        if is_lacking or node.op_type == "Constant":
            for attribute in node.attribute:
                _mask(attribute, node.domain)


def _mask(attribute: Any, domain: str) -> None:
    """Counts in place of whatever may be data: a tree's thresholds, or a vocabulary.

    Only of ONNX's own operators is it known which lists are sizes, and which text is a keyword.
    """
    is_onnxs = domain in ("", "ai.onnx.ml")
    if is_onnxs and attribute.name in _NAMES_A_CHOICE:
        return
    attribute.floats[:] = range(len(attribute.floats))
    attribute.strings[:] = [b"s%d" % n for n in range(len(attribute.strings))]
    holds_data = attribute.name.startswith(("value", "pool"))
    if domain or holds_data or len(attribute.ints) > _MOST_SIZES:
        attribute.ints[:] = range(len(attribute.ints))
    is_a_keyword = is_onnxs and re.fullmatch(rb"[A-Za-z_]{1,20}", attribute.s)
    if attribute.s and (holds_data or "default" in attribute.name or not is_a_keyword):
        attribute.s = b"s"
    tensors = [attribute.t] if attribute.HasField("t") else attribute.tensors
    if attribute.HasField("sparse_tensor"):
        tensors = [attribute.sparse_tensor.values, attribute.sparse_tensor.indices]
    for tensor in tensors:
        _mask_tensor(tensor)


def _mask_tensor(tensor: Any) -> None:
    from onnx import numpy_helper

    real = numpy_helper.to_array(tensor)
    if real.ndim or not is_numeric(real):
        counts = np.arange(real.size).reshape(real.shape)
        masked = counts if is_numeric(real) else counts.astype(str)
        tensor.CopyFrom(numpy_helper.from_array(masked.astype(real.dtype), tensor.name))


def _shapes_among(
    known: Mapping[str, Any], part: Sequence[Operator], made: Made, imported: Import
) -> Iterator[Array]:
    """Integers that give a shape or an axis, and the few floats that scale one."""
    import onnx

    computes_with_sizes = any(each.name == "Shape" for each in part[:-1])
    for node in (each.node for each in part):
        roles: list[str] = []
        if _is_standard(node) and onnx.defs.has(node.op_type):
            with contextlib.suppress(
                onnx.defs.SchemaError
            ):  # it is too new for this opset
                schema = onnx.defs.get_schema(node.op_type, imported.onnx.opsets[""])
                roles = [each.name for each in schema.inputs]
        if node.op_type == "ConstantOfShape":  # whose one input is called "input"
            roles = ["shape"]
        for name, role in itertools.zip_longest(node.input, roles[: len(node.input)]):
            value: Any = known.get(name)
            if not is_numeric(value):
                continue
            is_few, is_integer = value.size <= _MOST_SIZES, value.dtype.kind == "i"
            is_a_constant = (
                tensor_of(made.get(name)) is not None and node.op_type != "Shape"
            )
            if (
                (role in _GIVES_A_SHAPE and is_integer)
                or (role in _SCALES_A_SHAPE and is_few)
                or (computes_with_sizes and is_a_constant and is_integer and is_few)
            ):
                yield value


def _is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")
