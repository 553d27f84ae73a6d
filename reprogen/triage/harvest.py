"""Turns what the spy saw into scripts, and finds the one that fails as the program did."""

from __future__ import annotations

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..api.assemble import Settings, assemble
from ..errors import describe
from ..model import Reproducer
from ..script.folder import plan_update
from ..script.names import script_names
from ..script.render import Renderer
from ..suite.pool import Pool
from ..suite.runner import cores
from .blame import culprit
from .failure import cause_of, failure_of
from .probe import Prober
from .sightings import Breakdown, Kernel, Sighting


def _variant(reproducer: Reproducer) -> str:
    """Sightings that agree in this share a script. The last one, from the build, has its settings."""
    return repr(
        [reproducer.pair, reproducer.target, reproducer.schedule, reproducer.schedules]
    )


class Harvest:
    def __init__(self, folder: Path, model_name: str) -> None:
        self.folder, self.model_name, self.renderer = folder, model_name, Renderer()
        self.kernels: dict[str, Reproducer] = {}
        self.assembled: dict[str, Reproducer | None] = {}
        self.texts: dict[str, str] = {}
        self.breakdowns: list[Breakdown] = []
        self.notes: list[str] = []

    def add(self, sightings: Iterable[Sighting | str]) -> None:
        """Called while the program runs, so that little is left for the end."""
        for each in sightings:
            if isinstance(each, str):
                self.notes.append(each)
            elif isinstance(each, Breakdown):
                self.breakdowns.append(each)
            elif reproducer := self._reproducer(each):
                self._keep(reproducer)

    def _keep(self, reproducer: Reproducer) -> None:
        self.kernels[_variant(reproducer)] = reproducer
        if repr(reproducer) not in self.texts:
            self.texts[repr(reproducer)] = self.renderer.render(reproducer)

    def _reproducer(self, kernel: Kernel) -> Reproducer | None:
        if repr(kernel) not in self.assembled:
            self.assembled[repr(kernel)] = self._assemble(kernel)
        return self.assembled[repr(kernel)]

    def _assemble(self, kernel: Kernel) -> Reproducer | None:
        pair = replace(kernel.pair, model_name=self.model_name)
        settings = Settings(
            kernel.target,
            schedule=kernel.schedule,
            schedules={kernel.schedule: kernel.stored} if kernel.stored else {},
        )
        try:
            return replace(
                assemble(pair, pair.label, settings)[0],
                pass_context=kernel.pass_context,
            )
        except Exception as error:
            self.notes.append(f"no script for {pair.label}: {describe(error)}")
            return None

    def finish(self, python: str | None) -> list[str]:
        """Write the files. `python` is the program's own, whose TVM is the one that failed."""
        findings: list[tuple[str, Reproducer | str | None]] = []
        plain: dict[str, str | bytes] = {}
        breakdowns = {
            cause_of(each.error, each.frames): each for each in self.breakdowns
        }
        if breakdowns:
            with Pool(python=python) as pool:
                probe = Prober(pool, build_only=True)
                for cause, each in breakdowns.items():
                    findings.append(
                        self._module(each, cause, probe, plain)
                        if each.stage == "pass"
                        else self._kernel(each, cause, probe)
                    )
        reproducers = list(self.kernels.values())
        names = script_names([replace(r.pair, kernel=_variant(r)) for r in reproducers])
        files = {
            name: self.texts[repr(r)]
            for name, r in zip(names, reproducers, strict=True)
        } | plain
        plan = plan_update(self.folder, files, {self.model_name}, lambda *_: False)
        moved = {}
        for path, reason in plan.blocked.items():  # the build is over: keep both
            spare = next(
                p
                for n in range(1, 1000)
                if not (p := path.with_name(f"{path.stem}-{n}.py")).exists()
            )
            plan.write[spare], moved[path.name] = plan.write.pop(path), spare.name
            self.notes.append(f"{path}: {reason}, so the new script is {spare}")
        plan.apply(force=True)
        lines = [
            *dict.fromkeys(self.notes),
            f"{len(files)} script{'s' * (len(files) != 1)} in {self.folder}",
        ]
        if not files and not breakdowns:
            lines[-1] = (
                "the program compiled nothing with TVM, or ran Python with -I, -E or -S"
            )
        for text, script in findings:
            name = (
                names[list(self.kernels).index(_variant(script))]
                if isinstance(script, Reproducer)
                else script
            )
            lines += [
                *text.split("\n"),
                *(
                    [
                        f"confirmed: {self.folder / moved.get(name, name)} fails in the same way"
                    ]
                    if name
                    else []
                ),
            ]
        return lines

    def _kernel(
        self, breakdown: Breakdown, cause: str, probe: Prober
    ) -> tuple[str, Reproducer | None]:

        suspects = sorted(
            breakdown.suspects,
            key=lambda k: k.pair.prim_func not in breakdown.error,
        )
        heading = f"the build failed: {cause}"
        with ThreadPoolExecutor(cores()) as executor:
            candidates = [r for r in map(self._reproducer, suspects) if r]
            for reproducer, result in zip(
                candidates,
                executor.map(lambda r: probe(r, target=r.target), candidates),
                strict=True,
            ):
                if (failure := failure_of(result)) and failure.cause == cause:
                    executor.shutdown(cancel_futures=True)
                    self._keep(reproducer)
                    return (
                        f"{heading}\nkernel {reproducer.pair.prim_func}, at stage {failure.stage}: {culprit(result)}",
                        reproducer,
                    )
        where = (
            f"in the pass {breakdown.pass_name}"
            if breakdown.pass_name
            else "in code generation"
        )
        return (
            f"{heading}\n{where}; NOT confirmed: none of the {len(candidates)} kernels fails in that way alone",
            None,
        )

    def _module(
        self,
        breakdown: Breakdown,
        cause: str,
        probe: Prober,
        files: dict[str, str | bytes],
    ) -> tuple[str, str | None]:
        heading = f"the build failed: {cause}\nin the pass {breakdown.pass_name}, which works on the whole module"
        if not breakdown.module:
            return heading, None
        name = f"pass_{re.sub(r'[^A-Za-z0-9]', '_', str(breakdown.pass_name))}.py"
        texts = [
            self.renderer.render_plain(
                "pass.py.j2", breakdown=breakdown, source=source, maker=maker
            )
            for source, maker in breakdown.makers or [("", "None  # put the pass here")]
        ]
        for text in texts:
            files[name] = text
            if (seen := probe.plain(text)) and cause_of(*seen) == cause:
                return heading, name
        return (
            f"{heading}\nNOT confirmed: {self.folder / name} holds its input, but needs the pass as the program made it",
            None,
        )
