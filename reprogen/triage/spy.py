"""Watches TVM inside the user's own process, and notes what it compiles in a folder.

It must not change what the program does, so nothing here may raise into it.
"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import os
import pickle
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from .sightings import Doing, Kernel, Sighting, Sightings

_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[tuple[str, Any]] = []
        """The running passes, outermost first, each with its input."""
        self.seen = Sightings()
        self.doing: Doing | None = None
        """Scheduling a function, or building a module."""
        self.depth = 0
        self.noted: BaseException | None = None


class Spy:
    def __init__(self, folder: Path) -> None:
        self.folder, self.thread = folder, _Thread()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        import tvm
        from tvm.s_tir.dlight.base import transform as dlight

        spy = self

        @tvm.instrument.pass_instrument
        class Watch:
            def run_before_pass(self, module: Any, info: Any) -> None:
                with spy.careful():
                    spy.before_pass(str(info.name), module)

            def run_after_pass(self, module: Any, info: Any) -> None:
                with spy.careful():
                    spy.after_pass()

        self.instrument: Any = Watch()
        with contextlib.ExitStack() as stack:
            for owner, name, hook in (
                (tvm.ir.transform.Pass, "__call__", self.run_pass),
                (tvm.tirx, "build", self.build),
                (dlight, "_apply_rules", self.apply_rules),
            ):
                stack.enter_context(
                    mock.patch.object(owner, name, _wrap(getattr(owner, name), hook))
                )
            stack.enter_context(self.catching_crashes())
            yield

    @contextlib.contextmanager
    def careful(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.write(f"could not record part of the build: {error!r}")

    def write(self, *items: Sighting | str) -> None:
        notes, self.thread.seen.notes = self.thread.seen.notes, []
        with contextlib.suppress(OSError):
            path = self.folder / f"{os.getpid()}-{secrets.token_hex(4)}"
            path.write_bytes(pickle.dumps([*items, *notes], 4))
            path.rename(path.with_suffix(".seen"))

    def before_pass(self, name: str, module: Any) -> None:
        self.thread.passes.append(
            (name, module.clone())
        )  # a pass may overwrite its input
        if name == "DefaultGPUSchedule":
            self.write(*self.thread.seen.default_schedule(module))
        elif (
            name == "CallTIRRewrite"
        ):  # the last moment at which calls name their kernels
            self.thread.seen.calls(module)

    def after_pass(self) -> None:
        if self.thread.passes and self.thread.passes.pop()[0] == "ApplyDefaultSchedule":
            self.write(*self.thread.seen.end_of_rules())

    def run_pass(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        import tvm

        context = tvm.transform.PassContext.current()
        own = list(context.instruments)
        watched = any(self.instrument.same_as(each) for each in own)
        if not watched:
            context.override_instruments([*own, self.instrument])
        with self.noting(self.thread.doing):
            return real(*args, **kwargs)

    def build(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        kernels: list[Kernel] = []
        scheduled: Callable[[], list[Kernel]] = list
        with self.careful():
            kernels, scheduled = self.thread.seen.build(
                given["mod"], given.get("target")
            )
            self.write(*kernels)
        # An unscheduled kernel with its schedule says more than the scheduled one.
        with self.noting(("build", lambda: kernels + scheduled())):
            return real(*args, **kwargs)

    def apply_rules(
        self,
        real: Callable[..., Any],
        func: Any,
        target: Any,
        rules: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        kernels: list[Kernel] = []
        with self.careful():
            module = self.thread.passes[-1][1] if self.thread.passes else None
            kernels = self.thread.seen.rules(module, func, target, rules)
        with self.noting(("schedule", lambda: kernels)):
            schedules = real(func, target, rules, *args, **kwargs)
        with self.careful():
            self.thread.seen.scheduled(kernels, schedules)
        return schedules

    @contextlib.contextmanager
    def noting(self, doing: Doing | None) -> Iterator[None]:
        """Notes an exception where it is first seen, which is closest to its cause."""
        thread = self.thread
        before, thread.doing, open_passes = thread.doing, doing, len(thread.passes)
        thread.depth += 1
        try:
            yield
        except Exception as error:
            if thread.noted is None or str(thread.noted) not in str(error):
                thread.noted = error
                self.note_failure(error)
            raise
        finally:
            thread.doing, thread.depth = before, thread.depth - 1
            del thread.passes[open_passes:]
            thread.noted = thread.noted if thread.depth else None

    def note_failure(self, cause: BaseException | str) -> None:
        with self.careful():
            thread = self.thread
            self.write(
                *thread.seen.end_of_rules(),
                thread.seen.failure(cause, thread.passes, thread.doing),
            )

    @contextlib.contextmanager
    def catching_crashes(self) -> Iterator[None]:
        """Python's own handlers run only once C code returns, which a crash never does."""
        libc = ctypes.CDLL(None)
        earlier = {number: ctypes.create_string_buffer(256) for number in _FATAL}

        def restore() -> None:
            for number, action in earlier.items():
                libc.sigaction(number, action, None)

        def on_signal(number: int) -> None:
            restore()
            if self.thread.depth:
                libc.alarm(120)  # should a damaged heap make the noting hang
                self.note_failure(
                    f"the process died with {signal.Signals(number).name}"
                )
                libc.alarm(0)
            libc["raise"](number)

        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_signal)
        for number, action in earlier.items():
            libc.sigaction(number, None, action)
            libc.signal(number, handler)
        try:
            yield
        finally:
            restore()


def _wrap(real: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(real, *args, **kwargs)

    wrapper.__wrapped__, wrapper.__doc__ = real, real.__doc__  # type: ignore[attr-defined]
    return wrapper


_FOR_LIFE: list[Any] = []


def watch_process(folder: str) -> None:
    """Called from sitecustomize, once the program has imported TVM."""
    spy = Spy(Path(folder))
    with spy.careful():
        _FOR_LIFE.append(spy.installed())
        _FOR_LIFE[-1].__enter__()
