"""Turns what a diagnosis suspects into findings, each with a script that is seen to fail.

The search has used the program's real values. A script gets stand-ins for them if those
show the fault too, and the real ones only as the user's choice of `Values` allows.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.pool import WorkerDiedError
from ...engine.probe import Probe
from ...harness.anonymity import anonymous
from ...model.captured import KernelCall
from ...model.failure import failure_of
from ...model.finding import KERNELS, ComparedStep, Finding, Kind, Values
from ...model.graph import GraphReproducer
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Check, Result, Stage, Status
from ...script.graph_script import graph_files
from ...script.render import Renderer
from ...system.errors import headline
from ...system.writing import (
    PRIVATE_SUFFIX,
    Content,
    any_file,
    is_in_the_way,
    no_file,
    numbered,
    write_files,
)
from ..diagnose.disguise import disguised, disguised_graph
from ..diagnose.report import Departure, Diagnosis, Suspect, Symptom
from ..diagnose.stand_ins import attempts, holds_a_table
from ..diagnose.tensors import check_indices_of
from ..reduce.blame import Blame, find_blame
from ..watch.sightings import PassFailure
from .profiles import at_call
from .scripts import KernelScripts

FilesOf = Callable[[str], Mapping[str, Content]]
"""From the name of a script to that script and its values, by name."""
_OPTIONS = RunOptions(check_only=True)
_HAS_A_TABLE = (
    "The pass is left out, since its source or its arguments hold a table of numbers: "
    "--keep-values puts it in"
)
_ONLY_THERE = (
    "There is no script: in another process the kernel is right. The program may change "
    "how TVM compiles, as by registering a lowering of its own"
)


@dataclass(frozen=True)
class _KernelRun:
    """A kernel's script, run on the values of one call."""

    call: KernelCall
    result: Result
    blame: Callable[[], Blame]


