"""What a request to end this process does."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def on_termination(act: Callable[[], None]) -> Iterator[None]:
    """Calls `act` on SIGTERM and SIGHUP, but for one that is ignored, as under nohup."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP")]
    earlier = {
        number: signal.signal(number, lambda *_: act())
        for number in numbers
        if number and is_main and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def interrupt() -> None:
    raise KeyboardInterrupt
