"""Turns what a diagnosis suspects into findings, each with a script that is seen to fail."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..diagnosis.report import KERNELS, Departure, Diagnosis, Suspect, Symptom
from ..diagnosis.storing import made_up
from ..engine import Pool
from ..engine.graphs import failure_of_graph
from ..engine.probe import Probe
from ..errors import headline
from ..files import write_atomically
from ..model.captured import KernelCall
from ..model.failure import failure_of
from ..model.finding import Comparison, Finding, Kind
from ..model.graph import GraphReproducer, is_ones
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Check, Result, Stage, Status
from ..reduce.blame import Blame, find_blame
from ..script.finding import text_if_readable
from ..script.graph_script import write_graph_script
from ..script.render import Renderer
from ..script.seal import is_unedited
from .profiles import at_call
from .scripts import KernelScripts
from .sightings import PassFailure

_OPTIONS = RunOptions(check_only=True)
_ONLY_THERE = (
    "There is no script: in another process the kernel is right. The program may change "
    "how TVM compiles, as by registering a lowering of its own"
)


@dataclass
class Confirmer:
    folder: Path
    scripts: KernelScripts
    pool: Pool
    keep_values: bool
    compared: list[Comparison] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    def findings_of(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        """Up to the first that is confirmed: what follows a cause is its effect."""
        for each in _distinct(diagnosis.departures):
            if isinstance(each, Departure):
                yield self._of_departure(each)
                return
            if finding := self._of_kernel(each):
                yield finding
                if finding.confirmed:
                    return

    def of_failed_pass(self, failure: PassFailure) -> Finding:
        name, timeout = failure.pass_name, _OPTIONS.timeout
        candidates = failure.candidates
        if not self.keep_values:
            candidates = [_without_floats(c) for c in candidates if not c.graph.is_json]
        alike = (
            case
            for case in candidates
            if failure_of_graph(case, self.pool, timeout) == failure.cause
        )
        confirmed, path = next(alike, None), None
        if candidates:
            path = self._new_path(Kind.PASS, name)
            write_graph_script(confirmed or candidates[0], path)
        return Finding(Kind.PASS, name, str(failure.cause), path, bool(confirmed))

    def _of_departure(self, departure: Departure) -> Finding:
        finding = Finding(departure.kind, departure.name, departure.detail, None, False)
        if not (case := departure.reproducer):
            return finding
        path = self._new_path(departure.kind, departure.name)
        write_graph_script(case, path)
        seen = failure_of_graph(path, self.pool, _OPTIONS.timeout)
        return replace(finding, script=path, confirmed=seen == case.failure)

    def _of_kernel(self, suspect: Suspect) -> Finding | None:
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        if not (plain := self.scripts.reproducer(call.kernel)):
            return None
        overflows = suspect.symptom is Symptom.NOT_FINITE
        plain = replace(plain, must_be_finite=overflows)
        reproducer, probe = self._probing(plain, call)
        result = probe(reproducer)
        failure = failure_of(result)
        if not failure or failure.stage not in (Stage.RUN, Stage.CHECK):
            return self._unconfirmed(suspect, result)
        blame = Blame(Kind.VALUES, name, "")
        if not overflows:
            blame = find_blame(reproducer, result, probe)
        what = suspect.detail if overflows else _error_of(result)
        detail = "; ".join(filter(None, [f"{_described(call)}: {what}", blame.text]))
        path = self._new_path(blame.kind, name)
        if not self.keep_values:
            call = replace(call, before=[made_up(each) for each in call.before])
            reproducer, probe = self._probing(plain, call)
            result = probe(reproducer)
        stored, beside = at_call(plain, call, path.name)
        self._write(path, stored.recording(result), beside)
        return Finding(
            blame.kind, blame.name, detail, path, failure_of(result) == failure
        )

    def _unconfirmed(self, suspect: Suspect, result: Result) -> Finding | None:
        """Its script passes, or can't run. That takes a plain fault to outweigh."""
        call, name = suspect.call, suspect.call.kernel.pair.prim_func
        matched = result.status is Status.PASSED and result.check is Check.MATCHED
        if suspect.symptom is Symptom.DIFFERS_PLAINLY:
            kind = Kind.CODEGEN if call.kernel.schedule == "none" else Kind.SCHEDULE
            detail = f"{_described(call)}: {suspect.detail}. {_ONLY_THERE}"
            return Finding(kind, name, detail, None, False)
        outcome = "matches its reference" if matched else "can't be checked"
        if suspect.symptom is Symptom.DIES and result.status is Status.PASSED:
            outcome = "doesn't fail"
        alone = f"by itself, on the same inputs, {call} {outcome}"
        self.compared.append(Comparison(KERNELS, matched, alone))
        return None

    def _probing(self, plain: Reproducer, call: KernelCall) -> tuple[Reproducer, Probe]:
        path = self.pool.scratch / "suspect.py"
        reproducer, beside = at_call(plain, call, path.name)
        _write_beside(path, beside)
        return reproducer, Probe(self.pool, _OPTIONS, path)

    def _write(
        self, path: Path, reproducer: Reproducer, beside: dict[str, bytes]
    ) -> None:
        # Its kernel's own script has the calls, so it adds nothing to a ranking.
        write_atomically(path, Renderer().render(replace(reproducer, real_calls=())))
        _write_beside(path, beside)

    def _new_path(self, kind: str, name: str) -> Path:
        """It may replace the script of an earlier finding, if nobody has edited that."""
        stem = re.sub(r"[^A-Za-z0-9]", "_", f"{kind}_{name}")[:120]
        stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(1)))
        for path in (self.folder / f"{each}.py" for each in stems):
            is_free = not path.exists() or is_unedited(text_if_readable(path))
            if is_free and path not in self.written:
                self.written.append(path)
                return path
        raise AssertionError("the names never run out")


def _write_beside(script: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_atomically(script.with_name(name), content)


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


def _without_floats(case: GraphReproducer) -> GraphReproducer:
    constants = (
        each if is_ones(each) else made_up(each) for each in case.graph.constants
    )
    return replace(case, graph=replace(case.graph, constants=tuple(constants)))


def _error_of(result: Result) -> str:
    """The script calls its rounds exact and random, though they have the stored values."""
    return headline(result.error).rpartition(" inputs: ")[2]


def _described(call: KernelCall) -> str:
    if not (sources := call.kernel.pair.sources):
        return f"in the call {call}"
    others = " and others" if len(sources) > 1 else ""
    return f"in the call {call} (from {sources[0]}{others})"
