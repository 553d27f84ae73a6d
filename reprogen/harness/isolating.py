"""The child process, in which a crash or a hang is an ending like any other"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import multiprocessing
import os
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

LONGEST_WAIT = 1e6  # seconds: a pipe can't be polled for much longer
SLOW_STEP = 2  # seconds, after which a person wants to know what is going on


@dataclasses.dataclass
class ChildEnd:
    ending: str  # finished, exception, signal, exit or hang
    value: Any  # what the function returned, or else what it last reported
    error: str | None = None
    frames: list[str] | None = None  # of an exception, each as file:function
    signal: str | None = None


def isolated(
    function: Any, timeout: float = LONGEST_WAIT, on_delay: Any = None
) -> ChildEnd:
    """Calls function(report) in a child. Each report(value) starts the timeout anew.

    on_delay(value) is called when a step is slow. If it returns true, that step is no hang.
    """
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else None)
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=child_main, args=(function, writer))
    child.start()
    writer.close()
    latest, timeout = None, min(timeout, LONGEST_WAIT)
    try:
        while True:
            if not reader.poll(min(timeout, SLOW_STEP)):
                may_wait = on_delay and on_delay(latest)
                if not reader.poll(None if may_wait else max(timeout - SLOW_STEP, 0)):
                    return ChildEnd(
                        "hang", latest, f"hang: no progress for {timeout:g} s"
                    )
            kind, value = reader.recv()
            if kind == "finished":
                return ChildEnd(kind, value)
            if kind == "exception":
                return ChildEnd(kind, latest, *value)
            latest = value
    except (EOFError, BrokenPipeError):  # the second is Windows's
        child.join()
        name = signal.Signals(-child.exitcode).name if child.exitcode < 0 else None
        error = f"the process died with {name or f'code {child.exitcode}'}"
        return ChildEnd("signal" if name else "exit", latest, error, signal=name)
    finally:
        child.kill()
        child.join()


def child_main(function: Any, pipe: Any) -> None:
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only Linux can
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    try:
        message = "finished", function(lambda value: pipe.send(("report", value)))
    except Exception as error:
        message = "exception", describe_error(error)
    with contextlib.suppress(OSError, ValueError):  # nobody is reading
        sys.stdout.flush()
    pipe.send(message)
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def describe_error(error: BaseException) -> tuple[str, list[str]]:
    """Its text without a compiler's warnings, and its last frames as file:function."""
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    text = re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")
    frames = traceback.extract_tb(error.__traceback__)[-30:]
    return text, [f"{Path(frame.filename).name}:{frame.name}" for frame in frames]


def has_phrases(phrases: list[str], error: str, frames: list[str] | None) -> bool:
    """Whether it is the failure that was recorded. A frame stands in for a missing message."""
    text = " ".join([*error.split(), *(frames or [])[-1:]])
    return all(phrase in text for phrase in phrases)
