"""`reduce` for a module script. Each candidate gets its own expected values."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.pool import WorkerDiedError
from ...model.graph import Array, GraphReproducer
from ...script.graph_script import as_users_own, graph_files
from ...script.replacing import Destination
from ...system.errors import ReprogenError
from ..diagnose.recheck import rechecked
from .cropping import cropped, smaller_sizes
from .graph_edits import Subject, main_function, smaller_subjects
from .search import Search, SearchBudget


def reduce_graph(
    path: Path,
    start: GraphReproducer,
    destination: Path,
    timeout: float,
    budget: SearchBudget,
    say: Callable[[str], None],
    python: str | None = None,
) -> Search[GraphReproducer]:
    """`destination` always holds the best so far. Ctrl-C ends the search, not the call."""
    if start.call and not (start.node or start.the_pass):
        raise ReprogenError(
            f"{path}: nothing says what a part of this module should give, so it can't "
            "be reduced. Report it as it is."
        )
    with Pool(python=python) as pool:
        say("confirming the failure")
        if (seen := failure_of_graph(start, pool, timeout)) != start.failure:
            raise ReprogenError(
                f"{path}: it gives {seen or 'no failure'} here, so there is nothing to "
                "reduce. Use the TVM that it names."
            )

        def if_it_fails(candidate: GraphReproducer) -> GraphReproducer | None:
            with contextlib.suppress(WorkerDiedError):
                return pool.call(rechecked, candidate, timeout)
            return None

        output = Destination(destination)

        def write(case: GraphReproducer) -> None:
            case = replace(case, is_private=start.is_private)  # part of a secret is one
            output.write(as_users_own(graph_files(case, destination.name)))

        search = Search(start, [_smaller], if_it_fails, _identity)
        search.run(budget, write, lambda: say(f"{search.tried} candidates"))
    return search


def stored_arrays(case: GraphReproducer) -> list[Array]:
    weights = case.node.weights if case.node else case.graph.constants
    inputs = case.call.inputs if case.call else ()
    return [each for each in (*inputs, *weights) if hasattr(each, "shape")]


def _identity(case: GraphReproducer) -> Hashable:
    """Of a node, the module's text follows from the arrays."""
    arrays = [(each.shape, each.flat[:4].tobytes()) for each in stored_arrays(case)]
    return "" if case.node else case.graph.text, *arrays


def _smaller(case: GraphReproducer) -> Iterator[GraphReproducer]:
    call = case.call
    if case.node:
        yield from _smaller_nodes(case)
    elif not case.graph.is_json:
        function = call.function if call else main_function(case.graph)
        subject = Subject(case.graph, function, call.inputs if call else None)
        for each in smaller_subjects(subject) if function else ():
            new_call = call and replace(call, inputs=each.inputs or ())
            yield replace(case, graph=each.graph, call=new_call)


def _smaller_nodes(case: GraphReproducer) -> Iterator[GraphReproducer]:
    """One size shrinks in all arrays, or one axis in the inputs."""
    node, call = case.node, case.call
    assert node
    assert call
    axes = {(n, size) for a in stored_arrays(case) for n, size in enumerate(a.shape)}
    sizes = sorted({size for _, size in axes}, reverse=True)
    for axis, size in [*((None, size) for size in sizes), *sorted(axes)]:
        for smaller, from_the_end in itertools.product(
            smaller_sizes(size), (False, True)
        ):
            change = axis, size, smaller, from_the_end
            weights = node.weights
            if axis is None:
                weights = tuple(_crop(each, *change) for each in weights)
            inputs = tuple(_crop(each, *change) for each in call.inputs)
            yield replace(
                case,
                node=replace(node, weights=weights),
                call=replace(call, inputs=inputs),
            )


def _crop(
    array: Array, axis: int | None, size: int, smaller: int, from_the_end: bool
) -> Array:
    shape = [
        smaller if have == size and axis in (None, number) else have
        for number, have in enumerate(array.shape)
    ]
    return cropped(array, shape, from_the_end)