@dataclass
class Confirmer:
    folder: Path
    scripts: KernelScripts
    pool: Pool
    values: Values
    compared: list[ComparedStep] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    def findings_of(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        """Up to the first that is certain: what follows a cause is its effect."""
        for each in _distinct(diagnosis.departures):
            if isinstance(each, Departure):
                yield self._of_departure(each)
                return
            if finding := self._of_kernel(each):
                yield finding
                if finding.confirmed or finding.is_withheld:
                    return

    # ---- Operators and passes

    def of_failed_pass(self, failure: PassFailure) -> Finding:
        """The program's own error may quote its values, so the script's takes its place."""
        name, is_kept = failure.pass_name, self.values is Values.KEPT
        cause = failure.cause if is_kept else failure.cause.without_numbers()
        finding = Finding(Kind.PASS, name, str(cause))
        usable = [
            c for c in failure.candidates if is_kept or not holds_a_table(c.the_pass)
        ]
        if not usable:
            return replace(finding, detail=f"{cause}. {_HAS_A_TABLE}")
        real = next(filter(self._as_it_fails, usable), None)
        case = real or replace(usable[0], failure=cause)
        if is_kept:
            return self._with_graph(replace(finding, confirmed=bool(real)), case)
        for stand_ins in attempts(list(case.graph.constants), failure.shapes):
            public = replace(case, graph=disguised_graph(case.graph, stand_ins))
            if not real:
                return self._with_graph(finding, public)
            if seen := self._as_it_fails(public):
                return self._with_graph(
                    Finding(Kind.PASS, name, str(seen.failure), confirmed=True), seen
                )
        return self._on_real_values(replace(finding, confirmed=True), case)

    def _of_departure(self, departure: Departure) -> Finding:
        finding = Finding(departure.kind, departure.name, departure.detail)
        if self.values is not Values.KEPT:
            if departure.without_the_pass:
                finding = replace(finding, detail=f"{finding.detail}. {_HAS_A_TABLE}")
                departure = replace(departure, reproducer=departure.without_the_pass)
            with contextlib.suppress(WorkerDiedError):
                public = self.pool.call(disguised, departure)
                if public and self._as_it_fails(public):
                    return self._with_graph(replace(finding, confirmed=True), public)
        case = departure.reproducer
        finding = replace(finding, confirmed=bool(self._as_it_fails(case)))
        return self._on_real_values(finding, case)

    def _on_real_values(self, finding: Finding, case: GraphReproducer) -> Finding:
        if self.values is Values.LEFT_OUT:
            return replace(finding, confirmed=False, is_withheld=True)
        is_private = self.values is Values.PRIVATE
        return self._with_graph(finding, replace(case, is_private=is_private))

    def _as_it_fails(self, case: GraphReproducer) -> GraphReproducer | None:
        """With the error that its script gives, if that is the same failure."""
        seen = failure_of_graph(case, self.pool, _OPTIONS.timeout)
        return replace(case, failure=seen) if seen and seen == case.failure else None

    def _with_graph(self, finding: Finding, case: GraphReproducer) -> Finding:
        return self._with_script(finding, lambda name: graph_files(case, name))

    # ---- Kernels

    def _of_kernel(self, suspect: Suspect) -> Finding | None:
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        if not (plain := self.scripts.reproducer(call.kernel)):
            return None
        overflows = suspect.symptom is Symptom.NOT_FINITE
        plain = replace(plain, must_be_finite=overflows)
        real = self._run(plain, call)
        failure = failure_of(real.result)
        if not failure or failure.stage not in (Stage.RUN, Stage.CHECK):
            return self._unconfirmed(suspect, real.result)
        blame = real.blame()
        what = suspect.detail if overflows else _error_of(real.result)
        detail = "; ".join(filter(None, [f"{_described(call)}: {what}", blame.text]))
        finding = Finding(blame.kind, blame.name, detail, confirmed=True)
        public = (
            real
            if self.values is Values.KEPT
            else self._on_stand_ins(plain, real, blame)
        )
        if not public and self.values is Values.LEFT_OUT:
            return replace(finding, confirmed=False, is_withheld=True)
        shown = public or real

        def files(script: str) -> dict[str, Content]:
            stored, beside = at_call(plain, shown.call, script, is_private=not public)
            # Its kernel's own script has the calls, so it adds nothing to a ranking.
            stored = replace(stored.recording(shown.result), real_calls=())
            return {**beside, script: Renderer().render(stored)}

        return self._with_script(finding, files, name)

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
            return find_blame(reproducer, result, probe)

        return _KernelRun(call, result, blame)

    def _unconfirmed(self, suspect: Suspect, result: Result) -> Finding | None:
        """Its script passes, or can't run. That takes a plain fault to outweigh."""
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        matched = result.status is Status.PASSED and result.check is Check.MATCHED
        if suspect.symptom is Symptom.DIFFERS_PLAINLY:
            kind = Kind.CODEGEN if call.kernel.schedule == "none" else Kind.SCHEDULE
            detail = f"{_described(call)}: {suspect.detail}. {_ONLY_THERE}"
            return Finding(kind, name, detail)
        outcome = "matches its reference" if matched else "can't be checked"
        if suspect.symptom is Symptom.DIES and result.status is Status.PASSED:
            outcome = "doesn't fail"
        alone = f"by itself, on the same inputs, {call} {outcome}"
        self.compared.append(ComparedStep(KERNELS, matched, alone))
        return None

    # ---- Files

    def _with_script(
        self, finding: Finding, files_of: FilesOf, subject: str | None = None
    ) -> Finding:
        """An earlier finding is never replaced. One that is found again keeps its name."""
        stem = re.sub(r"[^A-Za-z0-9]", "_", f"{finding.kind}_{subject or finding.name}")
        for script in numbered(self.folder / f"{stem[:120]}.py"):
            if script in self.written or script.is_dir():
                continue
            files = {script.with_name(n): c for n, c in files_of(script.name).items()}
            if not any(is_in_the_way(*item, no_file) for item in files.items()):
                break
        write_files(files)
        self.written.append(script)
        private = next((p for p in files if p.name.endswith(PRIVATE_SUFFIX)), None)
        return replace(finding, script=script, private=private)


def _distinct(leads: list[Departure | Suspect]) -> list[Departure | Suspect]:
    """Many runs may suspect one kernel, at one size, of the same thing."""
    firsts: dict[object, Departure | Suspect] = {}
    for each in leads:
        if isinstance(each, Suspect):
            firsts.setdefault(
                (repr(each.call.kernel), each.call.signature, each.symptom), each
            )
        else:
            firsts[id(each)] = each
    return list(firsts.values())


def _error_of(result: Result) -> str:
    """The script calls its rounds exact and random, though they have the stored values."""
    return headline(anonymous(result.error or "")).rpartition(" inputs: ")[2]


def _described(call: KernelCall) -> str:
    if not (sources := call.kernel.pair.sources):
        return f"in the call {call}"
    others = " and others" if len(sources) > 1 else ""
    return f"in the call {call} (from {sources[0]}{others})"
