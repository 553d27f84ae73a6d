"""Runs a function in a fork, where a crash or a hang is an answer too."""

from __future__ import annotations

import os
import pickle
import signal
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ..engine.rules import cause_of
from ..model.failure import Cause, cause_of_signal

_T = TypeVar("_T")
_STACK_BYTES = 256 << 20
_PATIENCE = 1800  # seconds
_answers: list[int] = []


def isolated(function: Callable[[], _T]) -> _T | Cause:
    """Its result, or why there is none."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _answers.append(writer)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PATIENCE)
        in_new_thread(lambda: answer(_attempt(function)))
        os._exit(1)
    os.close(writer)
    with open(reader, "rb") as stream:
        data = stream.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == 0 and data:
        return pickle.loads(data)  # type: ignore[no-any-return]
    if code < 0:
        return cause_of_signal(signal.Signals(-code).name)
    return Cause(("exit",), f"the process ended with code {code}")


def answer(value: object) -> NoReturn:
    """Ends the innermost `isolated` with this result."""
    with open(_answers[-1], "wb") as stream:
        pickle.dump(value, stream)
    os._exit(0)


def in_new_thread(function: Callable[[], Any]) -> None:
    """After a fork, the pools of TVM and OpenMP have no workers. A new thread gets its own."""
    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def _attempt(function: Callable[[], _T]) -> _T | Cause:
    try:
        return function()
    except Exception as error:
        return cause_of(error)
