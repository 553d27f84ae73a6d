"""A departure's module script, made again on stand-ins for the program's values."""

from __future__ import annotations

import importlib
from dataclasses import replace

from ...engine.isolation import isolated
from ...engine.worker import silence
from ...harness.helpers.relax import difference
from ...model.failure import Cause
from ...model.graph import Array, Graph, GraphReproducer, wrong_result
from .framework import Alone
from .operators import judge
from .plainly import apply_pass, run_plainly
from .report import Departure, Earlier
from .rounding import allowing_for, noise_maker
from .stand_ins import StandIns, attempts
from .storing import module_of


def disguised(departure: Departure) -> GraphReproducer | None:
    """With the first stand-ins on which it fails in the same way. Call it in a worker."""
    silence()
    case, earlier = departure.reproducer, departure.earlier
    assert case.call
    if case.node:
        importlib.import_module(f"tvm.relax.frontend.{case.node.framework}")  # once
        values = [*case.call.inputs, *case.node.weights]
    elif earlier:
        values = [*earlier.inputs, *case.call.inputs, *earlier.graph.constants]
    else:
        return None  # what is right for this module is known for the real inputs alone
    for stand_ins in attempts(values, departure.shapes):
        if earlier:
            found = _of_a_pass(case, earlier, stand_ins)
        else:
            found = _of_a_node(case, stand_ins)
        if found and found.failure == case.failure:
            return found
    return None


def disguised_graph(graph: Graph, stand_ins: StandIns) -> Graph:
    return replace(graph, constants=tuple(stand_ins.of(list(graph.constants))))


def _of_a_node(case: GraphReproducer, stand_ins: StandIns) -> GraphReproducer | None:
    assert case.node
    assert case.call
    node = replace(case.node, weights=tuple(stand_ins.of(list(case.node.weights))))
    return judge(
        case.name, Alone(node, stand_ins.of(list(case.call.inputs)))
    ).reproducer


def _of_a_pass(
    case: GraphReproducer, earlier: Earlier, stand_ins: StandIns
) -> GraphReproducer | None:
    """The expected values and the tolerance are those of the stand-ins too."""
    call = case.call
    assert call
    lowering, function = call.lowering, call.function
    if not all(map(stand_ins.knows, case.graph.constants)):
        return None  # the pass made them of the real ones, and can't be run again
    graph, inputs = disguised_graph(case.graph, stand_ins), stand_ins.of(
        list(call.inputs)
    )
    before = module_of(disguised_graph(earlier.graph, stand_ins))
    run = before, earlier.lowering, call.function, stand_ins.of(list(earlier.inputs))

    def run_after() -> list[Array]:
        module = module_of(graph)
        if case.the_pass:
            module = apply_pass(module, case.the_pass, case.pass_context, case.target)
        return run_plainly(module, lowering, function, inputs)

    if isinstance(expected := isolated(lambda: run_plainly(*run)), Cause):
        return None
    got = isolated(run_after)
    if not isinstance(got, Cause) and not difference(got, expected, earlier.rtol):
        return None
    noisy = isolated(lambda: run_plainly(*run, noise_maker(earlier.dtypes)))
    tolerance = allowing_for(
        [] if isinstance(noisy, Cause) else noisy, expected, earlier.rtol
    )
    if not isinstance(got, Cause):
        if not (found := difference(got, expected, tolerance.rtol, tolerance.spare)):
            return None
        got = wrong_result(found)
    call = replace(
        call, inputs=tuple(inputs), expected=tuple(expected), tolerance=tolerance
    )
    return replace(case, graph=graph, call=call, failure=got)
