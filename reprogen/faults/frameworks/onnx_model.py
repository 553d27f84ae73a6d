"""An ONNX model, as ONNX's evaluators run it and as TVM's frontend converts it."""

from __future__ import annotations

import contextlib
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...frontend.sources.imports import Import, onnx_label
from ...model.graph import Array, Node
from . import onnx_evaluators
from .framework import (
    Alone,
    Evaluation,
    Made,
    Operator,
    UnavailableError,
    inputs_of_part,
)
from .onnx_graphs import inputs_of, model_of, nodes_in, type_of_value
from .onnx_part import cut_out
from .parameters import Form, ModelInput
from .value_store import ValueStore

_RANDOM = ("Random", "Bernoulli", "Multinomial")
# The runtime holds all outputs of one session at once, and each session takes time.
_NODES_AT_ONCE = 50


class OnnxModel:
    def __init__(self, imported: Import) -> None:
        self.imported, self.graph = imported, imported.model
        self.operators = [
            Operator(
                n.op_type, onnx_label(n), inputs_of(n), [*filter(None, n.output)], n
            )
            for n in self.graph.node
        ]

    def parameters(self) -> list[ModelInput]:
        declared = {each.name: each.type for each in self.graph.input}
        return [self._parameter(n, declared[n]) for n in self.imported.input_names()]

    def _parameter(self, name: str, declared: Any) -> ModelInput:
        from onnx import TensorProto, helper

        tensor = declared.tensor_type
        if tensor.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            return ModelInput(name, Form.OTHER)
        dims = None
        if name in self.imported.onnx.shapes:
            dims = list(map(str, self.imported.onnx.shapes[name]))
        elif tensor.HasField("shape"):
            dims = [
                str(dim.dim_value if _is_fixed(dim) else dim.dim_param or f"{name}{n}")
                for n, dim in enumerate(tensor.shape.dim)
            ]
        names = [
            d if d.isdigit() else re.sub(r"\W|^(?=\d)", "_", d) for d in dims or ()
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        return ModelInput(name, Form.TENSOR, dtype, None if dims is None else (*names,))

    def evaluate(
        self, inputs: Sequence[Array | None], values: ValueStore
    ) -> Evaluation:
        from onnx import numpy_helper

        names = self.imported.input_names()
        names += [each.name for each in self.graph.initializer]
        for name, given in zip(names, inputs, strict=False):
            if given is not None:
                values[name] = given
        for stored in self.graph.initializer:
            if stored.name not in values:
                values[stored.name] = numpy_helper.to_array(stored)
        evaluation = Evaluation(values, onnx_evaluators.RUNTIME)
        for start in range(0, len(self.operators), _NODES_AT_ONCE):
            self._run(self.operators[start : start + _NODES_AT_ONCE], evaluation)
        return evaluation

    def _run(self, part: list[Operator], evaluation: Evaluation) -> None:
        """A node that fails costs only its own values, and those that follow from them."""
        values, made = evaluation.values, [n for each in part for n in each.outputs]
        if all(name in values for name in inputs_of_part(part)):
            with contextlib.suppress(Exception):  # its halves will say which node fails
                results = self._results(part, evaluation)
                for name, result in zip(made, results, strict=True):
                    values[name] = result
                return
        if len(part) == 1:
            evaluation.trouble = evaluation.trouble or f"{part[0].label} has no inputs"
        else:
            self._run(part[: len(part) // 2], evaluation)
            self._run(part[len(part) // 2 :], evaluation)

    def _results(self, part: list[Operator], evaluation: Evaluation) -> list[Any]:
        from onnx import helper

        feeds = {name: evaluation.values[name] for name in inputs_of_part(part)}
        typed = [helper.make_value_info(n, type_of_value(v)) for n, v in feeds.items()]
        made = (name for each in part for name in each.outputs)
        outputs = [helper.make_empty_tensor_value_info(name) for name in made]
        model = model_of(
            [each.node for each in part], typed, outputs, self.imported.onnx
        )
        if len(part) > 1:
            return onnx_evaluators.by_the_runtime(model, feeds)
        try:
            judge, results = next(onnx_evaluators.opinions(model, feeds))
        except UnavailableError as error:
            evaluation.trouble = evaluation.trouble or str(error)
            if onnx_evaluators.loads(model):
                evaluation.rejected[part[0].label] = str(error)
            raise
        if judge != onnx_evaluators.RUNTIME:
            evaluation.judge = judge
        return results

    def outputs(self, values: ValueStore) -> list[Any]:
        return [values[name] for name in self.imported.output_names()]

    def settings_of(self, operator: Operator) -> str:
        return str(list(operator.node.attribute))

    def is_random(self, operator: Operator, values: ValueStore) -> bool:
        if operator.name == "Dropout":
            _, ratio, training = [*operator.node.input, "", ""][:3]
            return bool(values.get(training, False) and values.get(ratio, 0.5))
        return any(n.op_type.startswith(_RANDOM) for n in nodes_in(operator.node))

    def why_invalid(self) -> str | None:
        whole = self.imported.onnx.whole
        return None if whole is None else onnx_evaluators.why_invalid(whole)

    def reimport(self) -> _OnnxReimport:
        return _OnnxReimport(self)

    def alone(
        self, part: Sequence[Operator], values: ValueStore, made: Made, is_open: bool
    ) -> Alone:
        is_lacking = bool(self.reimport().lacks(part[-1]))
        return cut_out(part, values, made, self.imported, is_open, is_lacking)


class _OnnxReimport:
    def __init__(self, model: OnnxModel) -> None:
        self.model, self.importer = model, model.imported.new_importer()
        self._check = self.importer._check_for_unsupported_ops

    @property
    def builder(self) -> Any:
        return self.importer.bb

    def run(self, visit: Callable[[Operator, Callable[[], None]], None]) -> None:
        construct = self.importer._construct_nodes

        def one_at_a_time(_: Any) -> None:
            for operator in self.model.operators:

                def convert(node: Any = operator.node) -> None:
                    self._check(_as_graph(node))
                    construct(_as_graph(node))

                visit(operator, convert)

        self.importer._check_for_unsupported_ops = lambda _: None
        self.importer._construct_nodes = one_at_a_time
        self.model.imported.convert(self.importer)

    def check(self, operator: Operator) -> None:
        self._check(_as_graph(operator.node))

    def lacks(self, operator: Operator) -> str | None:
        for node in nodes_in(operator.node):
            try:
                self._check(_as_graph(node))
            except NotImplementedError:
                return str(node.op_type)
        return None

    def made(self, name: str) -> Any:
        return self.importer._nodes.get(name)

    def put(self, name: str, expression: Any) -> None:
        self.importer._nodes[name] = expression


def opinions_on(
    scope: dict[str, Any], node: Node, got: list[Array]
) -> Iterator[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines. What TVM `got` has no bearing."""
    model = scope["node_model"](node.inputs, node.weights)
    feeds = {f"x{n}": array for n, array in enumerate(node.inputs)}
    opinions = onnx_evaluators.opinions(model, feeds)
    yield next(opinions)
    with contextlib.suppress(UnavailableError):
        yield next(opinions)


def _as_graph(node: Any) -> Any:
    return types.SimpleNamespace(node=[node])


def _is_fixed(dim: Any) -> bool:
    """Some exporters write -1 for a dynamic size."""
    return bool(dim.HasField("dim_value") and dim.dim_value >= 0)
