"""The scripts' own way to isolate a job, for the tool: a crash or a hang is an answer too."""

from __future__ import annotations

import runpy
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..harness.isolating import describe_error, in_child
from ..harness.trial import Record
from ..model.failure import Cause, cause_of_exception, cause_of_signal
from ..model.result import Ending
from ..script.travel import runnable
from .pool import Pool
from .worker import silence

_T = TypeVar("_T")
_STACK_BYTES = 256 << 20  # TVM's passes recurse as deeply as a model is long
_PATIENCE = 1800  # seconds: a whole model may run, unscheduled and on one core


@dataclass(frozen=True)
class ChildEnd:
    ending: Ending
    value: Any
    """What the function returned, or else what it last reported."""
    error: str | None
    frames: list[str] | None
    """Of an exception, each as file:function."""
    signal: str | None


def run_in_child(function: Callable[[Any], Any], timeout: float) -> ChildEnd:
    """Calls function(report). Each report(value) starts the timeout anew."""

    def call(send: Callable[[Record], None]) -> Record:
        def report(value: Any) -> None:
            latest["value"] = value
            send(latest)

        try:
            return {"ending": "finished", "value": function(report)}
        except Exception as error:
            return latest | describe_error(error)

    latest: Record = {"stage": "run"}
    last = in_child(call, latest, timeout)
    details = map(last.get, ("value", "error", "traceback", "signal"))
    return ChildEnd(Ending(last["ending"]), *details)


def cause_in(end: ChildEnd) -> Cause | None:
    if end.error is None:
        return None
    if end.signal:
        return cause_of_signal(end.signal)
    if end.ending == Ending.HANG:
        return Cause(("hang",), end.error)
    return cause_of_exception(end.error, end.frames or ())


def exception_in(end: ChildEnd) -> str | None:
    """The name of its class."""
    return str(end.error).partition(":")[0] if end.ending == Ending.EXCEPTION else None


def isolated(function: Callable[[], _T]) -> _T | Cause:
    """Its result, or why there is none."""
    return isolated_with_last_word(lambda _: function())


def isolated_with_last_word(
    function: Callable[[Callable[[_T], None]], _T],
) -> _T | Cause:
    """`function` gets a way to leave a result behind, should it then crash."""
    end = run_in_child(
        lambda report: in_new_thread(lambda: function(report)), _PATIENCE
    )
    cause = cause_in(end)
    return cause if cause and end.value is None else end.value


def in_new_thread(function: Callable[[], _T]) -> _T:
    """After a fork, the pools of TVM and OpenMP have no workers. A new thread gets its own."""
    result = Future[_T]()

    def call() -> None:
        try:
            result.set_result(function())
        except BaseException as error:  # it is raised again in the caller's thread
            result.set_exception(error)

    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=call).start()
    return result.result()


def run_program(
    program: str | Path, pool: Pool, timeout: float, *flags: str
) -> ChildEnd:
    """Any Python text or file, in a child of a worker."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(program, str):
            Path(folder, "program.py").write_text(program, "utf-8")
            program = Path(folder, "program.py")
        command = [str(runnable(program, Path(folder))), *flags]
        return pool.call(_run_as_main, command, timeout)


def _run_as_main(command: list[str], timeout: float) -> ChildEnd:
    def as_main(report: Any) -> None:
        sys.argv = command
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise

    silence()
    return run_in_child(as_main, timeout)
