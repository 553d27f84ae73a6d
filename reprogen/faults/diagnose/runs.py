"""One call of a Relax function, held against its source, its passes and its kernels."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...engine.isolation import isolated
from ...frontend.extract.adapter import operator, walk
from ...frontend.extract.install import tvm_versions
from ...harness.helpers.relax import difference, type_difference
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from ...model.finding import KERNELS, OPERATORS, OUTPUTS, PASSES, Kind
from ...model.graph import Array, Call, GraphReproducer, Tolerance, wrong_result
from ..frameworks.nodes import source_model
from ..frameworks.value_store import ValueStore
from .evaluator import Evaluator, lowering_after
from .expected import BadExpectedError, fitted_to
from .gpu_workers import GpuWorkers
from .history import Facts, FunctionRun
from .judging import OPERATOR_RTOL, flat
from .kernels import KernelCheck
from .operators import OperatorSearch
from .passes import PassSearch
from .replay import replay
from .report import NOT_IMPORTED, Departure, Diagnosis, Suspect, Symptom
from .rounding import precision_of
from .storing import graph_of

_BAD_INDEX = re.compile(r"(?i)(ind(ex|ices)|idx)\b.* out of (data )?(bounds|range)")
"""As ONNX Runtime, NumPy and PyTorch say it."""


class RunDiagnosis:
    def __init__(
        self, run: FunctionRun, facts: Facts, scratch: Path, gpu_workers: GpuWorkers
    ) -> None:
        self.run, self.facts, self.diagnosis = run, facts, Diagnosis()
        self.right: list[Array] | None = None
        self.judge = "the expected values"
        self.operators: OperatorSearch | None = None
        self.framework_outputs: list[Array] | None = None
        self.doubt: str | None = None
        """Why the outputs may differ from `right` with nothing being wrong."""
        self.is_stale = False
        """Whether the tensors that were only held are no longer those of the call."""
        self.evaluator = Evaluator(run, gpu_workers)
        self._ask_the_framework(scratch)
        self._take_the_expected_values()
        precision = precision_of(facts.expected.values())
        self.passes = PassSearch(self.evaluator, run.failure, self.right, precision)

    def make(self) -> Diagnosis:
        if not self.diagnosis.bad_input:
            self._replace_stale_outputs()
            if not self._is_right():
                self._search()
        return self.diagnosis

    def _search(self) -> None:
        """Each step is compared on inputs that are right for it, so none hides another."""
        if self.doubt and self.right is not None:
            self.diagnosis.could_not(OUTPUTS, self.doubt)
        suspects, leads = self._suspect_kernels(), self.diagnosis.departures
        if self.diagnosis.bad_input:
            return
        wrong_kernels = [*filter(_is_plainly_wrong, suspects)]
        leads += [
            d for d in self._wrong_operators() if not _is_due_to(d, wrong_kernels)
        ]
        leads += self._wrong_passes(suspects)
        if leads:  # the others may only be passing on what those made
            leads += wrong_kernels
            leads += [s for s in suspects if s.symptom is Symptom.NEEDS_ITS_SCRIPT]
            return
        leads += sorted(suspects, key=_is_plainly_wrong, reverse=True)
        if not wrong_kernels:
            leads += filter(None, [self._wrong_module()])
            self._note_what_is_wrong()

    def _ask_the_framework(self, scratch: Path) -> None:
        imported = self.run.build.version.lineage_of(self.run.function)[0].imported
        if not imported or self.run.function != "main":
            if not self.facts.expected:
                self.diagnosis.could_not(OPERATORS, NOT_IMPORTED)
            return
        model = source_model(imported)
        inputs = self.evaluator.inputs_for(imported.module)
        is_bundled = any(isinstance(each, list) for each in inputs)
        if is_bundled or len(inputs) != len(imported.module["main"].params):
            inputs = inputs[: len(imported.input_names())]
            self.doubt = (
                "a pass took over the weights, so the framework may have others"
            )
        ran = isolated(lambda: model.evaluate(inputs, ValueStore(scratch)))
        if isinstance(ran, Cause) or ran.trouble:
            self._do_without_the_framework(str(getattr(ran, "trouble", ran)))
            return
        if random := [o for o in model.operators if model.is_random(o, ran.values)]:
            self.doubt = f"{random[0].name} draws random numbers"
            self._do_without_the_framework(self.doubt)
            return
        self.operators = OperatorSearch(imported, model, ran.values, imported.values)
        self.framework_outputs = flat(model.outputs(ran.values))
        if not self.facts.expected:
            self.right, self.judge = self.framework_outputs, ran.judge

    def _do_without_the_framework(self, reason: str) -> None:
        if self.facts.judges_inputs and _BAD_INDEX.search(reason):
            cause = f"its framework finds an index out of range ({reason})"
            self.diagnosis.bad_input = f"{cause}. Give valid indices with --inputs"
        self.diagnosis.could_not(OPERATORS, f"no right values to be had: {reason}")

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
        return replay(
            self.run.build,
            self.run.function,
            self.run.inputs,
            self.evaluator.gpu_workers,
        )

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
        found = self._difference_from_right(got)
        outcome = found or f"they agree to {rtol:.2g}"
        where = f"{self.run.function}, against {self.judge}"
        self.diagnosis.did(OUTPUTS, f"{where}: {outcome}")
        has_gaps = not self.framework_outputs and len(self.facts.expected) < len(got)
        return not found and not has_gaps

    def _difference_from_right(self, got: list[Array]) -> str:
        """The user may have saved the expected values in any type."""
        assert self.right is not None
        found = difference(got, self.right, self.passes.rtol)
        return found or type_difference(got, self.framework_outputs or [])

    def _suspect_kernels(self) -> list[Suspect]:
        check = self._replayed
        if isinstance(check, Cause):
            reason = (
                f"{self.run.function} can't be followed through its kernels: {check}"
            )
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

    def _wrong_operators(self) -> list[Departure]:
        if not (search := self.operators) or self._is_plainly_right():
            return []
        search.in_a_run(self.evaluator)
        search.report(self.diagnosis)
        return search.departures()

    def _is_plainly_right(self) -> bool:
        """Whether the module as it came, plainly compiled, gives the right outputs."""
        plain = self.evaluator.of(self.passes.first)
        if self.right is None or isinstance(plain, Cause):
            return False
        if self._difference_from_right(plain):
            return False
        agrees = f"plainly compiled, the module agrees with {self.judge}"
        self.diagnosis.did(OPERATORS, agrees)
        return True

    def _wrong_passes(self, suspects: list[Suspect]) -> list[Departure]:
        search, got = self.passes, self.run.outputs
        if isinstance(plain := self.evaluator.of(search.first), Cause):
            reason = f"plainly compiled, the module fails: {plain}"
            self.diagnosis.could_not(PASSES, reason)
            return []
        if got is not None and not search.differ(got, plain):
            agrees = "the outputs are those of the module before its passes"
            self.diagnosis.did(PASSES, agrees)
            return []
        # A kernel that is wrong on the GPU alone would make the first pass there look so.
        if any(each.symptom is not Symptom.NEEDS_ITS_SCRIPT for each in suspects):
            search.stay_on_the_cpu()
        if found := search.every_wrong(got):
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
            reason = f"plainly compiled, it doesn't run after {unrunnable[0]}{more}"
            self.diagnosis.could_not(PASSES, reason)
        return []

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


def _is_due_to(operator: Departure, wrong_kernels: list[Suspect]) -> bool:
    """An operator is tried with no schedule, so only a kernel without one can be its cause."""
    kernels = (each.call.kernel for each in wrong_kernels)
    return any(
        operator.node_label in each.pair.sources or _is_named_after(each, operator.name)
        for each in kernels
        if each.schedule == "none"
    )


def _is_named_after(kernel: BuiltKernel, operator: str) -> bool:
    """For one whose nodes aren't known."""
    own = operator.removeprefix("aten.").partition(".")[0].lower()
    return not kernel.pair.sources and own in kernel.pair.prim_func.lower()


def _has_finite_inputs(suspect: Suspect) -> bool:
    return all(_is_finite(each) for each in suspect.call.before if each is not None)


def _is_finite(array: Array) -> bool:
    return "float" not in array.dtype.name or bool(np.isfinite(array).all())


def _only_operator(function: Any) -> str | None:
    names = {name for node in walk(function) if (name := operator(node))}
    return names.pop().removeprefix("relax.") if len(names) == 1 else None
