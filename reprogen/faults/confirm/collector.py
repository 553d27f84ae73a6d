"""Turns what the watcher saw into scripts and findings, and says what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engine import Pool
from ...harness.anonymity import anonymous
from ...harness.helpers.private import without_values
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from ...model.finding import ComparedStep, Finding, Values, Verification
from ...report.finding_text import finding_lines, lines_without_a_finding, script_lines
from ...report.formatting import count_of
from ..diagnose.report import Diagnosis
from ..watch.notes import Notes
from ..watch.sightings import KernelFailure, PassFailure
from ..watch.tally import Profile
from .confirming import Confirmer
from .failed_builds import explain
from .scripts import KernelScripts, variant_of


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    compared: list[ComparedStep] = field(default_factory=list)
    unexplained: str | None = None
    notes: list[str] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """The findings, or what was compared, in words."""

    @property
    def verification(self) -> Verification:
        compared = tuple(dict.fromkeys(self.compared))
        return Verification(tuple(self.findings), compared, self.unexplained)

    def add(self, finding: Finding, lines: list[str]) -> None:
        self.findings.append(finding)
        self.lines += lines


class Collector:
    def __init__(
        self,
        folder: Path,
        model_name: str,
        values: Values,
        every_kernel: bool = True,
    ) -> None:
        """Without `every_kernel`, only the findings get scripts."""
        self.folder, self.values = folder, values
        self.every_kernel = every_kernel
        self.notes: list[str] = []
        self.scripts = KernelScripts(model_name, values, self.notes)
        self.failures: dict[Cause, KernelFailure | PassFailure] = {}
        self.profiles: list[Profile] = []
        self.diagnoses: list[Diagnosis] = []

    def read(self, notes: Path) -> None:
        """Called while the program runs, so that little is left for the end."""
        for each in Notes(notes).take():
            if isinstance(each, str):
                self.notes.append(each)
            elif isinstance(each, Profile):
                self.profiles.append(each)
            elif isinstance(each, Diagnosis):
                self.diagnoses.append(each)
            elif not isinstance(each, BuiltKernel):
                self.failures[each.cause] = each
            elif self.every_kernel and (found := self.scripts.reproducer(each)):
                self.scripts.keep(found)

    def finish(self, pool: Pool | None) -> Outcome:
        """Write the files. `pool` has the program's own TVM, which is the one that failed."""
        outcome = Outcome()
        self._write_the_kernels(pool, outcome)
        outcome.compared = [each for one in self.diagnoses for each in one.compared]
        if pool:
            self._confirm(
                Confirmer(self.folder, self.scripts, pool, self.values), outcome
            )
        outcome.compared = [
            replace(each, detail=self._discreet(anonymous(each.detail)))
            for each in outcome.compared
        ]
        if self.diagnoses and not outcome.findings:
            faults = (self._discreet(d.fault) for d in self.diagnoses if d.fault)
            outcome.unexplained = next(faults, None)
            outcome.lines += lines_without_a_finding(outcome.verification)
        outcome.notes = list(dict.fromkeys(self.notes))
        return outcome

    def _discreet(self, text: str) -> str:
        """The summary and the JSON end up in reports and in the logs of CI."""
        return text if self.values is Values.KEPT else without_values(text)

    def _write_the_kernels(self, pool: Pool | None, outcome: Outcome) -> None:
        """Those that failed to build have their failure in them."""
        builds = [
            explain(each, self.scripts, pool)
            for each in self.failures.values()
            if isinstance(each, KernelFailure) and pool
        ]
        for reproducer in filter(None, (each.reproducer for each in builds)):
            self.scripts.keep(reproducer)
        if self.every_kernel:
            for profile in self.profiles:
                self.scripts.count(profile)
        paths = self.scripts.write(self.folder) if self.scripts.kernels else {}
        outcome.scripts += paths.values()
        for each in builds:
            blame = each.blame
            path = paths[variant_of(each.reproducer)] if each.reproducer else None
            detail = f"{blame.text}: {each.cause}"
            finding = Finding(blame.kind, blame.name, detail, path, bool(path))
            heading = f"the build failed: {each.cause}"
            outcome.add(finding, [heading, blame.text, *script_lines(finding)])

    def _confirm(self, confirmer: Confirmer, outcome: Outcome) -> None:
        confirmer.written = outcome.scripts
        for failure in self.failures.values():
            if isinstance(failure, PassFailure):
                finding = confirmer.of_failed_pass(failure)
                heading = f"the build failed: {finding.detail}"
                where = f"in the pass {finding.name}, which works on the whole module"
                outcome.add(finding, [heading, where, *script_lines(finding)])
        for diagnosis in self.diagnoses:
            for finding in confirmer.findings_of(diagnosis):
                finding = replace(finding, detail=self._discreet(finding.detail))
                outcome.add(finding, finding_lines(finding, self.values))
        outcome.compared += confirmer.compared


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
