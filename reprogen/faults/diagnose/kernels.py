"""Holds each real call of a kernel against its NumPy form, and follows NaN to its source."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ...harness.helpers.relax import difference
from ...harness.verdict import WIDEST_RTOL
from ...kernel.analysing import analyse
from ...kernel.ir.reader import read_kernel
from ...kernel.numpy_form.precision import numpy_outputs
from ...kernel.real_calls import pair_of_call
from ...model.analysis import RANDOM, Analysis, Role
from ...model.captured import KernelCall
from ...model.finding import KERNELS
from ...model.formulas import Sizes, evaluate
from ...model.graph import Array
from ...report.formatting import count_of
from .report import Diagnosis, Suspect, Symptom
from .rounding import worst_error
from .tensors import inputs_by_name

# Each takes a script's run to confirm, and the first cause is among the first.
_MOST_SUSPECTS = 8
_SLOWEST_REFERENCE = 20  # seconds
_DIFFERENCES = Symptom.DIFFERS, Symptom.DIFFERS_PLAINLY
# A plain difference is reported even if no script confirms it, so rounding must be out of
# the question: it is this many times the tolerance, and ten bfloat16 roundings at least.
_PLAIN_FACTOR, _LEAST_PLAIN_RTOL = 50, 0.05


@dataclass
class KernelCheck:
    suspects: list[Suspect] = field(default_factory=list)
    for_scripts: list[Suspect] = field(default_factory=list)
    """Calls that only their kernel's script can check."""
    outputs: list[Array] | None = None
    """Of the function, if it was run again and came to its end."""
    stray: str | None = None
    """The first index that a call's inputs put out of range."""
    calls: int = 0
    checked: set[str] = field(default_factory=set)
    unchecked: dict[str, str] = field(default_factory=dict)
    """By kernel, the reason."""
    _analyses: dict[object, tuple[Analysis, Sizes]] = field(default_factory=dict)

    def roles(self, call: KernelCall) -> list[Role]:
        return [fill.role for fill in self._analysis(call)[0].cases[0].fill]

    def check(self, call: KernelCall) -> None:
        name = call.kernel.pair.prim_func
        analysis, sizes = self._analysis(call)
        facts, kernel = analysis.cases[0], call.kernel
        is_new = name not in self.checked and name not in self.unchecked
        is_scheduled = kernel.schedule != "none"
        if is_new and is_scheduled and (kernel.stored or not analysis.numpy_kernel):
            self.for_scripts.append(Suspect(call, Symptom.NEEDS_ITS_SCRIPT))
        if not analysis.numpy_kernel or analysis.no_reference:
            reason = (
                analysis.no_reference or f"NumPy has no form for {analysis.no_numpy}"
            )
            self.unchecked[name] = reason
        elif evaluate(facts.check_seconds, sizes) > _SLOWEST_REFERENCE:
            self.unchecked[name] = "its reference would take too long"
        else:
            self._compare(call, analysis, sizes)

    def report(self, diagnosis: Diagnosis) -> None:
        if self.calls:
            counted = f"{count_of(self.calls, 'call')} of {count_of(len(self.checked), 'kernel')}"
            differ = sum(each.symptom in _DIFFERENCES for each in self.suspects)
            outcome = f"{differ} to be tried alone" if differ else "all agree"
            diagnosis.did(KERNELS, f"{counted}, against NumPy: {outcome}")
        for name, reason in self.unchecked.items():
            diagnosis.could_not(KERNELS, f"{name}: {reason}")

    def _analysis(self, call: KernelCall) -> tuple[Analysis, Sizes]:
        if (key := (call.kernel.pair.kernel, call.signature)) not in self._analyses:
            self._analyses[key] = _analysed(call)
        return self._analyses[key]

    def _compare(self, call: KernelCall, analysis: Analysis, sizes: Sizes) -> None:
        name = call.kernel.pair.prim_func
        try:
            want = _reference(call, analysis, analysis.promote)
        except Exception as error:  # as for an index that is out of range
            self.unchecked[name] = (
                f"NumPy fails on these inputs ({type(error).__name__})"
            )
            return
        self.calls += 1
        self.checked.add(name)
        is_known = any(s.call.kernel is call.kernel for s in self.suspects)
        if is_known or len(self.suspects) >= _MOST_SUSPECTS:
            return
        for number, rtol in _rtols(analysis, sizes).items():
            if difference([call.after[number]], [want[number]], rtol):
                if suspect := self._second_look(call, number, want[number]):
                    self.suspects.append(suspect)
                    return

    def _second_look(
        self, call: KernelCall, number: int, want: Array
    ) -> Suspect | None:
        """The tolerance so far was that of the first call's values."""
        analysis, sizes = _analysed(call)
        got, rtol = call.after[number], _rtols(analysis, sizes)[number]
        if rtol > WIDEST_RTOL:
            reason = "on some of its inputs, rounding or overflow decides"
            self.unchecked[call.kernel.pair.prim_func] = reason
            return None
        as_written = _reference(call, analysis, None)[number]
        found = difference([got], [want], rtol)
        if not found or not difference([got], [as_written], rtol):
            return None
        noise = worst_error(as_written, want)
        far = max(_LEAST_PLAIN_RTOL, _PLAIN_FACTOR * max(rtol, noise))
        is_plain = not analysis.cases[0].steps and difference([got], [want], far)
        return Suspect(
            call, Symptom.DIFFERS_PLAINLY if is_plain else Symptom.DIFFERS, found
        )


