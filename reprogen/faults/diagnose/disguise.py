"""A departure's module script, made again on stand-ins for the program's values."""

from __future__ import annotations

from dataclasses import replace

from ...engine.isolation import isolated
from ...engine.worker import silence
from ...harness.helpers.relax import difference
from ...model.failure import Cause
from ...model.graph import Array, Graph, GraphReproducer
from ..frameworks.nodes import prepare_for
from .judging import judged_again
from .plainly import apply_pass, failure_in, run_plainly
from .recheck import lowering_before_the_pass
from .report import Departure, Earlier
from .rounding import allowing_for
from .stand_ins import StandIns, attempts
from .storing import module_of


def disguised(departure: Departure) -> GraphReproducer | None:
    """With the first stand-ins on which it fails in the same way. Call it in a worker."""
    silence()
    case, earlier = departure.reproducer, departure.earlier
    assert case
    if case.node:
        prepare_for(case.node)
        values = case.given
    elif earlier and case.call:
        values = [*earlier.inputs, *case.call.inputs, *earlier.graph.constants]
    else:
        return None  # what is right for this module is known for the real inputs alone
    for stand_ins in attempts(values, departure.shapes):
        if earlier:
            found = _of_a_pass(case, earlier, stand_ins)
        else:
            found = _of_a_node(case, stand_ins)
        if found and found.fails_as(case):
            return found
    return None


def disguised_once_reduced(case: GraphReproducer) -> GraphReproducer | None:
    """A fault that a whole model hides under stand-ins often shows in a part of it."""
    earlier, call = None, case.call
    if call and case.the_pass:
        dtypes = frozenset(each.dtype.name for each in call.expected)
        lowering = tuple(lowering_before_the_pass(case))
        earlier = Earlier(
            case.graph, call.inputs, lowering, call.tolerance.rtol, dtypes, call.gpu
        )
    public = replace(case, is_private=False)
    return disguised(Departure(case.kind, case.name, "", public, earlier=earlier))


def disguised_graph(graph: Graph, stand_ins: StandIns) -> Graph:
    return replace(graph, constants=tuple(stand_ins.of(list(graph.constants))))


def _of_a_node(case: GraphReproducer, stand_ins: StandIns) -> GraphReproducer | None:
    assert case.node
    inputs, weights = stand_ins.of([list(case.node.inputs), list(case.node.weights)])
    return judged_again(
        case, replace(case.node, inputs=(*inputs,), weights=(*weights,))
    )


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
        return run_plainly(module, lowering, function, inputs, gpu=earlier.gpu)

    if isinstance(
        expected := isolated(lambda: run_plainly(*run, gpu=earlier.gpu)), Cause
    ):
        return None
    got, tolerance = isolated(run_after), call.tolerance
    if not tolerance.checks_types:
        if not isinstance(got, Cause) and not difference(got, expected, earlier.rtol):
            return None
        noisy = isolated(lambda: run_plainly(*run, earlier.dtypes, earlier.gpu))
        tolerance = allowing_for(
            [] if isinstance(noisy, Cause) else noisy, expected, earlier.rtol
        )
    if not (failure := failure_in(got, expected, tolerance)):
        return None
    call = replace(
        call, inputs=tuple(inputs), expected=tuple(expected), tolerance=tolerance
    )
    return replace(case, graph=graph, call=call, failure=failure)
