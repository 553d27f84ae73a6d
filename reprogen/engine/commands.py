"""Runs somebody else's command, which may hang or leave processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import ReprogenError


def start(command: Sequence[str], **variables: str) -> subprocess.Popen[bytes]:
    """The user's own command, on this terminal, with more in its environment."""
    try:
        return subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        raise ReprogenError(
            f"{command[0]}: can't be run ({error.strerror}). "
            "Give the command after --, as in: -- python build.py"
        ) from None


def wait_for(
    child: subprocess.Popen[bytes], meanwhile: Callable[[], None] = lambda: None
) -> int:
    """Its exit code as a shell would give it. Ctrl-C and SIGTERM are the child's."""
    earlier = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    while child.poll() is None:
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            meanwhile()
            child.wait(0.05)
    signal.signal(signal.SIGTERM, earlier)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def run_command(
    command: Sequence[str], log: Path, give_up: Callable[[], bool]
) -> int | None:
    """Its exit code, or None if `give_up` said so first. Its output goes to `log`."""
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as child,
    ):
        try:
            while child.poll() is None and not give_up():
                time.sleep(0.01)
            return child.poll()
        finally:
            with contextlib.suppress(ProcessLookupError):  # nothing is left of it
                os.killpg(child.pid, signal.SIGKILL)
