"""Findings of kernels that ran, each with a script that is seen to fail.

The search has used the program's real values. A script gets stand-ins for them if those
show the fault too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...engine import Pool
from ...engine.probe import Probe
from ...kernel.text.digest import outline_hash
from ...model.captured import BuiltKernel, KernelCall
from ...model.failure import error_of, failure_of
from ...model.finding import KERNELS, PASSES, ComparedStep, Finding, Kind
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Check, Result, Stage, Status
from ...script.render import Renderer
from ...system.writing import (
    Content,
    any_file,
    write_files,
)
from ..diagnose.report import Suspect, Symptom
from ..diagnose.stand_ins import attempts
from ..diagnose.tensors import check_indices_of
from ..reduce.blame import Blame, find_blame
from .evidence import Evidence, FilesOf, Forms, Lead
from .profiles import at_call
from .scripts import KernelScripts

_OPTIONS = RunOptions(check_only=True)
_ONLY_THERE = (
    "in another process the kernel is right. The program may change "
    "how TVM compiles, as by registering a lowering of its own"
)


@dataclass(frozen=True)
class _KernelRun:
    """A kernel's script, run on the values of one call."""

    call: KernelCall
    result: Result
    blame: Callable[[], Blame]


@dataclass
class KernelFindings:
    evidence: Evidence
    scripts: KernelScripts
    pool: Pool
    compared: list[ComparedStep] = field(default_factory=list)
    _causes: set[object] = field(default_factory=set)

    def of_suspect(self, suspect: Suspect, follows_a_cause: bool) -> Lead | None:
        """After a cause, an overflow or a difference that no script shows is its effect."""
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        overflows = suspect.symptom is Symptom.NOT_FINITE
        if (overflows and follows_a_cause) or not (
            plain := self.scripts.reproducer(call.kernel)
        ):
            return None
        plain = replace(plain, must_be_finite=overflows)
        real = self._run(plain, call)
        failure = failure_of(real.result)
        if not failure or failure.stage not in (Stage.RUN, Stage.CHECK):
            return None if follows_a_cause else self._unconfirmed(suspect, real.result)
        blame = real.blame()
        is_an_effect = follows_a_cause and blame.kind is Kind.VALUES
        if is_an_effect or self._is_a_repeat(blame, call.kernel):
            return None
        what = suspect.detail if overflows else error_of(real.result)
        detail = "; ".join(filter(None, [f"{_described(call)}: {what}", blame.text]))
        finding = Finding(blame.kind, blame.name, detail, confirmed=True)
        public = self._on_stand_ins(plain, real, blame)
        forms = Forms(
            _files_of(plain, public) if public else None,
            _files_of(plain, real, is_private=True),
            _files_of(plain, real),
        )
        subject = blame.name if blame.kind is Kind.PASS else name
        return self.evidence.with_its_script(Lead(finding, blame.text), forms, subject)

    def _is_a_repeat(self, blame: Blame, kernel: BuiltKernel) -> bool:
        """One step of one rule, one pass, or one kernel at other sizes."""
        cause: object = blame.kind, outline_hash(kernel.pair.kernel)
        if blame.kind is Kind.PASS or (blame.kind is Kind.SCHEDULE and kernel.rule):
            cause = blame.kind, blame.name, kernel.rule
        elif blame.kind is Kind.SCHEDULE:
            cause = cause, blame.name
        is_known = cause in self._causes
        self._causes.add(cause)
        return is_known

    def _on_stand_ins(
        self, plain: Reproducer, real: _KernelRun, blame: Blame
    ) -> _KernelRun | None:
        """The same cause must show: invalid stand-ins would fail too, for another."""
        had_a_stray = bool(check_indices_of(real.call).stray)
        for stand_ins in attempts(real.call.before):
            call = replace(real.call, before=stand_ins.of(real.call.before))
            if bool(check_indices_of(call).stray) != had_a_stray:
                continue
            run = self._run(plain, call)
            if failure_of(run.result) == failure_of(real.result):
                own = run.blame()
                if (own.kind, own.name) == (blame.kind, blame.name):
                    return run
        return None

    def _run(self, plain: Reproducer, call: KernelCall) -> _KernelRun:
        path = self.pool.scratch / "suspect.py"
        reproducer, beside = at_call(plain, call, path.name)
        write_files({path.with_name(n): data for n, data in beside.items()}, any_file)
        probe = Probe(self.pool, _OPTIONS, path)
        result = probe(reproducer)

        def blame() -> Blame:
            """Call it before the next run, which replaces the file of values."""
            if plain.must_be_finite:
                return Blame(Kind.VALUES, plain.pair.prim_func, "")
            found = find_blame(reproducer, result, probe, call.kernel.rule)
            if (name := call.kernel.pass_name) and found.kind is Kind.SCHEDULE:
                text = f"the kernel is right until the pass {name} changes it"
                return Blame(Kind.PASS, name, text + call.kernel.pass_remarks)
            return found

        return _KernelRun(call, result, blame)

    def _unconfirmed(self, suspect: Suspect, result: Result) -> Lead | None:
        """Its script passes, or can't run. That takes a plain fault to outweigh."""
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        matched = result.status is Status.PASSED and result.check is Check.MATCHED
        outcome = "matches its reference" if matched else "can't be checked"
        if suspect.symptom is Symptom.DIFFERS_PLAINLY:
            kind = Kind.CODEGEN if call.kernel.schedule == "none" else Kind.SCHEDULE
            detail = f"{_described(call)}: {suspect.detail}. There is no script: "
            detail += _ONLY_THERE if matched else f"it {outcome} here"
            return Lead(Finding(kind, name, detail))
        if suspect.symptom is Symptom.DIES and result.status is Status.PASSED:
            outcome = "doesn't fail"
        alone = f"by itself, on the same inputs, {call} {outcome}"
        if after := call.kernel.pass_name:
            alone += f" after the pass {after}"
        self.compared.append(ComparedStep(PASSES if after else KERNELS, matched, alone))
        return None


def _files_of(plain: Reproducer, run: _KernelRun, is_private: bool = False) -> FilesOf:
    def files(script: str) -> dict[str, Content]:
        stored, beside = at_call(plain, run.call, script, is_private)
        # Its kernel's own script has the calls, so it adds nothing to a ranking.
        stored = replace(stored.recording(run.result), real_calls=())
        return {**beside, script: Renderer().render(stored)}

    return files


def _described(call: KernelCall) -> str:
    if not (sources := call.kernel.pair.sources):
        return f"in the call {call}"
    others = " and others" if len(sources) > 1 else ""
    return f"in the call {call} (from {sources[0]}{others})"
