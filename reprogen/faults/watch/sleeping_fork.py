"""Keeps a program's memory until it is known whether the program failed.

A process can't know its own exit code, and its modules are too large to write out each
time. So as it ends it forks, and the fork sleeps until the tool says whether to search.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

_QUESTION, _WAITING = "question", ".waiting"
_MOST_FORKS = 8  # each holds the memory of a whole process


class SleepingForks:
    """The tool's side. The sleeping forks wait for its lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, (folder / _QUESTION).open("wb")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def any_is_waiting(self) -> bool:
        return bool(_waiting_in(self.folder))

    def ask(self, to_search: bool) -> int:
        """Returns once all have ended, and says how many ended without an answer."""
        self._file.write(b"search" if to_search else b"")
        self._file.flush()
        fcntl.flock(self._file, fcntl.LOCK_UN)
        self._file.close()
        if not to_search:
            return 0
        for path in _waiting_in(self.folder):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
        return len(_waiting_in(self.folder))


def leave_sleeping_fork(folder: Path, search: Callable[[], None]) -> bool:
    """False if there are too many already."""
    from ...engine.isolation import in_new_thread

    if len(_waiting_in(folder)) >= _MOST_FORKS:
        return False
    path = folder / f"{os.getpid()}{_WAITING}"
    with path.open("wb") as waiting, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's, of a fork beside threads
        fcntl.flock(waiting, fcntl.LOCK_EX)
        if child := os.fork():
            os.waitpid(child, 0)
            return True
        try:
            if not os.fork():  # so that it is nobody's child to wait for
                _withdraw(keep=waiting.fileno())
                if _is_asked_to_search(folder):
                    in_new_thread(search)
                    path.unlink()
        finally:
            # So that no clean-up of the program's runs twice.
            os.kill(os.getpid(), signal.SIGKILL)
    return False


def _waiting_in(folder: Path) -> list[Path]:
    """A file for each sleeping fork. It holds the lock while it lives, and removes it on answering."""
    return list(folder.glob(f"*{_WAITING}"))


def _withdraw(keep: int) -> None:
    """Let go of the program's pipes and files, which somebody may be waiting on."""
    gc.freeze()
    signal.alarm(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    vars(threading)["_SHUTTING_DOWN"] = False  # else some libraries can't be imported
    multiprocessing.current_process().daemon = False  # else it may have no children
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in (keep, nowhere):
            os.dup2(nowhere, descriptor)


def _is_asked_to_search(folder: Path) -> bool:
    with (folder / _QUESTION).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return bool(file.read())
