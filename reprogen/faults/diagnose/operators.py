"""The nodes of an imported model that TVM computes otherwise than their framework."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...frontend.extract.adapter import kind, type_of
from ...frontend.sources.imports import Import
from ...model.finding import OPERATORS, Kind
from ...report.formatting import count_of
from ...system.errors import describe
from ..frameworks.framework import Made, Operator, SourceModel, producers_in
from ..frameworks.value_store import ValueStore
from .evaluator import Evaluator
from .judging import judge
from .probing import probe
from .report import Departure, Diagnosis

_TRIES = 3  # of one operator's suspects: each takes an import and a build
_MOST_SHAPE_STEPS = 12
# For a model that doesn't run. An unscheduled kernel takes a second for that much work.
_PATIENCE, _MOST_WORK = 25, 1e8


@dataclass
class OperatorSearch:
    imported: Import
    model: SourceModel
    values: ValueStore
    made: Made
    found: dict[str, Departure] = field(default_factory=dict)
    """By operator: one stands for all of its nodes."""
    disputed: str | None = None
    unjudged: list[str] = field(default_factory=list)
    """The nodes that could not be tried alone, each with the reason."""

    def __post_init__(self) -> None:
        self.producers = producers_in(self.model)

    def in_a_run(self, evaluator: Evaluator) -> None:
        """One run of the whole module says which nodes are worth trying alone."""
        operators = [*filter(self._can_be_judged, self.model.operators)]
        probed = len(operators) > 1 and probe(self.imported, self.values, evaluator)
        if not probed:
            self.each_alone(operators, math.inf)
            return
        suspects: dict[str, list[Operator]] = defaultdict(list)
        for each in operators:
            if probed.wrong & {*each.outputs} and not probed.left_wrong & {
                *each.inputs
            }:
                suspects[each.name].append(each)
        for alike in suspects.values():
            tried = map(self.try_suspect, sorted(alike, key=self._work)[:_TRIES])
            if found := next(filter(None, tried), None):
                if others := len(alike) - 1:
                    found.detail += (
                        f". It departs at {count_of(others, 'more node')} too"
                    )

    def each_alone(self, operators: Sequence[Operator], most_work: float) -> None:
        """The smallest node of each sort comes first, in case the time runs out."""
        deadline, left_out = time.monotonic() + _PATIENCE, 0
        for operator in self._most_telling_first(operators):
            if operator.name in self.found:
                continue
            if time.monotonic() > deadline or self._work(operator) > most_work:
                left_out += 1
            else:
                self._try([operator], is_open=False)
        if left_out:
            self.unjudged.append(f"{left_out} nodes were left out, to save time")

    def of_a_model_that_cant_run(self, without: Container[Operator]) -> None:
        operators = [o for o in self.model.operators if o not in without]
        self.each_alone([*filter(self._can_be_judged, operators)], _MOST_WORK)

    def try_suspect(self, operator: Operator) -> Departure | None:
        """If it is right by itself, the fault may lie in the sizes that it was given."""
        if found := self._try([operator], is_open=False):
            return found
        steps = self._with_its_sizes(operator)[-_MOST_SHAPE_STEPS:]
        parts = (self._with_its_sizes(each) for each in steps)
        return next(filter(None, (self._try(p, is_open=True) for p in parts)), None)

    def departures(self) -> list[Departure]:
        """In the model's order."""
        labels = {each.label: n for n, each in enumerate(self.model.operators)}
        return sorted(self.found.values(), key=lambda each: labels[each.node_label])

    def report(self, diagnosis: Diagnosis) -> None:
        for reason in dict.fromkeys(self.unjudged):
            diagnosis.could_not(OPERATORS, reason)
        if self.found:
            diagnosis.did(OPERATORS, f"wrong by themselves: {', '.join(self.found)}")
        elif not self.unjudged:
            diagnosis.did(OPERATORS, "none that is imported is wrong by itself")
        if self.disputed:
            reason = f"{self.disputed} has several right results, and TVM gives one"
            diagnosis.could_not(OPERATORS, reason)

    def _try(self, part: list[Operator], is_open: bool) -> Departure | None:
        operator = part[-1]
        if operator.name in self.found:
            return self.found[operator.name]
        if not all(map(self._has_its_inputs, part)):
            return None
        try:
            alone = self.model.alone(part, self.values, self.made, is_open)
        except Exception as error:  # the other nodes can still be judged
            self.unjudged.append(f"{operator.name} can't be cut out: {describe(error)}")
            return None
        verdict = judge(operator.name, alone.node)
        if verdict.disputed:
            self.disputed = f"{operator.name} ({operator.label})"
        if verdict.trouble and not is_open:
            self.unjudged.append(
                f"{operator.name} can't be run alone: {verdict.trouble}"
            )
        case = verdict.reproducer
        # Cut out with dynamic sizes, it may fail to build for want of their relations.
        if not case or (is_open and not case.failure.is_wrong_result):
            return None
        about = f"against {verdict.judge}"
        if not case.failure.is_wrong_result:
            about = f"which TVM imports and {verdict.judge} runs"
        detail = (
            f"node {operator.label}, {about}: {case.failure}{self._about_the_opset()}"
        )
        self.found[operator.name] = Departure(
            Kind.OPERATOR,
            operator.name,
            detail,
            case,
            alone.shapes,
            explanation=f"This is the node by itself, {about}{self._about_the_opset()}",
            node_label=operator.label,
        )
        return self.found[operator.name]

    def _about_the_opset(self) -> str:
        if not (forced := self.imported.onnx.forced_opset):
            return ""
        return f". The program imports it with opset={forced}, which is not the model's"

    def _can_be_judged(self, operator: Operator) -> bool:
        return (
            operator.name != "Constant"
            and all(map(self.values.type_of, operator.outputs))
            and self._has_its_inputs(operator)
            and not self.model.is_random(operator, self.values)
        )

    def _has_its_inputs(self, operator: Operator) -> bool:
        """A script holds arrays and numbers, and no sequence."""
        return all(
            self.values.type_of(name) or isinstance(self.values.get(name), int | float)
            for name in operator.inputs
        )

    def _with_its_sizes(self, operator: Operator) -> list[Operator]:
        """With the nodes that work out its sizes. A probe sees only tensors."""
        part = {operator}
        for each in reversed(self.model.operators):
            for name in each.inputs if each in part else ():
                is_tensor = kind(type_of(self.made.get(name))) == "TensorType"
                if name in self.producers and not is_tensor:
                    part.add(self.producers[name])
        return [each for each in self.model.operators if each in part]

    def _most_telling_first(self, operators: Sequence[Operator]) -> list[Operator]:
        """One node of each operator, then a second of each, and so on. No two are alike."""
        distinct = {self._likeness(each): each for each in reversed(operators)}
        turns: dict[Operator, int] = {}
        counts: dict[object, int] = defaultdict(int)
        for each in sorted(distinct.values(), key=self._work):
            dtypes = [own[0] for own in map(self.values.type_of, each.inputs) if own]
            sort = each.name, *dtypes
            turns[each] = counts[sort]
            counts[sort] += 1
        return sorted(turns, key=turns.__getitem__)

    def _likeness(self, operator: Operator) -> object:
        """Nodes that agree in this differ only in their weights and values."""
        types = map(self.values.type_of, [*operator.inputs, *operator.outputs])
        return operator.name, self.model.settings_of(operator), *types

    def _work(self, operator: Operator) -> float:
        """In steps of a loop. For a product of matrices it is exact."""
        types = map(self.values.type_of, [*operator.inputs, *operator.outputs])
        sizes = sorted(math.prod(each[1]) for each in types if each)
        is_a_product = any(n in operator.name.lower() for n in ("mm", "matmul", "conv"))
        return (
            math.sqrt(np.prod(sizes[-3:], dtype=float)) if is_a_product else sum(sizes)
        )
