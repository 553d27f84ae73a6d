"""The first node of an imported model that TVM computes otherwise than its framework."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine.isolation import isolated
from ...frontend.extract.adapter import is_variable, kind, tensor_of, type_of
from ...frontend.extract.install import tvm_versions
from ...frontend.extract.origins import variables_of
from ...frontend.sources.imports import ONNX, Import
from ...harness.helpers.relax import difference
from ...model.failure import Cause
from ...model.finding import Kind
from ...model.graph import Array, Call, GraphReproducer, Tolerance, wrong_result
from . import onnx_model, torch_model
from .evaluator import PLAIN_LOWERING, Evaluator
from .framework import Alone, Operator, SourceModel, Values
from .plainly import run_plainly
from .report import Departure
from .rounding import least_rtol, worst_error
from .storing import graph_of

# One operator has the same inputs on both sides, but its own order of operations.
OPERATOR_RTOL = 2e-3
_JUMP = 4  # a right node passes an error on, and seldom magnifies it by as much
_MOST_TRIED = 12  # each takes an import and a build; those left out are counted


def source_model(imported: Import) -> SourceModel:
    is_onnx = imported.framework == ONNX
    return (onnx_model.OnnxModel if is_onnx else torch_model.TorchModel)(imported)


@dataclass(frozen=True)
class NodeVerdict:
    """On one operator by itself."""

    reproducer: GraphReproducer | None = None
    """If it is wrong."""
    judge: str = ""
    """What computed the right values."""
    disputed: bool = False
    """Whether the framework allows several results, and TVM gives one of them."""
    trouble: str | None = None
    """Why there is no verdict."""


@dataclass
class OperatorSearch:
    imported: Import
    model: SourceModel
    values: Values
    disputed: str | None = None
    unjudged: list[str] = field(default_factory=list)
    """The suspects that could not be tried alone, each with the reason."""

    def first_wrong(self, evaluator: Evaluator) -> Departure | None:
        suspects = list(self._suspects(evaluator))
        for operator in suspects[:_MOST_TRIED]:
            constant = {name: self._is_constant(name) for name in operator.inputs}
            alone = self.model.alone(operator, self.values, constant)
            verdict, named = (
                judge(operator.name, alone),
                f"{operator.name} ({operator.label})",
            )
            if verdict.disputed:
                self.disputed = named
            if verdict.trouble:
                self.unjudged.append(f"{named} can't be run alone: {verdict.trouble}")
            if reproducer := verdict.reproducer:
                detail = f"node {operator.label}, against {verdict.judge}: "
                detail += reproducer.failure.text + self._about_the_opset()
                return Departure(
                    Kind.OPERATOR, operator.name, detail, reproducer, alone.shapes
                )
        if left := len(suspects[_MOST_TRIED:]):
            self.unjudged.append(f"{left} more suspects were left out")
        return None

    def _about_the_opset(self) -> str:
        if not (forced := self.imported.forced_opset):
            return ""
        return f". The program imports it with opset={forced}, which is not the model's"

    def _suspects(self, evaluator: Evaluator) -> Iterator[Operator]:
        """Those after which the error is much larger than before, in the model's order."""
        operators = self.model.operators()
        ours = self._values_in_tvm(evaluator) if len(operators) > 1 else {}
        if not ours:
            yield from operators
            return
        errors = {
            name: worst_error(array, self.values[name])
            for name, array in ours.items()
            if isinstance(self.values.get(name), np.ndarray)
        }
        for operator in operators:
            before = max((errors.get(name, 0) for name in operator.inputs), default=0)
            after = max((errors.get(name, 0) for name in operator.outputs), default=0)
            if after > max(OPERATOR_RTOL, _JUMP * before):
                yield operator

    def _values_in_tvm(self, evaluator: Evaluator) -> dict[str, Array]:
        """Every value of the model, from one build. Empty if that fails."""
        module, made = self.imported.module, self.imported.values
        found = variables_of(module["main"], list(made.values()))
        variables = {
            name: var
            for name, var in zip(made, found, strict=True)
            if var is not None and kind(type_of(var)) == "TensorType"
        }
        try:
            outcome = evaluator.run(_returning(module, list(variables.values())))
        except Exception:
            return {}
        if isinstance(outcome, Cause):
            return {}
        folded = {name: tensor_of(value) for name, value in made.items()}
        constants = {name: t.numpy() for name, t in folded.items() if t is not None}
        return constants | dict(zip(variables, outcome, strict=True))

    def _is_constant(self, name: str) -> bool:
        value = self.imported.values.get(name)
        return not is_variable(value) and kind(value) not in ("Call", "TupleGetItem")


def judge(name: str, alone: Alone) -> NodeVerdict:
    """Imports and compiles the node by itself. It is wrong if no evaluator agrees."""
    verdict = isolated(lambda: _judge(name, alone))
    return NodeVerdict(trouble=str(verdict)) if isinstance(verdict, Cause) else verdict


def _judge(name: str, alone: Alone) -> NodeVerdict:
    exec(alone.node.source, scope := {"__name__": "node"})
    framework = onnx_model if alone.node.framework == ONNX else torch_model
    importer: Any = scope["imported"]
    module = importer(alone.inputs, alone.node.weights)
    got = isolated(lambda: run_plainly(module, PLAIN_LOWERING, "main", alone.inputs))
    opinions = framework.opinions_on(
        scope, alone, [] if isinstance(got, Cause) else got
    )
    judge_name, expected = opinions[0]
    types = [a.dtype.name for a in [*alone.inputs, *expected]]
    rtol = max(OPERATOR_RTOL, least_rtol(types))
    if isinstance(got, Cause):
        failure = got
    else:
        found = [difference(got, each, rtol) for _, each in opinions]
        if not all(found):
            return NodeVerdict(disputed=any(found))
        failure = wrong_result(found[0])
    inputs, tolerance = tuple(alone.inputs), Tolerance(rtol)
    call = Call("main", inputs, tuple(expected), tolerance, PLAIN_LOWERING)
    reproducer = GraphReproducer(
        Kind.OPERATOR,
        name,
        graph_of(module),
        failure,
        tvm_versions(),
        node=alone.node,
        call=call,
    )
    return NodeVerdict(reproducer, judge_name)


def _returning(module: Any, variables: list[Any]) -> Any:
    """The module, with a main that gives these values."""
    from tvm import relax

    main = module["main"]
    *blocks, last = main.body.blocks
    values = relax.BlockBuilder().normalize(relax.Tuple(variables))
    result = relax.Var("every_value", type_of(values))
    last = type(last)([*last.bindings, relax.VarBinding(result, values)])
    body = relax.SeqExpr([*blocks, last], result)
    changed = module.clone()
    changed["main"] = relax.Function(
        main.params, body, type_of(values), main.is_pure, main.attrs
    )
    return relax.transform.Normalize()(changed)
