"""The scripts of a program's kernels, one for each way in which a kernel was built."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...engine.dispatch import cores
from ...engine.isolation import isolated
from ...frontend.extract.cases import make_pair
from ...generation.assemble import assemble
from ...generation.settings import Settings
from ...harness.blame import TRIVIAL_KERNEL
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from ...model.finding import Values
from ...model.reproducer import Reproducer
from ...report.finding_text import private_line
from ...script.folder import plan_update
from ...script.names import script_names
from ...script.render import Renderer
from ...system.errors import describe
from ...system.threads import threads
from ...system.writing import PRIVATE_SUFFIX, Content, numbered
from ..watch.tally import Profile
from .profiles import Usage, as_it_ran

_WORTH_A_PROCESS = 4  # scripts


@functools.cache
def _warm_up() -> None:
    """The first script takes as long as ten, so one is made while the program starts."""
    pair = make_pair("", "trivial", f"{TRIVIAL_KERNEL}\n", None)
    Renderer().render(assemble(pair, "", Settings())[0])


def variant_of(reproducer: Reproducer) -> str:
    """Sightings that agree in this share a script. The last one, from the build, has its settings."""
    return repr(
        [reproducer.pair, reproducer.target, reproducer.schedule, reproducer.schedules]
    )


class KernelScripts:
    def __init__(self, model_name: str, values: Values, notes: list[str]) -> None:
        self.values = values
        self.model_name, self.notes, self.renderer = model_name, notes, Renderer()
        self.kernels: dict[str, Reproducer] = {}
        """By variant."""
        self.usage: dict[str, Usage] = defaultdict(Usage)
        """By variant, for the kernels of each module that has run."""
        self.may_fork = False
        """Not in the user's own process."""
        self._assembled: dict[str, Reproducer | None] = {}
        self._rendered: dict[str, tuple[Reproducer, str]] = {}
        self._to_render: set[str] = set()

    def keep(self, reproducer: Reproducer) -> None:
        variant = variant_of(reproducer)
        self.kernels[variant] = reproducer
        self._to_render.add(variant)

    def reproducer(self, kernel: BuiltKernel) -> Reproducer | None:
        if repr(kernel) not in self._assembled:
            self._assembled[repr(kernel)] = self._assemble(kernel)
        if not (found := self._assembled[repr(kernel)]):
            return None
        return replace(found, pair=replace(found.pair, sources=kernel.pair.sources))

    def count(self, profile: Profile) -> None:
        """A module that was compiled in another process is known by its kernels' names."""
        own = [each for each in map(self.reproducer, profile.kernels) if each]
        names = {key.kernel for key in profile.counts}
        if not own and names & {each.pair.prim_func for each in self.kernels.values()}:
            own = list(self.kernels.values())
        usages: dict[str, dict[str | None, Usage]] = defaultdict(dict)
        for each in own:
            usage = self.usage[variant_of(each)]
            usages[each.pair.prim_func][each.pair.relax_func] = usage
        for key, count in profile.counts.items():
            if by_caller := usages.get(key.kernel):
                usage = by_caller.get(key.function) or next(iter(by_caller.values()))
                usage.counts[key.signature] += count
        for call in profile.tables:
            for usage in usages[call.kernel.pair.prim_func].values():
                if call.signature in usage.counts:
                    usage.tables.append(call)

    def render_one_ahead(self) -> None:
        """Spares `write` the work, unless that kernel is yet to be run or built again."""
        _warm_up()
        if self._to_render:
            variant = self._to_render.pop()
            with contextlib.suppress(Exception):  # the program must go on
                self._text(variant, self.kernels[variant])

    def write(self, folder: Path) -> dict[str, Path]:
        """By variant. The build is over, so a file in the way must not stop this."""
        pairs = [replace(r.pair, kernel=variant) for variant, r in self.kernels.items()]
        names = dict(zip(self.kernels, script_names(pairs), strict=True))
        spares = {variant: numbered(folder / name) for variant, name in names.items()}
        paths = {variant: next(each) for variant, each in spares.items()}
        files = self._files_of_all(paths)
        reasons: dict[str, str] = {}
        while True:
            every = {name: data for own in files.values() for name, data in own.items()}
            plan = plan_update(folder, every, {self.model_name}, lambda *_: False)
            if not plan.blocked:
                break
            for path, reason in plan.blocked.items():
                for variant in (v for v in paths if path.name in files[v]):
                    reasons.setdefault(variant, f"{path}: {reason}")
                    paths[variant] = next(spares[variant])
                    files[variant] = self._files(variant, paths[variant])
        plan.apply(force=False)
        self.notes += [
            f"{why}, so the new script is {paths[v]}" for v, why in reasons.items()
        ]
        self.notes += [
            private_line(folder / n) for n in every if n.endswith(PRIVATE_SUFFIX)
        ]
        return paths

    def _files_of_all(self, paths: dict[str, Path]) -> dict[str, dict[str, Content]]:
        """On all cores, since the user is waiting and the program has let go of them."""
        count = min(cores(), len(paths) // _WORTH_A_PROCESS) if self.may_fork else 1
        shares = [list(paths)[start::count] for start in range(count)]

        def of_share(
            share: list[str],
        ) -> tuple[dict[str, dict[str, Content]], list[str]]:
            known = len(self.notes)
            return {v: self._files(v, paths[v]) for v in share}, self.notes[known:]

        files: dict[str, dict[str, Content]] = {}
        with threads(max(count, 1)) as executor:
            jobs = (functools.partial(of_share, each) for each in shares if count > 1)
            for made in executor.map(isolated, jobs):
                if not isinstance(made, Cause):
                    files |= made[0]
                    self.notes += made[1]
        return {v: files.get(v) or self._files(v, path) for v, path in paths.items()}

    def _files(self, variant: str, path: Path) -> dict[str, Content]:
        reproducer, beside = self._as_it_ran(variant, path.name)
        return {**beside, path.name: self._text(variant, reproducer)}

    def _text(self, variant: str, reproducer: Reproducer) -> str:
        if variant not in self._rendered or self._rendered[variant][0] != reproducer:
            self._rendered[variant] = reproducer, self.renderer.render(reproducer)
        return self._rendered[variant][1]

    def _as_it_ran(
        self, variant: str, name: str
    ) -> tuple[Reproducer, dict[str, bytes]]:
        plain = self.kernels[variant]
        if variant in self.usage:
            try:
                return as_it_ran(plain, self.usage[variant], name, self.values)
            except Exception as error:
                self.notes.append(f"{name} lacks its real sizes: {describe(error)}")
        return plain, {}

    def _assemble(self, kernel: BuiltKernel) -> Reproducer | None:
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
            reproducer,
            pass_context=kernel.pass_context,
            tir_pipeline=kernel.tir_pipeline,
            recorded_tvm=kernel.versions,
        )
