"""One call of a Relax function, held against its source, its passes and its kernels."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...engine.isolation import isolated
from ...frontend.extract.adapter import operator, walk
from ...frontend.extract.install import tvm_versions
from ...harness.helpers.relax import difference
from ...model.failure import Cause
from ...model.finding import KERNELS, OPERATORS, OUTPUTS, PASSES, Kind
from ...model.graph import Array, Call, GraphReproducer, Tolerance, wrong_result
from .evaluator import Evaluator, lowering_after
from .expected import BadExpectedError, fitted_to
from .framework import RandomModelError, UnavailableError, Values
from .history import Facts, FunctionRun
from .kernels import KernelCheck
from .operators import OPERATOR_RTOL, OperatorSearch, source_model
from .passes import PassSearch
from .replay import replay
from .report import Departure, Diagnosis, Suspect, Symptom
from .rounding import precision_of
from .storing import graph_of

_BAD_INDEX = re.compile(r"(?i)(ind(ex|ices)|idx)\b.* out of (data )?(bounds|range)")
"""As ONNX Runtime, NumPy and PyTorch say it."""


class RunDiagnosis:
    def __init__(self, run: FunctionRun, facts: Facts, diagnosis: Diagnosis) -> None:
        self.run, self.facts, self.diagnosis = run, facts, diagnosis
        self.right: list[Array] | None = None
        self.judge = "the expected values"
        self.operators: OperatorSearch | None = None
        self.framework_outputs: list[Array] | None = None
        self.doubt: str | None = None
        """Why the outputs may differ from `right` with nothing being wrong."""
        self.is_stale = False
        """Whether the tensors that were only held are no longer those of the call."""
        self.evaluator = Evaluator(run)
        self._ask_the_framework()
        self._take_the_expected_values()
        precision = precision_of(facts.expected.values())
        self.passes = PassSearch(self.evaluator, run.failure, self.right, precision)

    def make(self) -> None:
        if self.diagnosis.bad_input:
            return
        self._replace_stale_outputs()
        if self._is_right():
            return
        if self.doubt and self.right is not None:
            self.diagnosis.could_not(OUTPUTS, self.doubt)
        if found := self.passes.among_the_users():
            self.diagnosis.departures.append(found)
            return
        suspects, leads = self._suspect_kernels(), self.diagnosis.departures
        if self.diagnosis.bad_input:
            return
        # On finite inputs, a wrong kernel is the cause of whatever else is wrong.
        if any(map(_is_plainly_wrong, suspects)):
            leads += sorted(suspects, key=_is_plainly_wrong, reverse=True)
        elif found := self._wrong_operator() or self._wrong_pass():
            leads += [found, *suspects]
        else:
            leads += [*suspects, *filter(None, [self._wrong_module()])]
            self._note_what_is_wrong()

    def _ask_the_framework(self) -> None:
        imported = self.run.build.version.lineage_of(self.run.function)[0].imported
        if not imported or self.run.function != "main":
            if not self.facts.expected:
                reason = "the module came from neither ONNX nor torch.export"
                self.diagnosis.could_not(OPERATORS, reason)
            return
        model = source_model(imported)
        inputs = self.evaluator.inputs_for(imported.module)
        is_bundled = any(isinstance(each, list) for each in inputs)
        if is_bundled or len(inputs) != len(imported.module["main"].params):
            inputs = inputs[: len(imported.input_names())]
            self.doubt = (
                "a pass took over the weights, so the framework may have others"
            )

        def evaluate() -> tuple[str, Values] | UnavailableError:
            try:
                values = model.values(inputs)
            except UnavailableError as error:
                return error
            return model.name, values

        if not isinstance(outcome := isolated(evaluate), tuple):
            if isinstance(outcome, RandomModelError):
                self.doubt = str(outcome)
            if self.facts.judges_inputs and _BAD_INDEX.search(str(outcome)):
                cause = f"its framework finds an index out of range ({outcome})"
                self.diagnosis.bad_input = f"{cause}. Give valid indices with --inputs"
            self.diagnosis.could_not(OPERATORS, f"no right values to be had: {outcome}")
            return
        name, values = outcome
        self.operators = OperatorSearch(imported, model, values)
        self.framework_outputs = _flat(model.outputs(values))
        if not self.facts.expected:
            self.right, self.judge = self.framework_outputs, name

    def _take_the_expected_values(self) -> None:
        """An output that the user has left out is held against the framework's."""
        expected, known = (
            self.facts.expected,
            self.framework_outputs or self.run.outputs,
        )
        if not expected or known is None:
            return
        try:
            self.right = fitted_to(known, expected)
        except BadExpectedError as error:
            self.diagnosis.bad_input = str(error)
        others = [str(n) for n in range(len(known)) if n not in expected]
        if others and not self.framework_outputs:
            self.judge += f" (there are none for output {', '.join(others)})"

    @functools.cached_property
    def _replayed(self) -> KernelCheck | Cause:
        return replay(self.run.build, self.run.function, self.run.inputs)

    def _replace_stale_outputs(self) -> None:
        """If the program has refilled its tensors, a call on the new values is searched."""
        got, rtol = self.run.outputs, self.passes.rtol
        if self.run.is_copy or got is None:
            return
        if self.right is not None and not difference(got, self.right, rtol):
            return
        again = None if isinstance(self._replayed, Cause) else self._replayed.outputs
        if again is not None and difference(again, got, rtol):
            self.run, self.is_stale = replace(self.run, outputs=again), True
            reason = f"the tensors of {self.run.function} have changed since its call"
            self.diagnosis.could_not(OUTPUTS, reason)

    def _is_right(self) -> bool:
        got, rtol = self.run.outputs, self.passes.rtol
        if self.right is None or got is None:
            return False
        found = difference(got, self.right, rtol)
        outcome = found or f"they agree to {rtol:.2g}"
        where = f"{self.run.function}, against {self.judge}"
        self.diagnosis.did(OUTPUTS, f"{where}: {outcome}")
        has_gaps = not self.framework_outputs and len(self.facts.expected) < len(got)
        return not found and not has_gaps

    def _suspect_kernels(self) -> list[Suspect]:
        check = self._replayed
        if isinstance(check, Cause):
            reason = f"{self.run.function} fails outside its kernels: {check}"
            self.diagnosis.could_not(KERNELS, reason)
            return []
        check.report(self.diagnosis)
        suspects = check.suspects
        # If the framework takes the inputs, it is TVM that has put an index out of range.
        if check.stray and self.facts.judges_inputs and not self.framework_outputs:
            if not any(map(_is_plainly_wrong, suspects)):
                self.diagnosis.bad_input = (
                    f"{check.stray}. Give valid indices with --inputs"
                )
        if self.facts.has_made_up_inputs:  # they may well be outside a domain
            suspects = list(filter(_has_finite_inputs, suspects))
        is_meant = self.right and not all(map(_is_finite, self.right))
        if is_meant or self.is_stale or self.facts.has_made_up_inputs:
            suspects = [s for s in suspects if s.symptom is not Symptom.NOT_FINITE]
        return [*suspects, *check.for_scripts]

    def _wrong_operator(self) -> Departure | None:
        if not (search := self.operators) or self._is_plainly_right():
            return None
        if found := search.first_wrong(self.evaluator):
            return found
        for reason in search.unjudged:
            self.diagnosis.could_not(OPERATORS, reason)
        if not search.unjudged:
            count = len(search.model.operators())
            self.diagnosis.did(OPERATORS, f"none of {count} is wrong by itself")
        if search.disputed:
            reason = f"{search.disputed} has several right results, and TVM gives one"
            self.diagnosis.could_not(OPERATORS, reason)
        return None

    def _is_plainly_right(self) -> bool:
        """Whether the module as it came, plainly compiled, gives the right outputs."""
        plain = self.evaluator.of(self.passes.first)
        if self.right is None or isinstance(plain, Cause):
            return False
        if difference(plain, self.right, self.passes.rtol):
            return False
        agrees = f"plainly compiled, the module agrees with {self.judge}"
        self.diagnosis.did(OPERATORS, agrees)
        return True

    def _wrong_pass(self) -> Departure | None:
        search, got = self.passes, self.run.outputs
        if isinstance(plain := self.evaluator.of(search.first), Cause):
            reason = f"plainly compiled for the CPU, the module fails: {plain}"
            self.diagnosis.could_not(PASSES, reason)
            return None
        if got is not None and not difference(got, plain, search.rtol):
            agrees = "the outputs are those of the module before its passes"
            self.diagnosis.did(PASSES, agrees)
            return None
        if found := search.first_wrong():
            return found
        if count := len(search.changes) - len(search.unrunnable):
            outcome = "none changes the outputs by more than rounding"
            self.diagnosis.did(PASSES, f"of {count} that change the module, {outcome}")
        unrunnable = [
            v.step.name for v in search.changes if v.step and v in search.unrunnable
        ]
        if unrunnable:
            later = len(unrunnable) - 1
            more = f" and {later} later ones" if later else ""
            reason = f"it doesn't run on the CPU after {unrunnable[0]}{more}"
            self.diagnosis.could_not(PASSES, reason)
        return None

    def _note_what_is_wrong(self) -> None:
        """For the case that no suspect is confirmed."""
        run, want, judge = self.run, self.right, self.judge
        if run.failure:
            self.diagnosis.fault = f"{run.function} fails: {run.failure}"
            return
        if want is None or self._is_disputed():
            plain = self.evaluator.of(self.passes.first)
            want = None if isinstance(plain, Cause) else plain
            judge = "its plain build for the CPU"
        if want is None:
            return
        if len(want) != len(run.outputs):  # a pass may add or drop some on purpose
            reason = f"{run.function} and {judge} have different numbers of outputs"
            self.diagnosis.could_not(OUTPUTS, reason)
            return
        if difference(run.outputs, want, self.passes.rtol):
            where = f"{run.function}, against {judge}"
            tolerance = self._beyond_rounding()
            if found := difference(run.outputs, want, tolerance.rtol, tolerance.spare):
                self.diagnosis.fault = f"{where}: {found}"
            else:
                self.diagnosis.did(OUTPUTS, f"{where}: rounding explains that")

    def _is_disputed(self) -> bool:
        """Whether TVM's outputs need not be those that are called right."""
        if self.doubt:
            return True
        if not (self.operators and self.operators.disputed):
            return False
        # The user's expected values are as open as the framework's, if they are the same.
        theirs, right = self.framework_outputs or [], self.right or []
        return not difference(right, theirs, self.passes.rtol)

    def _beyond_rounding(self) -> Tolerance:
        tolerance = self.passes.tolerance_at(self.passes.first)
        return Tolerance(max(tolerance.rtol, OPERATOR_RTOL), tolerance.spare)

    def _wrong_module(self) -> Departure | None:
        """It is wrong before any pass, by more than rounding, and no one node is to blame."""
        first = self.passes.first
        plain = self.evaluator.of(first)
        if self.right is None or isinstance(plain, Cause):
            return None
        if not difference(plain, self.right, self.passes.rtol):
            return None
        if self._is_disputed():
            return None
        theirs = self.framework_outputs
        if theirs and not difference(plain, theirs, OPERATOR_RTOL):
            doubt = "its framework agrees with TVM, and not with the expected values"
            self.diagnosis.did(OPERATORS, doubt)
            return None
        tolerance = self._beyond_rounding()
        found = difference(plain, self.right, tolerance.rtol, tolerance.spare)
        if not found:
            return None
        function = self.run.function
        name = _only_operator(first.module[function]) or f"somewhere in {function}"
        detail = f"the module before any pass, against {self.judge}: {found}"
        call = Call(
            self.run.function,
            tuple(self.evaluator.inputs_for(first.module)),
            tuple(self.right),
            tolerance,
            lowering_after(first),
        )
        graph, failure = graph_of(first.module), wrong_result(found)
        reproducer = GraphReproducer(
            Kind.OPERATOR, name, graph, failure, tvm_versions(), call=call
        )
        return Departure(Kind.OPERATOR, name, detail, reproducer)


def _is_plainly_wrong(suspect: Suspect) -> bool:
    return suspect.symptom is Symptom.DIFFERS_PLAINLY and _has_finite_inputs(suspect)


def _has_finite_inputs(suspect: Suspect) -> bool:
    return all(_is_finite(each) for each in suspect.call.before if each is not None)


def _is_finite(array: Array) -> bool:
    return "float" not in array.dtype.name or bool(np.isfinite(array).all())


def _flat(values: list[Any]) -> list[Array]:
    groups = (_flat(v) if isinstance(v, list) else [np.asarray(v)] for v in values)
    return [array for group in groups for array in group]


def _only_operator(function: Any) -> str | None:
    names = {name for node in walk(function) if (name := operator(node))}
    return names.pop().removeprefix("relax.") if len(names) == 1 else None
