"""Watches TVM inside the user's own process, and notes what it compiles in a folder.

It must not change what the program does, so nothing here may raise into it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import pickle
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..engine.rules import cause_of
from ..errors import describe
from ..model.failure import Cause, cause_of_signal
from ..patching import patched
from .crashes import on_crash
from .sightings import Kernel, Sighting, Sightings, Suspects


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[tuple[str, Any]] = []
        """The running passes, outermost first, each with its input."""
        self.seen = Sightings()
        self.suspects: Suspects | None = None
        self.depth = 0
        self.reported: BaseException | None = None


class Spy:
    def __init__(self, folder: Path, for_life: bool = False) -> None:
        self.folder, self.for_life, self.thread = folder, for_life, _Thread()
        self.instrument: Any = None
        self.contexts: list[Any] = []
        """The PassContexts that have been given the instrument, to take it out of."""

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        import tvm

        self.instrument = self._make_instrument()
        with contextlib.ExitStack() as stack:
            # Each by itself, so that a name that has moved costs only its own hook.
            with self._never_raising():
                stack.enter_context(
                    _hooked(tvm.ir.transform.Pass, "__call__", self._run_pass)
                )
            with self._never_raising():
                stack.enter_context(_hooked(tvm.tirx, "build", self._build))
            with self._never_raising():
                dlight = importlib.import_module("tvm.s_tir.dlight.base.transform")
                stack.enter_context(_hooked(dlight, "_apply_rules", self._apply_rules))
            stack.enter_context(on_crash(self._note_crash))
            stack.callback(self._remove_instrument)
            yield

    def _make_instrument(self) -> Any:
        import tvm

        spy = self

        @tvm.instrument.pass_instrument
        class Watch:
            def run_before_pass(self, module: Any, info: Any) -> None:
                with spy._never_raising():
                    spy._before_pass(str(info.name), module)

            def run_after_pass(self, module: Any, info: Any) -> None:
                with spy._never_raising():
                    spy._after_pass()

        return Watch()

    def _remove_instrument(self) -> None:
        for context in self.contexts:
            with self._never_raising():
                own = [
                    each
                    for each in context.instruments
                    if not self.instrument.same_as(each)
                ]
                context.override_instruments(own)

    @contextlib.contextmanager
    def _never_raising(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._write(f"could not record part of the build: {describe(error)}")

    def _write(self, *items: Sighting) -> None:
        notes, self.thread.seen.notes = self.thread.seen.notes, []
        path = self.folder / f"{os.getpid()}-{secrets.token_hex(4)}"
        try:
            path.write_bytes(pickle.dumps([*items, *notes], 4))
            path.rename(path.with_suffix(".seen"))
        except OSError as error:
            print(
                f"reprogen: part of the build was not recorded: {error}",
                file=sys.stderr,
            )

    def _before_pass(self, name: str, module: Any) -> None:
        self.thread.passes.append(
            (name, module.clone())
        )  # a pass may overwrite its input
        if name == "DefaultGPUSchedule":
            self._write(*self.thread.seen.default_schedule(module))
        elif (
            name == "CallTIRRewrite"
        ):  # the last moment at which calls name their kernels
            self.thread.seen.calls(module)

    def _after_pass(self) -> None:
        if self.thread.passes and self.thread.passes.pop()[0] == "ApplyDefaultSchedule":
            self._write(*self.thread.seen.end_of_rules())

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

    def _build(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        kernels: list[Kernel] = []
        scheduled: Suspects = list
        with self._never_raising():
            given = inspect.signature(real).bind(*args, **kwargs).arguments
            kernels, scheduled = self.thread.seen.build(
                given["mod"], given.get("target")
            )
            self._write(*kernels)
        # An unscheduled kernel with its schedule says more than the scheduled one.
        with self._noting_failure(lambda: kernels + scheduled()):
            return real(*args, **kwargs)

    def _apply_rules(
        self,
        real: Callable[..., Any],
        func: Any,
        target: Any,
        rules: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        kernels: list[Kernel] = []
        with self._never_raising():
            module = self.thread.passes[-1][1] if self.thread.passes else None
            kernels = self.thread.seen.rules(module, func, target, rules)
        with self._noting_failure(lambda: kernels):
            schedules = real(func, target, rules, *args, **kwargs)
        with self._never_raising():
            self.thread.seen.scheduled(kernels, schedules)
        return schedules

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
        if self.thread.depth:
            self._note_failure(cause_of_signal(signal_name), None)

    def _note_failure(self, cause: Cause, error: BaseException | None) -> None:
        thread = self.thread
        with self._never_raising():
            scheduled = thread.seen.end_of_rules()
            failure = thread.seen.failure(cause, error, thread.passes, thread.suspects)
            self._write(*scheduled, failure)


def _hooked(
    owner: object, name: str, hook: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """`hook` gets the real function before its arguments."""
    real = getattr(owner, name)

    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(real, *args, **kwargs)

    return patched(owner, name, wrapper)


_FOR_LIFE = contextlib.ExitStack()


def watch_process(folder: str) -> None:
    """Called from sitecustomize, once the program has imported TVM."""
    spy = Spy(Path(folder), for_life=True)
    with spy._never_raising():
        _FOR_LIFE.enter_context(spy.installed())
