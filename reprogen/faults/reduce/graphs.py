"""`reduce` for a module script. Each candidate gets its own expected values."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.pool import WorkerDiedError
from ...engine.worker import silence
from ...frontend.extract.adapter import is_well_formed
from ...model.graph import GraphReproducer
from ...report.formatting import count_of
from ...script.graph_script import as_users_own, graph_files
from ...script.replacing import Destination
from ...system.errors import ReprogenError
from ..diagnose.recheck import rechecked
from ..diagnose.storing import graph_of, module_of
from .graph_edits import Cut, Outline, after_the_cut, cuts_of, outline_of
from .graph_sizes import with_smaller_tensors
from .search import Search, SearchBudget


@dataclass(frozen=True)
class Candidate:
    case: GraphReproducer
    outline: Outline | None = None
    """A node has none."""
    cut: Cut | None = None
    """One that a worker has yet to make."""


@dataclass(frozen=True)
class ReducedGraph:
    start: Candidate
    search: Search[Candidate]


def can_be_reduced(case: GraphReproducer) -> bool:
    """Something has to say what a part of it should give."""
    return bool(case.node or case.the_pass or not case.call)


def reduce_graph(
    path: Path,
    start: GraphReproducer,
    destination: Path,
    timeout: float,
    budget: SearchBudget,
    say: Callable[[str], None],
    pool: Pool,
) -> ReducedGraph:
    """`destination` always holds the best so far. Ctrl-C ends the search, not the call."""
    if not can_be_reduced(start):
        raise ReprogenError(
            f"{path}: nothing says what a part of this module should give, so it can't "
            "be reduced. Report it as it is."
        )
    say("confirming the failure")
    if (seen := failure_of_graph(start, pool, timeout)) != start.failure:
        raise ReprogenError(
            f"{path}: it gives {seen or 'no failure'} here, so there is nothing to "
            "reduce. Use the TVM that it names."
        )

    def if_it_fails(candidate: Candidate) -> Candidate | None:
        with contextlib.suppress(WorkerDiedError):
            return pool.call(_attempt, candidate, timeout)
        return None

    def write(best: Candidate) -> None:
        case = replace(
            best.case, is_private=start.is_private
        )  # part of a secret is one
        output.write(as_users_own(graph_files(case, destination.name)))

    def progress() -> None:
        say(f"{size_of(search.best)} after {search.tried} candidates")

    output, first = Destination(destination), pool.call(_outlined, start)
    search = Search(first, [_with_a_cut, _with_smaller_tensors], if_it_fails, _identity)
    search.run(budget, write, progress)
    return ReducedGraph(first, search)


def size_of(candidate: Candidate) -> str:
    elements = count_of(sum(a.size for a in candidate.case.given_arrays), "element")
    outline = candidate.outline
    return (
        f"{count_of(outline.all_bindings, 'binding')} and {elements}"
        if outline
        else elements
    )


def _with_a_cut(best: Candidate) -> Iterator[Candidate]:
    for cut in cuts_of(best.outline) if best.outline else ():
        yield replace(best, cut=cut)


def _with_smaller_tensors(best: Candidate) -> Iterator[Candidate]:
    return (replace(best, case=case) for case in with_smaller_tensors(best.case))


def _identity(candidate: Candidate) -> Hashable:
    case = candidate.case
    arrays = [(each.shape, each.flat[:6].tobytes()) for each in case.given_arrays]
    return case.node.source if case.node else case.graph.text, candidate.cut, *arrays


def _outlined(case: GraphReproducer) -> Candidate:
    silence()
    if case.node:
        return Candidate(case)
    function = case.call.function if case.call else None
    return Candidate(case, outline_of(module_of(case.graph), function))


def _attempt(candidate: Candidate, timeout: float) -> Candidate | None:
    """In a worker. An exception only means that the candidate is no module."""
    silence()
    signal.alarm(max(int(timeout), 1))
    case, outline, call = candidate.case, candidate.outline, candidate.case.call
    if outline and candidate.cut:
        inputs = call.inputs if call else None
        made = after_the_cut(module_of(case.graph), outline, candidate.cut, inputs)
        if not made or (graph := graph_of(made[0])).text == case.graph.text:
            return None
        case = replace(
            case, graph=graph, call=call and replace(call, inputs=made[1] or ())
        )
    elif outline and outline.is_sound and not is_well_formed(module_of(case.graph)):
        return None
    found = rechecked(case)
    return _outlined(found) if found else None
