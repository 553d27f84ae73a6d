"""An ONNX model, as ONNX Runtime and ONNX's reference evaluator run it."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import describe
from ..model.graph import Array, Node
from ..sources.imports import ONNX, Import, onnx_label
from .framework import Alone, Operator, UnavailableError, Values

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_NEWEST_IR_VERSION = 10  # that every ONNX Runtime of use reads
_NODE = """\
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
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", {opset})], ir_version={ir_version})


def imported(inputs, weights):
    from tvm.relax.frontend.onnx import from_onnx

    return from_onnx(node_model(inputs, weights))
"""


class OnnxModel:
    def __init__(self, imported: Import) -> None:
        self.graph, self.opset = imported.model, imported.opset
        self.name = "ONNX Runtime"
        self.outputs = imported.output_names()
        self.inputs = imported.input_names()

    def operators(self) -> list[Operator]:
        return [
            Operator(
                n.op_type,
                onnx_label(n),
                [*filter(None, n.input)],
                [*filter(None, n.output)],
                n,
            )
            for n in self.graph.node
        ]

    def values(self, inputs: Sequence[Array]) -> Values:
        from onnx import helper, numpy_helper

        stored = {each.name: each for each in self.graph.initializer}
        feeds = dict(zip(self.inputs, inputs, strict=False))
        domains = {node.domain for node in self.graph.node} - {"", "ai.onnx"}
        opsets = [helper.make_opsetid(domain, 1) for domain in sorted(domains)]
        model = helper.make_model(
            self.graph,
            opset_imports=[helper.make_opsetid("", self.opset), *opsets],
            ir_version=_NEWEST_IR_VERSION,
        )
        made = [name for node in self.graph.node for name in node.output if name]
        inner = [name for name in made if name not in self.outputs]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, inner))
        self.name, outputs = next(_opinions(model, feeds))
        values = {name: numpy_helper.to_array(each) for name, each in stored.items()}
        values |= feeds | dict(zip([*self.outputs, *inner], outputs, strict=True))
        _require_determinism(self.graph, values)
        return values

    def alone(
        self, operator: Operator, values: Values, constant: Mapping[str, bool]
    ) -> Alone:
        import onnx

        given = list(dict.fromkeys(operator.inputs))
        weights = [name for name in given if constant[name]]
        inputs = [name for name in given if not constant[name]]
        renamed = {name: f"x{n}" for n, name in enumerate(inputs)}
        renamed |= {name: f"w{n}" for n, name in enumerate(weights)}
        renamed |= {name: f"y{n}" for n, name in enumerate(operator.outputs)}
        node = onnx.helper.make_node(
            operator.name,
            [renamed.get(name, "") for name in operator.node.input],
            [renamed.get(name, "") for name in operator.node.output],
        )
        node.attribute.extend(operator.node.attribute)
        source = _NODE.format(
            node=_spelled(node), opset=self.opset, ir_version=_NEWEST_IR_VERSION
        )
        arrays = tuple(values[name] for name in weights)
        return Alone(Node(ONNX, source, arrays), [values[name] for name in inputs])


def opinions_on(scope: dict[str, Any], alone: Alone) -> list[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines."""
    model = scope["node_model"](alone.inputs, alone.node.weights)
    feeds = {f"x{n}": array for n, array in enumerate(alone.inputs)}
    opinions = _opinions(model, feeds)
    found = [next(opinions)]
    with contextlib.suppress(UnavailableError):
        found.append(next(opinions))
    return found


def _opinions(model: Any, feeds: Values) -> Iterator[tuple[str, list[Array]]]:
    """Of each evaluator that can run it. After the last, it raises."""
    reasons = []
    for name, evaluate in (
        ("ONNX Runtime", _by_the_runtime),
        ("ONNX's reference evaluator", _by_the_reference),
    ):
        try:
            outputs = evaluate(model, feeds)
        except Exception as error:
            reasons.append(f"{name}: {describe(error)}")
        else:
            yield name, [o if isinstance(o, list) else np.asarray(o) for o in outputs]
    raise UnavailableError("; ".join(reasons))


def _by_the_runtime(model: Any, feeds: Values) -> list[Any]:
    if not importlib.util.find_spec("onnxruntime"):
        raise ImportError("it is not installed; pip install onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(None, feeds))


def _by_the_reference(model: Any, feeds: Values) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    return list(ReferenceEvaluator(model).run(None, feeds))


def _require_determinism(graph: Any, values: Values) -> None:
    for node in graph.node:
        ratio, training = (
            values.get(name, 0) for name in [*node.input, "", "", ""][1:3]
        )
        drops = node.op_type == "Dropout" and training and (ratio or not node.input[1])
        if drops or node.op_type.startswith(_RANDOM):
            raise UnavailableError(f"{node.op_type} draws random numbers")


def _spelled(node: Any) -> str:
    """An expression for the node: in ONNX's own syntax, unless that loses something."""
    import onnx

    with contextlib.suppress(Exception):  # older releases have no such functions
        text = onnx.printer.to_text(node).strip()
        back = onnx.parser.parse_node(text)
        parts = "input", "output", "attribute"
        if all(list(getattr(back, p)) == list(getattr(node, p)) for p in parts):
            return f"onnx.parser.parse_node({text!r})"
    return f"onnx.NodeProto.FromString({node.SerializeToString()!r})"
