"""Turns what the spy saw into scripts, and finds the one that fails as the program did."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..engine import Pool
from ..engine.dispatch import cores
from ..engine.files import run_program
from ..engine.probe import Probe
from ..errors import describe
from ..generation.assemble import assemble
from ..generation.settings import Settings
from ..model.failure import Cause, failure_of
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Result
from ..reduce.blame import culprit
from ..report.formatting import count_of
from ..script.folder import plan_update
from ..script.names import script_names
from ..script.render import Renderer
from ..script.requirements import requirements
from .sightings import Kernel, KernelFailure, PassFailure, Sighting
from .whole_module import PassMaker

_OPTIONS = RunOptions(build_only=True)


@dataclass(frozen=True)
class Finding:
    lines: list[str]
    confirmed_by: Reproducer | str | None = None
    """The script that fails in the same way, or its file's name."""


def _variant(reproducer: Reproducer) -> str:
    """Sightings that agree in this share a script. The last one, from the build, has its settings."""
    return repr(
        [reproducer.pair, reproducer.target, reproducer.schedule, reproducer.schedules]
    )


class Collector:
    def __init__(self, folder: Path, model_name: str) -> None:
        self.folder, self.model_name, self.renderer = folder, model_name, Renderer()
        self.kernels: dict[str, Reproducer] = {}
        """By variant."""
        self.texts: dict[Reproducer, str] = {}
        self.pass_scripts: dict[str, str] = {}
        self.failures: dict[Cause, KernelFailure | PassFailure] = {}
        self.notes: list[str] = []
        self._assembled: dict[str, Reproducer | None] = {}

    def add(self, sightings: Iterable[Sighting]) -> None:
        """Called while the program runs, so that little is left for the end."""
        for each in sightings:
            if isinstance(each, str):
                self.notes.append(each)
            elif not isinstance(each, Kernel):
                self.failures[each.cause] = each
            elif reproducer := self._reproducer(each):
                self._keep(reproducer)

    def finish(self, python: str | None) -> list[str]:
        """Write the files. `python` is the program's own, whose TVM is the one that failed."""
        findings = self._confirm_failures(python)
        pairs = [
            replace(each.pair, kernel=variant) for variant, each in self.kernels.items()
        ]
        names = dict(zip(self.kernels, script_names(pairs), strict=True))
        files = {
            names[variant]: self.texts[each] for variant, each in self.kernels.items()
        }
        paths = self._write(files | self.pass_scripts)
        lines = list(dict.fromkeys(self.notes))
        if paths or findings:
            lines.append(f"{count_of(len(paths), 'script')} in {self.folder}")
        else:
            lines.append(
                "the program compiled nothing with TVM, or ran Python with -I, -E or -S"
            )
        for finding in findings:
            lines += finding.lines
            if script := finding.confirmed_by:
                name = script if isinstance(script, str) else names[_variant(script)]
                lines.append(f"confirmed: {paths[name]} fails in the same way")
        return lines

    def _keep(self, reproducer: Reproducer) -> None:
        self.kernels[_variant(reproducer)] = reproducer
        if reproducer not in self.texts:
            self.texts[reproducer] = self.renderer.render(reproducer)

    def _reproducer(self, kernel: Kernel) -> Reproducer | None:
        if repr(kernel) not in self._assembled:
            self._assembled[repr(kernel)] = self._assemble(kernel)
        return self._assembled[repr(kernel)]

    def _assemble(self, kernel: Kernel) -> Reproducer | None:
        pair = replace(kernel.pair, model_name=self.model_name)
        schedules = {kernel.schedule: kernel.stored} if kernel.stored else {}
        settings = Settings(
            kernel.target, schedule=kernel.schedule, schedules=schedules
        )
        try:
            reproducer = assemble(pair, pair.label, settings)[0]
        except Exception as error:
            self.notes.append(f"no script for {pair.label}: {describe(error)}")
            return None
        return replace(
            reproducer, pass_context=kernel.pass_context, recorded_tvm=kernel.versions
        )

    def _write(self, files: dict[str, str]) -> dict[str, Path]:
        """Where each went. The build is over, so a file in the way must not stop this."""
        plan = plan_update(self.folder, files, {self.model_name}, lambda *_: False)
        paths = {name: self.folder / name for name in files}
        for path, reason in plan.blocked.items():
            spares = (path.with_name(f"{path.stem}-{n}.py") for n in itertools.count(1))
            paths[path.name] = spare = next(
                each for each in spares if not each.exists()
            )
            plan.write[spare] = plan.write.pop(path)
            self.notes.append(f"{path}: {reason}, so the new script is {spare}")
        plan.apply(force=True)
        return paths

    def _confirm_failures(self, python: str | None) -> list[Finding]:
        if not self.failures:
            return []
        with Pool(python=python) as pool:
            return [
                (
                    self._find_kernel(failure, pool)
                    if isinstance(failure, KernelFailure)
                    else self._confirm_pass(failure, pool)
                )
                for failure in self.failures.values()
            ]

    def _find_kernel(self, failure: KernelFailure, pool: Pool) -> Finding:
        def probe(candidate: Reproducer) -> Result:
            return Probe(pool, replace(_OPTIONS, target=candidate.target))(candidate)

        heading = f"the build failed: {failure.cause}"
        named_first = sorted(
            failure.suspects, key=lambda k: k.pair.prim_func not in failure.cause.text
        )
        candidates = [each for each in map(self._reproducer, named_first) if each]
        with ThreadPoolExecutor(cores()) as executor:
            for candidate, result in zip(
                candidates, executor.map(probe, candidates), strict=True
            ):
                if (own := failure_of(result)) and own.cause == failure.cause:
                    executor.shutdown(cancel_futures=True)
                    self._keep(candidate.recording(result))
                    where = f"kernel {candidate.pair.prim_func}, at stage {own.stage}"
                    return Finding([heading, f"{where}: {culprit(result)}"], candidate)
        where = (
            f"in the pass {failure.pass_name}"
            if failure.pass_name
            else "in code generation"
        )
        doubt = f"none of the {len(candidates)} kernels fails in that way alone"
        return Finding([heading, f"{where}; NOT confirmed: {doubt}"])

    def _confirm_pass(self, failure: PassFailure, pool: Pool) -> Finding:
        lines = [
            f"the build failed: {failure.cause}",
            f"in the pass {failure.pass_name}, which works on the whole module",
        ]
        if not failure.module:
            return Finding(lines)
        name = f"pass_{re.sub(r'[^A-Za-z0-9]', '_', str(failure.pass_name))}.py"
        for maker in failure.makers or [PassMaker("", "None  # put the pass here")]:
            self.pass_scripts[name] = text = self.renderer.render_plain(
                "pass.py.j2",
                failure=failure,
                maker=maker,
                requirements=requirements(failure.versions),
            )
            seen = failure_of(run_program(text, pool, _OPTIONS.timeout, "--in-process"))
            if seen and seen.cause == failure.cause:
                return Finding(lines, name)
        doubt = "holds its input, but needs the pass as the program made it"
        return Finding([*lines, f"NOT confirmed: {self.folder / name} {doubt}"])
