"""The verdict on operators that were cut out of their model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...engine.isolation import isolated
from ...frontend.extract.adapter import operator, walk
from ...frontend.extract.install import tvm_versions
from ...harness.helpers.relax import difference, type_difference
from ...model.failure import Cause
from ...model.finding import Kind
from ...model.graph import (
    Array,
    Call,
    Graph,
    GraphReproducer,
    Node,
    Tolerance,
    wrong_result,
)
from ..frameworks.nodes import imported_by_tvm, opinions_on
from .evaluator import PLAIN_LOWERING
from .plainly import run_plainly
from .rounding import least_rtol
from .storing import graph_of

# One operator has the same inputs on both sides, but its own order of operations.
OPERATOR_RTOL = 2e-3


def operator_rtol(dtypes: list[str]) -> float:
    return max(OPERATOR_RTOL, least_rtol(dtypes))


@dataclass(frozen=True)
class NodeVerdict:
    reproducer: GraphReproducer | None = None
    """If it is wrong."""
    judge: str = ""
    """What computed the right values."""
    disputed: bool = False
    """Whether the framework allows several results, and TVM gives one of them."""
    trouble: str | None = None
    """Why there is no verdict."""


def judge(name: str, node: Node) -> NodeVerdict:
    """Imports and compiles the node by itself. It is wrong if no evaluator agrees."""
    verdict = isolated(lambda: _judge(name, node))
    return NodeVerdict(trouble=str(verdict)) if isinstance(verdict, Cause) else verdict


def _judge(name: str, node: Node) -> NodeVerdict:
    module = imported_by_tvm(node)
    lowering: tuple[str, ...] = PLAIN_LOWERING
    if any(operator(call) == "relax.tensor_to_shape" for call in walk(module["main"])):
        lowering = "transform.DecomposeOpsForInference", *lowering  # no other lowers it
    got = isolated(lambda: run_plainly(module, lowering, "main", node.inputs))
    opinions = opinions_on(node, [] if isinstance(got, Cause) else got)
    judge_name, result = next(opinions)
    expected = flat(result)
    types = [a.dtype.name for a in [*node.inputs, *expected]]
    tolerance = Tolerance(operator_rtol(types))
    if isinstance(got, Cause):
        failure = got
    elif found := difference(got, expected, tolerance.rtol):
        if not all(difference(got, flat(each), tolerance.rtol) for _, each in opinions):
            return NodeVerdict(disputed=True)
        failure = wrong_result(found)
    elif found := type_difference(got, expected):
        failure, tolerance = wrong_result(found), Tolerance(tolerance.rtol, 0, True)
    else:
        return NodeVerdict()
    call = Call("main", node.inputs, tuple(expected), tolerance, lowering)
    reproducer = GraphReproducer(
        Kind.OPERATOR,
        name,
        graph_of(module),
        failure,
        tvm_versions(),
        node=node,
        call=call,
    )
    return NodeVerdict(reproducer, judge_name)


def refused(name: str, node: Node) -> GraphReproducer | None:
    """If TVM's frontend fails on it."""
    cause = isolated(lambda: imported_by_tvm(node) is not None)
    if not isinstance(cause, Cause):
        return None
    return GraphReproducer(
        Kind.IMPORT, name, Graph(""), cause, tvm_versions(), node=node
    )


def runs_in_its_framework(node: Node) -> bool:
    return isolated(lambda: bool(next(opinions_on(node, [])))) is True


def judged_again(case: GraphReproducer, node: Node) -> GraphReproducer | None:
    """With other arrays. An invalid node would be refused too, and rightly."""
    if case.kind is not Kind.IMPORT:
        return judge(case.name, node).reproducer
    assert case.node
    found = refused(case.name, node)
    if found and not runs_in_its_framework(node) and runs_in_its_framework(case.node):
        return None
    return found


def flat(values: list[object]) -> list[Array]:
    """Without sequences and empty optionals, as TVM's outputs are compared."""
    present = (each for each in values if each is not None)
    groups = (flat(v) if isinstance(v, list) else [np.asarray(v)] for v in present)
    return [array for group in groups for array in group]
