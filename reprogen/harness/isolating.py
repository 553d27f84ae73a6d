"""The child process, in which a crash or a hang is an ending like any other"""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from .summary import say
from .trial import Record

LONGEST_WAIT = 1e6  # seconds: a pipe can't be polled for much longer
SLOW_STEP = 2  # seconds, after which a person wants to know what is going on


def in_child(function: Any, latest: Record, timeout: float) -> Record:
    """Calls function(send) in a child, until a record that it sends has an ending."""
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else None)
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=child_main, args=(function, writer))
    child.start()
    writer.close()
    patience = min(max(timeout - SLOW_STEP, 0), LONGEST_WAIT)
    try:
        while "ending" not in latest:
            if not reader.poll(min(timeout, SLOW_STEP)):
                if latest.get("while"):
                    say(f"{latest['while']}...", sys.stderr)
                # Between stages it waits for TVM or for a device, which is no hang.
                if latest["stage"] and not reader.poll(patience):
                    error = f"hang: no progress for {timeout:g} s (--timeout)"
                    return latest | {"ending": "hang", "error": error, "signal": None}
            latest = reader.recv()
        return latest
    except (EOFError, BrokenPipeError):  # the second is Windows's
        child.join()
        name = signal.Signals(-child.exitcode).name if child.exitcode < 0 else None
        error = f"the process died with {name or f'code {child.exitcode}'}"
        ending = "signal" if name else "exit"
        return latest | {"ending": ending, "error": error, "signal": name}
    finally:
        child.kill()
        child.join()


def child_main(function: Any, pipe: Any) -> None:
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only Linux can
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    last = function(pipe.send)
    with contextlib.suppress(OSError, ValueError):  # nobody is reading
        sys.stdout.flush()
    pipe.send(last)
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def describe_error(error: BaseException) -> Record:
    """Its text without a compiler's warnings, and its last frames as file:function."""
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    text = re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")
    places, own = [], os.path.abspath(sys.argv[0])  # whatever it has been renamed to
    for frame in traceback.extract_tb(error.__traceback__)[-30:]:
        is_own = os.path.abspath(frame.filename) == own
        places.append(
            f"{'script' if is_own else Path(frame.filename).name}:{frame.name}"
        )
    return {"ending": "exception", "error": text, "traceback": places}
