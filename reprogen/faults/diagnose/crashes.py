"""A last word before the process dies of a signal."""

from __future__ import annotations

import contextlib
import ctypes
import signal
from collections.abc import Callable, Iterator

_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS)
_PATIENCE = 120  # seconds, should a damaged heap make the last word hang


@contextlib.contextmanager
def on_crash(last_word: Callable[[str], None]) -> Iterator[None]:
    """Python's own handlers run only once C code returns, which a crash never does."""
    libc = ctypes.CDLL(None)
    earlier = {number: ctypes.create_string_buffer(256) for number in _FATAL}

    def restore() -> None:
        for number, action in earlier.items():
            libc.sigaction(number, action, None)

    def on_signal(number: int) -> None:
        restore()
        libc.alarm(_PATIENCE)
        last_word(signal.Signals(number).name)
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
