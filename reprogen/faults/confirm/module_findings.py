"""Findings of an import, an operator or a pass, each with a script that is seen to fail.

The search has used the program's real values. A script gets stand-ins for them if those
show the fault too.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.pool import WorkerDiedError
from ...model.finding import Finding, Kind, Values
from ...model.graph import GraphReproducer
from ...model.options import RunOptions
from ...script.graph_script import graph_files
from ..diagnose.disguise import disguised, disguised_graph
from ..diagnose.report import Departure, PassFailure
from ..diagnose.stand_ins import attempts, holds_a_table
from .evidence import Evidence, FilesOf, Forms, Lead

_HAS_A_TABLE = (
    "The pass is left out, since its source or its arguments hold a table of numbers: "
    "--keep-values puts it in"
)


@dataclass
class ModuleFindings:
    evidence: Evidence
    pool: Pool

    @property
    def _keeps_values(self) -> bool:
        return self.evidence.values is Values.KEPT

    def of_failed_pass(self, failure: PassFailure) -> Lead:
        """The program's own error may quote its values, so the script's takes its place."""
        cause = failure.cause if self._keeps_values else failure.cause.without_numbers()
        usable = [
            each
            for each in failure.candidates
            if self._keeps_values or not holds_a_table(each.the_pass)
        ]
        where = f"in the pass {failure.pass_name}{failure.remarks}"

        def lead(error: object, confirmed: bool) -> Lead:
            detail = f"{where}. The error: {error}"
            finding = Finding(Kind.PASS, failure.pass_name, detail, confirmed=confirmed)
            return Lead(finding, where, is_a_failed_build=True)

        if not usable:
            return lead(f"{cause}. {_HAS_A_TABLE}", confirmed=False)
        real = next(filter(self._as_it_fails, usable), None)
        case = real or replace(usable[0], failure=cause)
        publics = (
            replace(case, graph=disguised_graph(case.graph, stand_ins))
            for stand_ins in attempts(list(case.graph.constants), failure.shapes)
        )
        if real:
            publics = (each for each in map(self._as_it_fails, publics) if each)
        public = next(publics, None)
        error = public.failure if public and not self._keeps_values else cause
        forms = Forms(
            _files(public), _files(replace(case, is_private=True)), _files_of(case)
        )
        if holds_a_table(case.the_pass):
            forms = replace(forms, public=None, private=None)
        return self.evidence.with_its_script(lead(error, bool(real)), forms)

    def of_departure(self, departure: Departure) -> Lead:
        detail, kept = departure.detail, departure.reproducer
        if not kept:
            return Lead(
                Finding(departure.kind, departure.name, detail), departure.explanation
            )
        real = departure.without_the_pass or kept
        if departure.without_the_pass and not self._keeps_values:
            detail += f". {_HAS_A_TABLE}"
        public = None
        with contextlib.suppress(WorkerDiedError):
            found = self.pool.call(disguised, replace(departure, reproducer=real))
            public = found if found and self._as_it_fails(found) else None
        shown = kept if self._keeps_values else public or real
        if departure.kind is Kind.IMPORT:  # whose error may quote a weight
            is_private = not public and not self._keeps_values
            detail += f". The error: {real.failure.without_numbers() if is_private else shown.failure}"
        confirmed = shown is public or bool(self._as_it_fails(shown))
        finding = Finding(departure.kind, departure.name, detail, confirmed=confirmed)
        forms = Forms(
            _files(public), _files(replace(real, is_private=True)), _files_of(kept)
        )
        return self.evidence.with_its_script(
            Lead(finding, departure.explanation), forms
        )

    def _as_it_fails(self, case: GraphReproducer) -> GraphReproducer | None:
        """With the error that its script gives, if that is the same failure."""
        seen = failure_of_graph(case, self.pool, RunOptions().timeout)
        return replace(case, failure=seen) if seen and seen == case.failure else None


def _files_of(case: GraphReproducer) -> FilesOf:
    return lambda name: graph_files(case, name)


def _files(case: GraphReproducer | None) -> FilesOf | None:
    return _files_of(case) if case else None
