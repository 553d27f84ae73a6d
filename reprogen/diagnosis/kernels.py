"""Holds each real call of a kernel against its NumPy form, and follows NaN to its source."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from ..engine.graphs import difference
from ..kernel.analysing import analyse
from ..kernel.real_calls import pair_of_call
from ..model.analysis import Analysis, Role
from ..model.captured import KernelCall
from ..model.finding import KERNELS
from ..model.formulas import Sizes, evaluate
from ..model.graph import Array
from ..report.formatting import count_of
from .report import Diagnosis, Suspect, Symptom
from .rounding import worst_error
from .tensors import inputs_by_name

_MOST_SUSPECTS = 8
_SLOWEST_REFERENCE = 20  # seconds
_DIFFERENCES = Symptom.DIFFERS, Symptom.DIFFERS_PLAINLY
# A difference is plain from this many times its rounding, and from this much in any case.
_PLAIN_FACTOR, _LEAST_PLAIN_RTOL = 50, 0.05
_WIDEST_RTOL = 0.25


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
            self._compare(call, analysis, evaluate(facts.rounds[1].rtol, sizes))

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

    def _compare(self, call: KernelCall, analysis: Analysis, rtol: float) -> None:
        name = call.kernel.pair.prim_func
        written = [n for n, role in enumerate(self.roles(call)) if role.is_written]
        try:
            wide = _reference(call, analysis, analysis.promote)
        except Exception as error:  # as for an index that is out of range
            self.unchecked[name] = (
                f"NumPy fails on these inputs ({type(error).__name__})"
            )
            return
        self.calls += 1
        self.checked.add(name)

        def outputs(values: list[Any]) -> list[Array]:
            return [_clamped(values[n], call.after[n]) for n in written]

        got, want = outputs(call.after), outputs(wide)
        rtol = max(rtol, *(_roundoff(call.after[n]) for n in written))
        if not (found := difference(got, want, rtol, 0)):
            return
        is_known = any(s.call.kernel is call.kernel for s in self.suspects)
        if is_known or len(self.suspects) >= _MOST_SUSPECTS:
            return
        # The tolerance so far was that of the first call's values.
        own, sizes = _analysed(call)
        rtol = max(rtol, evaluate(own.cases[0].rounds[1].rtol, sizes))
        if rtol > _WIDEST_RTOL:
            self.unchecked[name] = "on some of its inputs, rounding or overflow decides"
            return
        narrow = outputs(_reference(call, analysis, None))
        noise = max(map(worst_error, narrow, want))
        far = max(_LEAST_PLAIN_RTOL, _PLAIN_FACTOR * max(rtol, noise))
        is_plain = not analysis.cases[0].steps and difference(got, want, far, 0)
        if difference(got, want, rtol, 0) and difference(got, narrow, rtol, 0):
            symptom = Symptom.DIFFERS_PLAINLY if is_plain else Symptom.DIFFERS
            self.suspects.append(Suspect(call, symptom, found))


def _analysed(call: KernelCall) -> tuple[Analysis, Sizes]:
    pair, sizes = pair_of_call(call.kernel.pair, call.signature)
    arrays = inputs_by_name(pair.kernel, call)
    return analyse(pair, lambda _: [sizes], arrays)[1], sizes


def _reference(call: KernelCall, analysis: Analysis, wide: str | None) -> list[Any]:
    """The arguments after NumPy's run. With no `wide` type, in the kernel's own types."""
    assert analysis.numpy_kernel
    values = []
    for array, given in zip(call.before, call.signature, strict=True):
        if array is None:
            values.append(given)
        else:
            widens = wide and "float" in array.dtype.name
            values.append(array.astype(wide if widens else array.dtype))
    exec(analysis.numpy_kernel, scope := {"np": np})
    function: Any = scope["reference"]
    narrow = {} if wide else function.__kwdefaults__ or {}
    with np.errstate(all="ignore"):
        function(*values, **{name: np.dtype(name).type for name in narrow})
    return values


def _roundoff(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps) if "float" in array.dtype.name else 0


def _clamped(array: Array, like: Array) -> Array:
    """Near the ends of the type of `like`, an overflow or a flush to zero is rounding."""
    if "float" not in like.dtype.name:
        return array
    limits = ml_dtypes.finfo(like.dtype)
    least, most = float(limits.smallest_normal), float(limits.max)
    held = np.clip(array.astype("float64"), -most, most)
    return np.where(np.abs(held) < least, 0, held)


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
        is_meant = bad or re.search(r'"-?(inf|nan)"', call.kernel.pair.kernel)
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
