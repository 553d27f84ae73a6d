"""Watches TVM inside the user's own process, and notes what it compiles in a folder.

It must not change what the program does, so nothing here may raise into it.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import inspect
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...engine.rules import cause_of
from ...frontend.sources.imports import Import, watching_imports
from ...model.captured import BuiltKernel
from ...model.failure import Cause, cause_of_signal
from ...model.target import Target
from ...system.patching import hooked, hooked_everywhere, patched
from ..diagnose.crashes import on_crash
from ..diagnose.history import BuiltModule, Facts, FailedBuild, History, Step, Version
from ..diagnose.storing import failure_of_a_pass
from . import FOLDER_VARIABLE, REFUSED_A_MODEL
from .call_watcher import CallWatcher
from .hand_schedules import HandSchedules
from .kernel_histories import KernelHistories
from .lineage import AppliedPass, Lineage, sources_of_kernels
from .makers import Makers, users_files
from .notes import Notes
from .sightings import KernelFailure, Sightings, Suspects, as_module
from .sleeping_fork import leave_sleeping_fork
from .tally import Tally

_MOST_FAILURES = 4  # each holds a model


def _code_generation(exec_mode: str) -> Step:
    """The VM's is no pass, but a script can treat it as one."""
    name, mode = "VMCodeGen", ""
    if exec_mode == "compiled":
        name, mode = "VMTIRCodeGen", ', exec_mode="compiled"'
    build = f'tvm.relax.build(mod, "llvm", relax_pipeline=None{mode})'
    return Step(name, lambda: [f"the_pass = lambda mod: {build}\n"])


class _NotedRule:
    """Leaves its name with the kernels that it is tried on. The last one has its way."""

    def __init__(self, rule: Any, kernels: list[BuiltKernel]) -> None:
        self.rule, self.kernels = rule, kernels

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        for kernel in self.kernels:
            kernel.rule = type(self.rule).__name__
        return self.rule.apply(*args, **kwargs)


class _BuildingThread(threading.local):
    def __init__(self, by_hand: HandSchedules, notes: Notes) -> None:
        self.passes: list[AppliedPass] = []
        """The running passes, outermost first."""
        self.seen = Sightings(by_hand, notes.write)
        self.suspects: Suspects | None = None
        self.depth = 0
        self.reported: BaseException | None = None
        self.version: Version | None = None
        """Of the Relax module that is being built."""
        self.tally: Tally | None = None
        """Of the last library that was built."""


