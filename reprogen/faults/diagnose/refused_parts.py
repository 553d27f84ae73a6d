"""The smallest part of a model that TVM's frontend refuses as it does the whole."""

from __future__ import annotations

import contextlib
from collections.abc import Container
from dataclasses import dataclass, replace

from ...engine.isolation import isolated
from ...frontend.extract.adapter import tensor_of
from ...model.failure import Cause
from ...model.finding import Kind
from ...model.graph import Array, Node, ones
from ...report.formatting import count_of
from ..frameworks.framework import Alone, Made, Operator, SourceModel, inputs_of_part
from ..frameworks.nodes import imported_by_tvm
from ..frameworks.value_store import ValueStore
from .judging import refused
from .refusals import A_CRASH, Refusal, Site, where_it_fails
from .report import Departure

_MOST_NODES = 60
_SMALL_ARRAY = 64  # elements


@dataclass
class PartSearch:
    model: SourceModel
    values: ValueStore
    made: Made
    refused_too: Container[Operator]
    """A part with one of these would fail for that one's sake."""

    def departure(self, alike: list[Refusal]) -> Departure:
        """One for all of them. Each may need other nodes, so a few are tried."""
        smallest = filter(None, map(self._smallest, alike[:3]))
        refusal, alone, is_open = next(smallest, (alike[0], None, False))
        if refusal.lacking:
            about = "TVM's frontend lacks this operator"
        else:
            about = "TVM's frontend has this operator, but mishandles it"
        about += " where sizes are dynamic" if is_open else ""
        label = refusal.operator.label
        detail = f"node {label}: {about}"
        if others := len(alike) - 1:
            detail += f". So it is with {count_of(others, 'more node')}"
        detail += (
            ". Fixed sizes may avoid that (for ONNX, --input-shape)" if is_open else ""
        )
        case = refused(refusal.name, alone.node) if alone else None
        return Departure(
            Kind.IMPORT,
            refusal.name,
            (
                detail
                if case
                else f"{detail}. No part of the model fails in that way alone"
            ),
            case,
            alone.shapes if alone else (),
            explanation=about,
            node_label=label,
        )

    def first_failing_at(self, site: Site) -> Operator | None:
        """For a failure that came in no node, as on the type of an input."""
        operators = self.model.operators
        return next((o for o in operators if self._failing([o], site, True)), None)

    def _smallest(self, refusal: Refusal) -> tuple[Refusal, Alone, bool] | None:
        """With whether it needs its dynamic sizes."""
        part, site = [refusal.operator], refusal.site
        if alone := self._failing(part, site, is_open=False):
            return refusal, alone, False
        while not (alone := self._failing(part, site, is_open=True)):
            wider = self._with_producers(part)
            if wider == part or len(wider) > _MOST_NODES:
                return None
            part = wider
        for operator in reversed(part[:-1]):
            fewer = _leading_to_the_last(
                [each for each in part if each is not operator]
            )
            if fewer != part and (found := self._failing(fewer, site, is_open=True)):
                part, alone = fewer, found
        fixed = self._failing(part, site, is_open=False)
        return refusal, fixed or alone, not fixed

    def _with_producers(self, part: list[Operator]) -> list[Operator]:
        """A constant needs none: it is the same to the frontend, wherever it came from."""
        read = {n for n in inputs_of_part(part) if tensor_of(self.made.get(n)) is None}
        return [
            each
            for each in self.model.operators
            if each in part or (read & {*each.outputs} and each not in self.refused_too)
        ]

    def _failing(self, part: list[Operator], site: Site, is_open: bool) -> Alone | None:
        with contextlib.suppress(Exception):  # as for an input that no script can hold
            alone = self.model.alone(part, self.values, self.made, is_open)
            node = replace(
                alone.node,
                inputs=tuple(_without_bulk(a, 0) for a in alone.node.inputs),
                weights=tuple(
                    _without_bulk(a, _SMALL_ARRAY) for a in alone.node.weights
                ),
            )
            if _site_of_refusal(node) == site:
                return replace(alone, node=node)
        return None


def _leading_to_the_last(part: list[Operator]) -> list[Operator]:
    kept = part[-1:]
    for operator in reversed(part[:-1]):
        if {*operator.outputs} & {name for each in kept for name in each.inputs}:
            kept.insert(0, operator)
    return kept


def _without_bulk(array: Array, most: int) -> Array:
    """A frontend never sees the values of an input, and reads only small weights."""
    is_bulk = "float" in array.dtype.name and array.size > most
    return ones(array.shape, array.dtype.name) if is_bulk else array


def _site_of_refusal(node: Node) -> Site | None:
    site = isolated(lambda: where_it_fails(lambda: imported_by_tvm(node)))
    return A_CRASH if isinstance(site, Cause) else site
