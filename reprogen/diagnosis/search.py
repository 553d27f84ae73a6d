"""The whole search: each kept run of the VM, then the calls that can't be made again."""

from __future__ import annotations

from ..model.finding import Question
from .history import Facts, History
from .kernels import KernelCheck, NonFiniteTrail
from .report import KERNELS, Diagnosis, Suspect, Symptom
from .runs import RunDiagnosis


def diagnose(history: History, facts: Facts, question: Question) -> Diagnosis:
    diagnosis = Diagnosis()
    for run in history.runs:
        RunDiagnosis(run, facts, question, diagnosis).make()
        if diagnosis.has_a_lead:
            break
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
    return diagnosis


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
    diagnosis.departures += [*check.suspects, *overflows[:1]]
