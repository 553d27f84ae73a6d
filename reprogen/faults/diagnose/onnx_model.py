"""An ONNX model, as ONNX Runtime and ONNX's reference evaluator run it."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.sources.imports import Import, onnx_label
from ...model.graph import Array
from ...system.errors import describe
from .framework import Alone, Operator, RandomModelError, UnavailableError, Values
from .onnx_node import IR_VERSION, cut_out, inputs_of

_RANDOM = ("Random", "Bernoulli", "Multinomial")


class OnnxModel:
    def __init__(self, imported: Import) -> None:
        self.imported, self.graph = imported, imported.model
        self.name = "ONNX Runtime"

    def outputs(self, values: Values) -> list[Any]:
        return [values[name] for name in self.imported.output_names()]

    def operators(self) -> list[Operator]:
        """A Constant is none: it is a weight of those that read it."""
        return [
            Operator(
                n.op_type, onnx_label(n), inputs_of(n), [*filter(None, n.output)], n
            )
            for n in self.graph.node
            if n.op_type != "Constant"
        ]

    def values(self, inputs: Sequence[Array]) -> Values:
        from onnx import helper, numpy_helper

        names, outputs = self.imported.input_names(), self.imported.output_names()
        feeds = dict(zip(names, inputs, strict=False))
        opsets = {node.domain: 1 for node in self.graph.node} | self.imported.opsets
        opsets.pop("ai.onnx", None)
        model = helper.make_model(
            self.graph,
            opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
            ir_version=IR_VERSION,
        )
        stored = model.graph.initializer
        for tensor, given in zip(stored, inputs[len(names) :], strict=False):
            tensor.CopyFrom(numpy_helper.from_array(given, tensor.name))
        made = [name for node in self.graph.node for name in node.output if name]
        inner = [name for name in made if name not in outputs]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, inner))
        self.name, results = next(_opinions(model, feeds))
        values = {each.name: numpy_helper.to_array(each) for each in stored}
        values |= feeds | dict(zip([*outputs, *inner], results, strict=True))
        _require_determinism(self.graph, values)
        return values

    def alone(
        self, operator: Operator, values: Values, constant: Mapping[str, bool]
    ) -> Alone:
        return cut_out(operator, values, constant, self.imported)


def opinions_on(
    scope: dict[str, Any], alone: Alone, got: list[Array]
) -> list[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines. What TVM `got` has no bearing."""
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
            raise RandomModelError(f"{node.op_type} draws random numbers")