def _rtols(analysis: Analysis, sizes: Sizes) -> dict[int, float]:
    """For each output, by its place among the arguments."""
    facts = analysis.cases[0]
    rtols, names = facts.round(RANDOM).rtols, [fill.name for fill in facts.fill]
    return {names.index(name): evaluate(rtol, sizes) for name, rtol in rtols.items()}


def _analysed(call: KernelCall) -> tuple[Analysis, Sizes]:
    pair, sizes = pair_of_call(call.kernel.pair, call.signature)
    arrays = inputs_by_name(pair.kernel, call)
    return analyse(pair, lambda _: [sizes], arrays)[1], sizes


def _reference(call: KernelCall, analysis: Analysis, wide: str | None) -> list[Array]:
    """The arguments after NumPy's run. With no `wide` type, in the kernel's own types."""
    pairs = zip(call.before, call.signature, strict=True)
    values = [scalar if array is None else array for array, scalar in pairs]
    with np.errstate(all="ignore"):
        return numpy_outputs(str(analysis.numpy_kernel), values, wide)


def _has_infinite_constant(call: KernelCall) -> bool:
    parts = read_kernel(call.kernel.pair.kernel).parts
    return any(part.op == "const" and not math.isfinite(part.value) for part in parts)


class NonFiniteTrail:
    """For each tensor that holds a NaN or an infinity: the call that first made it."""

    def __init__(self) -> None:
        self.makers: dict[int, Suspect | None] = {}
        """By address. None if it came with the inputs, or is meant, as in a mask."""

    def follow(self, call: KernelCall, roles: list[Role], addresses: list[int]) -> bool:
        """Whether the call's inputs were free of what an earlier call made."""
        read = [n for n, role in enumerate(roles) if role is not Role.OUT]
        bad = [n for n in read if _count_not_finite(call.before[n])]
        earlier = next(filter(None, (self.makers.get(addresses[n]) for n in bad)), None)
        is_meant = bad or _has_infinite_constant(call)
        had_nan = any(np.isnan(call.before[n].astype("float32")).any() for n in bad)
        for n in (n for n, role in enumerate(roles) if role.is_written):
            self.makers.pop(addresses[n], None)
            if not (count := _count_not_finite(output := call.after[n])):
                continue
            has_nan = np.isnan(output.astype("float32")).any()
            own = None
            if not is_meant or (has_nan and not had_nan):
                what = "NaN" if has_nan else "infinity"
                detail = f"it makes the first {what}: {count} of {output.size} elements"
                own = Suspect(call, Symptom.NOT_FINITE, f"{detail} are not finite")
            self.makers[addresses[n]] = earlier or own
        return earlier is None


def _count_not_finite(array: Array | None) -> int:
    if array is None or "float" not in array.dtype.name:
        return 0
    return int(array.size - np.isfinite(array).sum())
