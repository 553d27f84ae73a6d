"""A model that never ran, since its import or its build failed: all that is wrong in it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...engine.isolation import isolated_with_last_word
from ...frontend.extract.adapter import tensor_of
from ...frontend.sources.imports import Import, made_by
from ...model.finding import OPERATORS, OUTPUTS
from ..frameworks.framework import Evaluation, Made, Operator, SourceModel
from ..frameworks.nodes import source_model
from ..frameworks.parameters import DYNAMIC_SIZE, InputMaker
from ..frameworks.value_store import ValueStore
from .history import Facts
from .operators import OperatorSearch
from .refusals import ImportWalk, Refusal
from .refused_parts import PartSearch
from .report import Departure, Diagnosis

# Most models that take images need a size that can be halved five times.
_DYNAMIC_SIZES = DYNAMIC_SIZE, 32


def diagnose_unrun(imported: Import, facts: Facts, scratch: Path) -> Diagnosis:
    """The frontend may crash. Then the search starts again, and leaves that node out."""
    fatal: set[int] = set()
    while True:
        search = _Search(imported, source_model(imported), facts, scratch, fatal)
        outcome = isolated_with_last_word(search.run)
        if isinstance(outcome, Diagnosis):
            return outcome
        if not isinstance(outcome, int):
            failed = Diagnosis()
            failed.could_not(OPERATORS, f"the search failed: {outcome}")
            if imported.module is None:
                failed.fault = "TVM can't import the model"
            return failed
        fatal.add(outcome)


@dataclass
class _Search:
    imported: Import
    model: SourceModel
    facts: Facts
    scratch: Path
    fatal: set[int]

    def run(
        self, last_word: Callable[[Diagnosis | int | None], None]
    ) -> Diagnosis | int | None:
        diagnosis = Diagnosis()
        if reason := self.model.why_invalid():
            return self._invalid(reason)
        values = self.evaluation.values
        walk = ImportWalk(self.model, values, self.fatal, last_word)
        made = self.imported.values
        if self.imported.module is None:
            walk.run()
            made = made_by(walk.frontend.importer)
        if reason := self._rejected_by_its_framework(walk.refusals, made):
            return self._invalid(reason)
        parts = PartSearch(self.model, values, made, walk.replaced)
        if walk.outside and (operator := parts.first_failing_at(walk.outside)):
            walk.refusals.insert(0, Refusal(operator, walk.outside))
        operators = OperatorSearch(self.imported, self.model, values, made)
        diagnosis.departures += _first_causes(walk.refusals, parts, operators)
        if self.imported.module is None and not diagnosis.departures:
            diagnosis.fault = "TVM can't import the model, and no one node is to blame"
        if not walk.outside:
            operators.of_a_model_that_cant_run(without=walk.replaced)
        known = list(diagnosis.departures)
        diagnosis.departures += [d for d in operators.departures() if d not in known]
        if trouble := self.evaluation.trouble:
            reason = f"its framework doesn't get to the end of the model: {trouble}"
            diagnosis.could_not(OPERATORS, reason)
        if not walk.outside:
            operators.report(diagnosis)
        diagnosis.could_not(OUTPUTS, "the model never ran, and so nor did its kernels")
        return diagnosis

    @functools.cached_property
    def evaluation(self) -> Evaluation:
        if self.facts.inputs is not None:
            return self.model.evaluate(self.facts.inputs, ValueStore(self.scratch))
        attempts = []
        for maker in map(InputMaker, _DYNAMIC_SIZES):
            inputs = [maker.seeded(each) for each in self.model.parameters()]
            attempts.append(self.model.evaluate(inputs, ValueStore(self.scratch)))
            if not attempts[-1].trouble or not maker.sizes:
                break
        return max(attempts, key=lambda each: len(each.values))

    def _rejected_by_its_framework(
        self, refusals: list[Refusal], made: Made
    ) -> str | None:
        for operator in (each.operator for each in refusals if not each.lacking):
            error = self.evaluation.rejected.get(operator.label)
            if error and (self.facts.has_all_inputs or self._is_fixed(operator, made)):
                return f"its framework fails at the node {operator.label} too: {error}"
        return None

    def _is_fixed(self, operator: Operator, made: Made) -> bool:
        """Whether nothing made up can be what it objects to: a size, an index or a scale."""
        dims = (dim for each in self.model.parameters() for dim in each.dims or ("?",))
        data, *settings = operator.inputs or [""]
        dtype, _ = self.evaluation.values.type_of(data) or ("", ())
        are_constants = all(tensor_of(made.get(name)) is not None for name in settings)
        return all(map(str.isdigit, dims)) and "float" in dtype and are_constants

    def _invalid(self, reason: str) -> Diagnosis:
        fault = f"the model is invalid: {reason.rstrip('.')}"
        return Diagnosis(fault=fault, bad_input=f"{fault}. Export it again")


def _first_causes(
    refusals: list[Refusal], parts: PartSearch, operators: OperatorSearch
) -> list[Departure]:
    """One for each operator and way of failing. A node that only notices gives way."""
    groups: dict[object, list[Refusal]] = defaultdict(list)
    for each in refusals:
        causes = tuple(cause.name for cause in each.causes)
        groups[each.name, None if each.lacking else each.site, causes].append(each)
    found: list[Departure] = []
    for alike in groups.values():
        causes_found = [*filter(None, map(operators.try_suspect, alike[0].causes))]
        for departure in causes_found:
            departure.detail += f". The import then fails at {alike[0].name}"
        found += causes_found or [parts.departure(alike)]
    return list(dict.fromkeys(found))
