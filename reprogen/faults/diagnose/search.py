"""The whole search: what never got to run, each kept run of the VM, and the other calls."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from ...model.finding import KERNELS, OUTPUTS, PASSES
from .damage import damaged_kernel, damaging_pass
from .gpu_workers import GpuWorkers
from .history import Facts, History
from .kernel_passes import pass_suspects
from .kernels import KernelCheck, NonFiniteTrail
from .report import Diagnosis, Suspect, Symptom
from .runs import RunDiagnosis
from .unrun import diagnose_unrun

# A prefill and a few steps of decoding are searched however long that takes.
_FEWEST_RUNS = 4
_PATIENCE = 20  # seconds


def diagnose(history: History, facts: Facts, scratch: Path) -> Diagnosis:
    diagnosis = Diagnosis()
    _check_what_never_ran(history, facts, scratch, diagnosis)
    _check_runs(history, facts, scratch, diagnosis)
    if history.calls or history.fatal_call:
        calls = [*history.calls, *filter(None, [history.fatal_call])]
        diagnosis.departures += pass_suspects(calls, history, diagnosis)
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


def _check_what_never_ran(
    history: History, facts: Facts, scratch: Path, diagnosis: Diagnosis
) -> None:
    models = list(history.refused)
    for failed in history.failed_builds:
        if earlier_pass := damaging_pass(failed):
            diagnosis.earlier_passes[failed.cause] = earlier_pass
        if kernel := damaged_kernel(failed, history):
            diagnosis.earlier_kernels[failed.cause] = kernel
        if failed.version and (imported := failed.version.lineage()[0].imported):
            models.append(imported)
    for imported in dict.fromkeys(models):
        diagnosis.add(diagnose_unrun(imported, facts, scratch))


def _check_runs(
    history: History, facts: Facts, scratch: Path, diagnosis: Diagnosis
) -> None:
    """From the last one back, until it has taken long. One lead will do for a function."""
    deadline, checked = time.monotonic() + _PATIENCE, 0
    explained = set()
    with contextlib.closing(GpuWorkers()) as gpu_workers:
        for run in history.runs:
            if checked >= _FEWEST_RUNS and time.monotonic() > deadline:
                break
            checked += 1
            if (run.build, run.function) not in explained:
                own = RunDiagnosis(run, facts, scratch, gpu_workers).make()
                diagnosis.add(own)
                if own.has_a_lead:
                    explained.add((run.build, run.function))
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
    if any(call.kernel.pair.relax_func for call in history.calls):
        reason = "some kernels were called with a state, or in too large a module"
        diagnosis.could_not(PASSES, reason)
    diagnosis.departures += [*check.suspects, *overflows[:1], *check.for_scripts]