class BuildWatcher:
    def __init__(self, folder: Path, for_life: bool = False) -> None:
        self.notes, self.for_life = Notes(folder), for_life
        self.instrument: Any = None
        self.contexts: list[Any] = []
        """The PassContexts that have been given the instrument, to take it out of."""
        self.makers, self.schedules = Makers(), HandSchedules()
        self.thread = _BuildingThread(self.schedules, self.notes)
        self.lineage = Lineage(self.makers)
        self.histories = KernelHistories(self.lineage, self.schedules)
        self.unfinished_imports: list[Import] = []
        self.failed_builds: deque[FailedBuild] = deque(maxlen=_MOST_FAILURES)
        self.calls = CallWatcher(self.notes.never_raising, self.notes.mark_running)
        self.hooks = contextlib.ExitStack()
        self.facts, self._is_finishing = Facts(), False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self.install()
        try:
            yield
        finally:
            self.finish()
            self.hooks.close()

    def install(self) -> None:
        import tvm

        self.instrument = self._make_instrument()
        dlight = "tvm.s_tir.dlight.base.transform"
        hooks: list[Callable[[], contextlib.AbstractContextManager[None]]] = [
            lambda: hooked(tvm.ir.transform.Pass, "__call__", self._run_pass),
            lambda: hooked_everywhere(tvm.tirx.build, self._build),
            lambda: hooked_everywhere(tvm.relax.build, self._build_relax),
            lambda: hooked(tvm.relax.vm_build, "_vmcodegen", self._generate_vm_code),
            lambda: hooked(
                importlib.import_module(dlight), "_apply_rules", self._rules
            ),
            lambda: hooked(tvm.s_tir.Schedule, "__init__", self._start_schedule),
            lambda: self._watching_results(tvm.s_tir.Schedule),
            lambda: watching_imports(self._note_import),
            self.makers.installed,
            self.calls.installed,
        ]
        # Each by itself, so that a name that has moved costs only its own hook.
        for hook in hooks:
            with self.notes.never_raising():
                self.hooks.enter_context(hook())
        self.hooks.enter_context(on_crash(self._note_crash))
        self.hooks.callback(self._remove_instrument)

    def finish(self) -> None:
        """Writes what ran, and leaves a sleeping fork of this process."""
        watcher, self._is_finishing = self.calls, True
        with self.notes.never_raising():
            if profiles := watcher.profiles():
                self.notes.write(*profiles)
            if self.unfinished_imports:
                self.notes.write(REFUSED_A_MODEL)
            if (
                profiles
                or watcher.runs
                or self.unfinished_imports
                or self.failed_builds
            ):
                # A fork can't read the GPU.
                early = watcher.history() if watcher.runs.on_a_gpu else None
                search = functools.partial(self._testify, early)
                if not leave_sleeping_fork(self.notes.folder, search):
                    self.notes.write("too many processes ran kernels to keep them all")
            self.notes.mark_finished()
        self._forget()
        self._is_finishing = False

    def _testify(self, history: History | None) -> None:
        from ..diagnose.search import diagnose

        self.hooks.close()
        os.environ.pop(FOLDER_VARIABLE, None)
        with self.notes.never_raising("finish the search"):
            history = replace(
                history or self.calls.history(),
                refused=self.unfinished_imports,
                failed_builds=list(self.failed_builds),
                passes_of=self.histories.passes_of,
                lacks_some_passes=self.histories.is_incomplete,
            )
            with tempfile.TemporaryDirectory(dir=self.notes.folder) as scratch:
                self.notes.write(diagnose(history, self.facts, Path(scratch)))

    def forked(self) -> None:
        """A child of the program counts its own calls. A sleeping fork keeps its parent's."""
        if not self._is_finishing:
            self._forget()

    def _forget(self) -> None:
        self.calls.forget_calls()
        self.unfinished_imports = []
        self.failed_builds.clear()

    def _make_instrument(self) -> Any:
        import tvm

        watcher = self

        @tvm.instrument.pass_instrument
        class Watch:
            def run_before_pass(self, module: Any, info: Any) -> None:
                with watcher.notes.never_raising():
                    watcher._before_pass(info, module)

            def run_after_pass(self, module: Any, info: Any) -> None:
                with watcher.notes.never_raising():
                    watcher._after_pass(module)

        return Watch()

    def _remove_instrument(self) -> None:
        for context in self.contexts:
            with self.notes.never_raising():
                own = [
                    each
                    for each in context.instruments
                    if not self.instrument.same_as(each)
                ]
                context.override_instruments(own)

    def _note_import(self, imported: Import) -> None:
        with self.notes.never_raising():
            others = [
                i for i in self.unfinished_imports if i.convert is not imported.convert
            ]
            begun = [imported] if imported.module is None else []
            self.unfinished_imports = [*others, *begun][-_MOST_FAILURES:]
            self.lineage.note_import(imported)

    def _before_pass(self, info: Any, module: Any) -> None:
        import tvm

        target = tvm.target.Target.current(allow_none=True)
        # A pass may overwrite its input.
        applied = AppliedPass(info, module.clone(), target=target and Target(target))
        self.thread.passes.append(applied)
        if applied.name == "DefaultGPUSchedule":
            self.notes.write(*self.thread.seen.default_schedule(module))
        elif applied.name == "CallTIRRewrite":  # the last to see a call's outputs
            self.thread.seen.calls(module)

    def _after_pass(self, module: Any) -> None:
        thread = self.thread
        if not thread.passes:
            return
        applied = thread.passes.pop()
        if not thread.suspects:  # else it is among the passes on kernels
            applied.after = module.clone()
            if thread.passes:
                thread.passes[-1].inner.append(applied)
            else:
                made = self.lineage.note_pass(applied)
                thread.version = thread.version and made
        if applied.name == "ApplyDefaultSchedule":
            self.notes.write(*thread.seen.end_of_rules())

    def _run_pass(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        import tvm

        context = tvm.transform.PassContext.current()
        own = list(context.instruments)
        if not any(self.instrument.same_as(each) for each in own):
            context.override_instruments([*own, self.instrument])
            if not self.for_life:
                self.contexts.append(context)
        with self._noting_failure(self.thread.suspects):
            return real(*args, **kwargs)

    def _build_relax(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread = self.thread
        thread.tally = None
        with self.notes.never_raising():
            given = inspect.signature(real).bind(*args, **kwargs).arguments
            thread.version = self.lineage.find(given["mod"])
        try:
            executable = real(*args, **kwargs)
        finally:
            version, thread.version = thread.version, None
        with self.notes.never_raising():
            tally = thread.tally or self.calls.note_library(executable.mod, [])
            target = tally.kernels[0].target if tally.kernels else Target("llvm")
            kernels = tally.by_name
            build = (
                BuiltModule(version, executable, target, kernels) if version else None
            )
            self.calls.note_build(executable, build, tally)
        return executable

    def _generate_vm_code(
        self, real: Any, builder: Any, module: Any, exec_mode: str = "bytecode"
    ) -> Any:
        try:
            return real(builder, module, exec_mode)
        except Exception as error:
            with self.notes.never_raising():
                version = self.thread.version or self.lineage.find(module)
                step = _code_generation(exec_mode)
                self._note_failed_pass(cause_of(error), version, step)
            raise

    def _build(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread = self.thread
        kernels: list[BuiltKernel] = []
        scheduled: Suspects = list
        with self.notes.never_raising():
            given = inspect.signature(real).bind(*args, **kwargs).arguments
            sources = sources_of_kernels(thread.version) if thread.version else {}
            module = as_module(given["mod"])
            kernels, scheduled = thread.seen.build(
                module, given.get("target"), given.get("pipeline")
            )
            self.histories.note_build(kernels, module)
            for kernel in kernels:
                own = sources.get(kernel.pair.prim_func, ())
                kernel.pair = replace(kernel.pair, sources=own)
            self.notes.write(*kernels)
        # An unscheduled kernel with its schedule says more than the scheduled one.
        with self._noting_failure(lambda: kernels + scheduled()):
            library = real(*args, **kwargs)
        with self.notes.never_raising():
            thread.tally = self.calls.note_library(library, kernels)
        return library

    def _rules(
        self,
        real: Callable[..., Any],
        func: Any,
        target: Any,
        rules: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        kernels: list[BuiltKernel] = []
        with self.notes.never_raising():
            module = self.thread.passes[-1].before if self.thread.passes else None
            kernels = self.thread.seen.rules(module, func, target, rules)
        every = self.thread.seen.under_rules or []
        with self._noting_failure(
            lambda: kernels + [k for k in every if k not in kernels]
        ):
            noted = [_NotedRule(rule, kernels) for rule in rules]
            schedules = real(func, target, noted, *args, **kwargs)
        with self.notes.never_raising():
            self.thread.seen.scheduled(kernels, schedules)
        return schedules

    def _start_schedule(self, real: Any, schedule: Any, *args: Any, **kw: Any) -> None:
        real(schedule, *args, **kw)
        if not self.thread.suspects:  # else it is a dlight rule's
            with self.notes.never_raising():
                self.schedules.note_start(schedule, schedule.state.mod)

    def _watching_results(self, owner: Any) -> contextlib.AbstractContextManager[None]:
        real = owner.mod.fget

        @functools.wraps(real)
        def mod(schedule: Any) -> Any:
            module = real(schedule)
            with self.notes.never_raising():
                self.schedules.note_result(schedule, module)
            return module

        return patched(owner, "mod", property(mod))

    @contextlib.contextmanager
    def _noting_failure(self, suspects: Suspects | None) -> Iterator[None]:
        """Notes an exception where it is first seen, which is closest to its cause."""
        thread = self.thread
        outer_suspects, open_passes = thread.suspects, len(thread.passes)
        thread.suspects = suspects
        thread.depth += 1
        try:
            yield
        except Exception as error:
            if thread.reported is None or str(thread.reported) not in str(error):
                thread.reported = error
                self._note_failure(cause_of(error), error)
            raise
        finally:
            thread.suspects = outer_suspects
            thread.depth -= 1
            del thread.passes[open_passes:]
            if not thread.depth:
                thread.reported = None

    def _note_crash(self, signal_name: str) -> None:
        cause = cause_of_signal(signal_name)
        if self.thread.depth:
            self._note_failure(cause, None)
        else:
            with self.notes.never_raising():
                if call := self.calls.note_death(cause):
                    self.notes.write(f"the program died with {signal_name} in {call}")
        self.finish()

    def _note_failure(self, cause: Cause, error: BaseException | None) -> None:
        thread = self.thread
        with self.notes.never_raising():
            self.notes.write(*thread.seen.end_of_rules())
            if thread.suspects:
                name = thread.passes[-1].name if thread.passes else None
                self.notes.write(
                    KernelFailure(cause, name, kernels := thread.suspects())
                )
                self.failed_builds.append(
                    FailedBuild(cause, thread.version, None, kernels)
                )
            elif thread.passes:
                # The innermost that can be made again.
                steps = [
                    self.lineage.step_of(p, users_files(error)) for p in thread.passes
                ]
                known = (n for n, step in enumerate(steps) if step.sources())
                number = max(known, default=len(steps) - 1)
                version = self.lineage.input_of(thread.passes[: number + 1])
                self._note_failed_pass(cause, version, steps[number])

    def _note_failed_pass(self, cause: Cause, version: Version, step: Step) -> None:
        self.notes.write(failure_of_a_pass(cause, version.module, step))
        self.failed_builds.append(FailedBuild(cause, version, step))


def watch_process(folder: str) -> None:
    """Called from sitecustomize, once the program has imported TVM."""
    watcher = BuildWatcher(Path(folder), for_life=True)

    def finish_and_exit(real: Callable[[int], None], code: int) -> None:
        watcher.finish()
        real(code)

    with watcher.notes.never_raising():
        watcher.install()
        atexit.register(watcher.finish)
        # A child of multiprocessing ends by os._exit, which skips atexit.
        watcher.hooks.enter_context(hooked(os, "_exit", finish_and_exit))
        os.register_at_fork(after_in_child=watcher.forked)
