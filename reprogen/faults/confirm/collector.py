"""Turns what the watcher saw into scripts and findings, and says what came of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engine import Pool
from ...harness.anonymity import anonymous
from ...harness.helpers.private import without_values
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from ...model.finding import (
    ComparedStep,
    Finding,
    FindingOptions,
    Kind,
    Values,
    Verification,
)
from ...report.finding_text import finding_lines, lines_without_a_finding, step_line
from ...report.formatting import count_of
from ...script.render import Renderer
from ...system.errors import ReprogenError, describe
from ..diagnose.report import NOT_IMPORTED, Departure, Diagnosis, PassFailure, Suspect
from ..watch import REFUSED_A_MODEL
from ..watch.notes import Notes
from ..watch.sightings import KernelFailure
from ..watch.tally import Profile
from .evidence import Evidence, Lead
from .failed_builds import BrokenKernel, BrokenToolchainError, explain
from .kernel_findings import KernelFindings
from .module_findings import ModuleFindings
from .reporting import Reporter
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
    interrupted: bool = False

    @property
    def verification(self) -> Verification:
        compared = tuple(dict.fromkeys(self.compared))
        return Verification(tuple(self.findings), compared, self.unexplained)


class Collector:
    def __init__(
        self, model_name: str, options: FindingOptions, every_kernel: bool = True
    ) -> None:
        """Without `every_kernel`, only the findings get scripts."""
        self.options, self.folder, self.values = options, options.folder, options.values
        self.every_kernel = every_kernel
        self.notes: list[str] = []
        self.scripts = KernelScripts(model_name, self.values, self.notes)
        self.failures: dict[Cause, KernelFailure | PassFailure] = {}
        self.troubles: list[str] = []
        """Our own failures. After one, nothing may be called right."""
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
        if self.failures or any(each.has_a_lead for each in self.diagnoses):
            self.options.say("confirming what is suspected")
        leads = self._write_the_kernels(pool, outcome)
        outcome.compared = [each for one in self.diagnoses for each in one.compared]
        if pool:
            leads += self._confirm(pool, outcome)
            self._report(leads, pool, outcome)
        outcome.compared = [
            replace(each, detail=self._discreet(anonymous(each.detail)))
            for each in outcome.compared
        ]
        if self.diagnoses and not outcome.findings:
            faults = (self._discreet(d.fault) for d in self.diagnoses if d.fault)
            outcome.unexplained = next(itertools.chain(faults, self.troubles), None)
            outcome.lines += lines_without_a_finding(outcome.verification)
        elif outcome.findings:
            self.notes += self.troubles
            self.notes += filter(None, (each.bad_input for each in self.diagnoses))
            gaps = (each for each in outcome.verification.compared if not each.done)
            self.notes += [
                step_line(each) for each in gaps if each.detail != NOT_IMPORTED
            ]
        notes = (n for n in self.notes if not (self.diagnoses and n == REFUSED_A_MODEL))
        outcome.notes = list(dict.fromkeys(notes))
        return outcome

    def _discreet(self, text: str) -> str:
        """The summary and the JSON end up in reports and in the logs of CI."""
        return text if self.values is Values.KEPT else without_values(text)

    def _write_the_kernels(self, pool: Pool | None, outcome: Outcome) -> list[Lead]:
        """Those that failed to build have their failure in them."""
        broken = self._broken_kernels(pool) if pool else []
        for reproducer in filter(None, (each.reproducer for each in broken)):
            self.scripts.keep(reproducer)
        if self.every_kernel:
            for profile in self.profiles:
                self.scripts.count(profile)
        paths = self.scripts.write(self.folder) if self.scripts.kernels else {}
        outcome.scripts += paths.values()
        return [_lead_of(each, paths) for each in broken]

    def _broken_kernels(self, pool: Pool) -> list[BrokenKernel]:
        found: dict[Cause, BrokenKernel] = {}
        for cause, failure in self.failures.items():
            if isinstance(failure, KernelFailure):
                damaged = [d.earlier_kernels.get(cause) for d in self.diagnoses]
                suspects = [*filter(None, damaged), *failure.suspects]
                try:
                    broken = explain(
                        replace(failure, suspects=suspects), self.scripts, pool
                    )
                except BrokenToolchainError:
                    self.notes.append(
                        f"no kernel can be built for that target here: {cause}"
                    )
                else:
                    found = {each.cause: each for each in broken} | found
        return list(found.values())

    def _confirm(self, pool: Pool, outcome: Outcome) -> list[Lead]:
        evidence = Evidence(self.folder, self.values, outcome.scripts)
        modules = ModuleFindings(evidence, pool)
        kernels = KernelFindings(evidence, self.scripts, pool, outcome.compared)
        leads = []
        for cause, failure in self.failures.items():
            if isinstance(failure, PassFailure):
                earlier = (d.earlier_passes.get(cause) for d in self.diagnoses)
                leads.append(
                    modules.of_failed_pass(next(filter(None, earlier), failure))
                )
        has_a_cause = False
        for each in _distinct(d for one in self.diagnoses for d in one.departures):
            with self._without_losing_the_others("a suspect could not be tried"):
                lead = None
                if isinstance(each, Suspect):
                    lead = kernels.of_suspect(each, has_a_cause)
                elif (
                    not each.reproducer or each.reproducer.failure not in self.failures
                ):
                    lead = modules.of_departure(each)
                if lead:
                    leads.append(lead)
                    has_a_cause |= _may_have_effects(lead.finding)
        return leads

    @contextlib.contextmanager
    def _without_losing_the_others(self, what: str) -> Iterator[None]:
        try:
            yield
        except ReprogenError:  # such as a full disk, which the user can mend
            raise
        except Exception as error:
            self.troubles.append(f"{what}: {self._discreet(describe(error))}")

    def _report(self, leads: list[Lead], pool: Pool, outcome: Outcome) -> None:
        reporter = Reporter(
            self.folder, pool, self.options.reduce_time, self.options.say
        )
        for lead, finding in zip(leads, reporter.with_reports(leads), strict=True):
            finding = replace(finding, detail=self._discreet(finding.detail))
            outcome.findings.append(finding)
            outcome.lines += finding_lines(finding, self.values, lead.is_a_failed_build)
        if len(leads) > 1:
            outcome.lines.insert(0, f"{len(leads)} findings, the first cause first")
        outcome.interrupted = reporter.interrupted


def _may_have_effects(finding: Finding) -> bool:
    """A model that isn't imported computes nothing."""
    return (
        finding.confirmed or finding.is_withheld
    ) and finding.kind is not Kind.IMPORT


def _lead_of(broken: BrokenKernel, paths: Mapping[str, Path]) -> Lead:
    blame, reproducer = broken.blame, broken.reproducer
    path = paths[variant_of(reproducer)] if reproducer else None
    detail = f"{blame.text}: {broken.cause}"
    finding = Finding(blame.kind, blame.name, detail, path, confirmed=bool(path))

    def files(name: str) -> dict[str, str]:
        assert reproducer
        return {name: Renderer().render(reproducer)}

    return Lead(finding, blame.text, files if path else None, is_a_failed_build=True)


def _distinct(leads: Iterable[Departure | Suspect]) -> list[Departure | Suspect]:
    """Many runs may find one fault, or suspect one kernel at one size of the same thing."""
    firsts: dict[object, Departure | Suspect] = {}
    for each in leads:
        key: object
        if isinstance(each, Suspect):
            key = repr(each.call.kernel), each.call.signature, each.symptom
        else:
            key = each.kind, each.name, each.reproducer and each.reproducer.failure
        firsts.setdefault(key, each)
    return list(firsts.values())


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
