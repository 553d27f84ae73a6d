"""Turns what the spy saw into scripts and findings, and says what came of it."""

from __future__ import annotations

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..diagnosis.report import Diagnosis
from ..engine import Pool
from ..engine.dispatch import cores
from ..engine.probe import Probe
from ..model.captured import Kernel
from ..model.failure import Cause, failure_of
from ..model.finding import Finding, Kind, Verification
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Result
from ..reduce.blame import find_blame
from ..report.finding_text import finding_lines, lines_without_a_finding, script_lines
from ..report.formatting import count_of
from .confirming import Confirmer
from .scripts import KernelScripts, variant_of
from .sightings import KernelFailure, PassFailure
from .tally import Profile


@dataclass
class Outcome:
    verification: Verification = field(default_factory=Verification)
    notes: list[str] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """The findings, or what was compared, in words."""


class Collector:
    def __init__(
        self,
        folder: Path,
        model_name: str,
        keep_values: bool,
        every_kernel: bool = True,
    ) -> None:
        """Without `every_kernel`, only the findings get scripts."""
        self.folder, self.keep_values, self.every_kernel = (
            folder,
            keep_values,
            every_kernel,
        )
        self.notes: list[str] = []
        self.scripts = KernelScripts(model_name, self.notes)
        self.failures: dict[Cause, KernelFailure | PassFailure] = {}
        self.profiles: list[Profile] = []
        self.diagnoses: list[Diagnosis] = []

    def read(self, notes: Path) -> None:
        """Called while the program runs, so that little is left for the end."""
        for path in sorted(notes.glob("*.seen"), key=lambda p: p.stat().st_mtime_ns):
            for each in pickle.loads(path.read_bytes()):
                if isinstance(each, str):
                    self.notes.append(each)
                elif isinstance(each, Profile):
                    self.profiles.append(each)
                elif isinstance(each, Diagnosis):
                    self.diagnoses.append(each)
                elif not isinstance(each, Kernel):
                    self.failures[each.cause] = each
                elif self.every_kernel and (found := self.scripts.reproducer(each)):
                    self.scripts.keep(found)
            path.unlink()

    def finish(self, pool: Pool | None) -> Outcome:
        """Write the files. `pool` has the program's own TVM, which is the one that failed."""
        with ThreadPoolExecutor(cores()) as executor:
            builds = [
                self._find_kernel(each, pool, executor)
                for each in self.failures.values()
                if isinstance(each, KernelFailure) and pool
            ]
            for profile in self.profiles if self.every_kernel else ():
                self.scripts.count(profile)
            paths = self.scripts.write(self.folder) if self.scripts.kernels else {}
            outcome, findings = Outcome(scripts=list(paths.values())), []
            for finding, variant, lines in builds:
                findings.append(finding := replace(finding, script=paths.get(variant)))
                outcome.lines += [*lines, *script_lines(finding)]
            compared = [each for one in self.diagnoses for each in one.compared]
            if pool:
                confirmer = Confirmer(self.folder, self.scripts, pool, self.keep_values)
                confirmer.written += outcome.scripts
                findings += self._confirm(confirmer, outcome)
                outcome.scripts, compared = confirmer.written, confirmer.compared
        compared = list(dict.fromkeys(compared))
        wrong = next(
            filter(None, (each.wrong_outputs for each in self.diagnoses)), None
        )
        unexplained = None if findings else wrong
        outcome.verification = Verification(
            tuple(findings), tuple(compared), unexplained
        )
        if self.diagnoses and not findings:
            outcome.lines += lines_without_a_finding(outcome.verification)
        outcome.notes = list(dict.fromkeys(self.notes))
        return outcome

    def _confirm(self, confirmer: Confirmer, outcome: Outcome) -> list[Finding]:
        findings = []
        for failure in (
            f for f in self.failures.values() if isinstance(f, PassFailure)
        ):
            findings.append(finding := confirmer.of_failed_pass(failure))
            outcome.lines += [
                f"the build failed: {failure.cause}",
                f"in the pass {failure.pass_name}, which works on the whole module",
                *script_lines(finding),
            ]
        for diagnosis in self.diagnoses:
            for finding in confirmer.findings_of(diagnosis):
                findings.append(finding)
                outcome.lines += finding_lines(finding, self.keep_values)
        return findings

    def _find_kernel(
        self, failure: KernelFailure, pool: Pool, executor: ThreadPoolExecutor
    ) -> tuple[Finding, str, list[str]]:
        """The finding, the variant whose script shows it, and what to say."""

        def probe(candidate: Reproducer) -> Probe:
            return Probe(pool, RunOptions(target=candidate.target, build_only=True))

        def build(candidate: Reproducer) -> Result:
            return probe(candidate)(candidate)

        heading = f"the build failed: {failure.cause}"
        named_first = sorted(
            failure.suspects, key=lambda k: k.pair.prim_func not in failure.cause.text
        )
        candidates = [
            each for each in map(self.scripts.reproducer, named_first) if each
        ]
        builds = [executor.submit(build, each) for each in candidates]
        for candidate, built in zip(candidates, builds, strict=True):
            if (
                own := failure_of(result := built.result())
            ) and own.cause == failure.cause:
                for other in builds:
                    other.cancel()
                self.scripts.keep(candidate.recording(result))
                blame = find_blame(candidate, result, probe(candidate))
                where = f"kernel {candidate.pair.prim_func}, at stage {own.stage}: {blame.text}"
                finding = Finding(
                    blame.kind, blame.name, f"{where}: {failure.cause}", None, True
                )
                return finding, variant_of(candidate), [heading, where]
        name = failure.pass_name
        where = f"in the pass {name}" if name else "in code generation"
        where += f"; NOT confirmed: none of the {len(candidates)} kernels fails in that way alone"
        kind, detail = Kind.PASS if name else Kind.CODEGEN, f"{failure.cause}, {where}"
        return (
            Finding(kind, name or "the module", detail, None, False),
            "",
            [heading, where],
        )


def summary_lines(outcome: Outcome, folder: Path) -> list[str]:
    if outcome.scripts or outcome.lines:
        count = [f"{count_of(len(outcome.scripts), 'script')} in {folder}"]
    elif outcome.notes:
        count = []
    else:
        count = [
            "the program compiled nothing with TVM, or ran Python with -I, -E or -S"
        ]
    return [*outcome.notes, *count, *outcome.lines]
