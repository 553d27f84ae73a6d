"""The whole search: each kept run of the VM, then the calls that can't be made again."""

from __future__ import annotations

import time

from ...model.finding import KERNELS, OUTPUTS, PASSES
from .history import Facts, History
from .kernels import KernelCheck, NonFiniteTrail
from .report import Diagnosis, Suspect, Symptom
from .runs import RunDiagnosis

# A prefill and a few steps of decoding are searched however long that takes.
_FEWEST_RUNS = 4
_PATIENCE = 20  # seconds


def diagnose(history: History, facts: Facts) -> Diagnosis:
    diagnosis = Diagnosis()
    _check_runs(history, facts, diagnosis)
    if history.calls:
        _check_recorded_calls(history, diagnosis)
    is_known = any(
        isinstance(each, Suspect) and each.symptom is Symptom.DIES
        for each in diagnosis.departures
    )
    if history.fatal_call and not is_known:
        fatal = Suspect(history.fatal_call, Symptom.DIES, "the program ends in it")
        diagnosis.departures.append(fatal)
    for gap in history.gaps:
        diagnosis.could_not(KERNELS, gap)
    for gap in history.lost_runs:
        diagnosis.could_not(OUTPUTS, gap)
    return diagnosis


def _check_runs(history: History, facts: Facts, diagnosis: Diagnosis) -> None:
    """From the last one back, until one has a lead or it has taken long."""
    deadline, checked = time.monotonic() + _PATIENCE, 0
    for checked, run in enumerate(history.runs, 1):
        RunDiagnosis(run, facts, diagnosis).make()
        if diagnosis.has_a_lead:
            return
        if checked >= _FEWEST_RUNS and time.monotonic() > deadline:
            break
    if left := history.run_count - checked:
        reason = (
            f"{left} of the {history.run_count} calls of Relax functions were left out"
        )
        diagnosis.could_not(OUTPUTS, reason)


def _check_recorded_calls(history: History, diagnosis: Diagnosis) -> None:
    """Nothing says where their outputs went, so any that is not finite counts."""
    check, overflows = KernelCheck(), list[Suspect]()
    for call in history.calls:
        trail = NonFiniteTrail()
        trail.follow(call, check.roles(call), list(range(len(call.signature))))
        if not overflows:
            check.check(call)
        overflows += filter(None, trail.makers.values())
    check.report(diagnosis)
    reason = "some kernels were called directly, with a state, or in too large a module"
    diagnosis.could_not(PASSES, reason)
    diagnosis.departures += [*check.suspects, *overflows[:1], *check.for_scripts]
