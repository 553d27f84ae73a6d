"""A small process that ends a program and its children, should reprogen be killed.

The program shares the user's terminal, so it can't have a process group of its own.
This file also runs by itself, with the standard library alone.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_ALL_CLEAR = b"."


@contextlib.contextmanager
def watching(pid: int) -> Iterator[None]:
    """Unless the block ends in the usual way, the process is killed."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        yield
        watchdog.communicate(_ALL_CLEAR)


def end_family(pid: int, number: int) -> None:
    """Sends the signal to the process and, on Linux, to its descendants."""
    family = [pid]
    for member in family:
        family += _children_of(member)
    for member in family:
        with contextlib.suppress(OSError):  # it has ended
            os.kill(member, number)


def _children_of(parent: int) -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text(errors="replace"):
                children.append(int(status.parent.name))
    return children


if __name__ == "__main__" and sys.stdin.buffer.read() != _ALL_CLEAR:
    end_family(int(sys.argv[1]), signal.SIGKILL)
