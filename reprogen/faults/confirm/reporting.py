"""A report for each finding: its script is reduced, and exported as a minimal program."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...emulator import process as emulator
from ...engine import Pool
from ...engine.pool import WorkerDiedError
from ...engine.probe import Probe
from ...model.finding import Finding, Kind
from ...model.options import RunOptions
from ...model.reproducer import Script
from ...report.bug_report import FindingFacts, finding_report
from ...script.graph_script import graph_files, graph_of
from ...script.opening import with_analysis
from ...script.read import read_file
from ...system.errors import describe
from ...system.writing import (
    any_file,
    is_in_the_way,
    no_file,
    numbered,
    write_files,
)
from ..diagnose.disguise import disguised_once_reduced
from ..export.formats import Exported, Format
from ..export.graphs import export_graph
from ..export.plain import export_plain
from ..reduce.graphs import reduce_graph
from ..reduce.kernels import reduce_script
from ..reduce.search import SearchBudget
from .evidence import FilesOf, Lead, stem_of

_CANDIDATE_TIMEOUT = 60  # seconds, as for `reduce`
_BETWEEN_LINES = 5  # seconds, so that a log isn't flooded with progress
_PACKAGES = {"onnx": ("onnx", "onnxruntime"), "torch": ("torch",)}


@dataclass
class Reporter:
    folder: Path
    pool: Pool
    reduce_time: float
    say: Callable[[str], None]
    interrupted: bool = False
    """After Ctrl-C nothing more is reduced, and the reports are still written."""

    def with_reports(self, leads: Sequence[Lead]) -> list[Finding]:
        """Each gets an equal share of the time that is left. An import is short already."""
        numbers = sorted(
            range(len(leads)), key=lambda n: leads[n].finding.kind is Kind.IMPORT
        )
        left, findings = self.reduce_time, {}
        for place, number in enumerate(numbers):
            lead, waiting = leads[number], [leads[n] for n in numbers[place:]]
            share = left / max(sum(map(_is_reduced, waiting)), 1)
            with tempfile.TemporaryDirectory(dir=self.pool.scratch) as scratch:
                scripts = self._scripts(lead, Path(scratch))
                if _is_reduced(lead) and share > 0 and not self.interrupted:
                    start, label = time.monotonic(), f"{place + 1} of {len(leads)}"
                    scripts[:0] = self._reduced(scripts[0], share, label)
                    left -= time.monotonic() - start
                findings[number] = self._with_report(lead, scripts)
        return [findings[number] for number in range(len(leads))]

    def _scripts(self, lead: Lead, scratch: Path) -> list[Path]:
        files_of: FilesOf | None = lead.shareable
        if not files_of or not lead.finding.script or not lead.finding.confirmed:
            return []
        files = files_of(name := lead.finding.script.name)
        write_files(
            {scratch / each: content for each, content in files.items()}, any_file
        )
        return [scratch / name]

    def _reduced(self, path: Path, seconds: float, label: str) -> list[Path]:
        """The smaller script, if there is one."""
        small, budget = path.with_suffix(".reduced.py"), SearchBudget(seconds)
        last_line = time.monotonic()

        def progress(text: str) -> None:
            nonlocal last_line
            if time.monotonic() - last_line > _BETWEEN_LINES:
                last_line = time.monotonic()
                self.say(f"reducing {path.name}: {text}")

        try:
            self.say(
                f"reducing {path.name} ({label}) for up to {seconds:.0f} s. "
                "Ctrl-C keeps the best so far"
            )
            if (script := read_file(path)).module:
                case = graph_of(script, path)
                self.interrupted = reduce_graph(
                    path, case, small, _CANDIDATE_TIMEOUT, budget, progress, self.pool
                ).search.interrupted
            else:
                start = with_analysis(script, path)
                options = RunOptions(timeout=_CANDIDATE_TIMEOUT)
                self.interrupted = reduce_script(
                    path, start, small, options, None, budget, progress, self.pool
                ).search.interrupted
        except KeyboardInterrupt:
            self.interrupted = True
        except Exception as error:  # the finding is worth more than its reduction
            self.say(f"{path.name} can't be reduced: {describe(error)}")
        if self.interrupted:
            self.say("no more reducing: writing the reports")
        return self._without_private_values(small) if small.exists() else []

    def _without_private_values(self, path: Path) -> list[Path]:
        """What is left of them would need a second private file."""
        if not (script := read_file(path)).is_private:
            return [path]
        if script.module and not self.interrupted:
            with contextlib.suppress(WorkerDiedError):
                if public := self.pool.call(
                    disguised_once_reduced, graph_of(script, path)
                ):
                    files = graph_files(public, "public.py")
                    write_files({path.with_name(n): each for n, each in files.items()})
                    return [path.with_name("public.py")]
        return []

    def _with_report(self, lead: Lead, scripts: list[Path]) -> Finding:
        try:
            return self._write(lead, scripts)
        except KeyboardInterrupt:
            if self.interrupted:
                raise
            self.interrupted = True
            return self._write(lead, scripts)

    def _write(self, lead: Lead, scripts: list[Path]) -> Finding:
        """With the first of the scripts that has a plain form."""
        finding, facts = lead.finding, FindingFacts(lead.explanation)
        script = read_file(scripts[0]) if scripts else None
        facts = replace(
            facts, environment=self._environment(script), topic=_topic(script)
        )
        if exported := next(filter(None, map(self._exported, scripts)), None):
            facts = replace(facts, program=exported.text, failure=exported.failure)
        text = finding_report(finding, facts, lead.is_a_failed_build)
        stem = finding.script.stem if finding.script else stem_of(finding)
        report = next(
            each
            for each in numbered(self.folder / f"{stem}.md")
            if not each.is_dir() and not is_in_the_way(each, text, no_file)
        )
        write_files({report: text})
        return replace(finding, report=report)

    def _exported(self, path: Path) -> Exported | None:
        """Only if it was seen to fail."""
        with contextlib.suppress(Exception):  # then the report asks for the script
            if (script := read_file(path)).module:
                found = export_graph(
                    path, graph_of(script, path), Format.MINIMAL, self.pool
                )
            else:
                probe = Probe(self.pool, RunOptions(), path)
                found = export_plain(
                    path, with_analysis(script, path), probe, Format.MINIMAL
                )
            return found if found.failure else None
        return None

    def _environment(self, script: Script | None) -> dict[str, str]:
        framework = script.module.framework if script and script.module else None
        about = self.pool.call(_versions, ("numpy", *_PACKAGES.get(str(framework), ())))
        if script and not (script.module and not script.module.call):
            about["target"] = str(script.target)
            if emulator.is_on() and not script.target.is_cpu:
                about["device"] = "reprogen's CUDA emulator, and no real GPU"
        return about


def _topic(script: Script | None) -> str | None:
    if not script:
        return None
    return script.module.framework if script.module else script.target.kind.value


def _is_reduced(lead: Lead) -> bool:
    return bool(lead.shareable and lead.finding.confirmed)


def _versions(packages: Sequence[str]) -> dict[str, str]:
    """In a worker, which has the program's own TVM."""
    import tvm
    import tvm_ffi

    about = {"tvm": tvm.__version__, "tvm_ffi": tvm_ffi.__version__}
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            about[name] = importlib.metadata.version(name)
    about["python"] = platform.python_version()
    about["platform"] = f"{platform.system()} {platform.machine()}"
    return about
