"""Runs somebody else's command, which may hang or leave processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..system.errors import ReprogenError
from ..system.signals import on_termination
from . import watchdog
from .pool import require_fork


def run_in_foreground(
    command: Sequence[str],
    variables: Mapping[str, str] | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> int:
    """The user's own command, on this terminal. Its exit code is as a shell would give it.

    Ctrl-C and SIGTERM are the command's. It doesn't outlive this process.
    """
    require_fork()
    try:
        # It gets the descriptors that we inherited, such as make's job server. Those
        # that Python opened here are closed by exec in any case.
        environment = {**os.environ, **(variables or {})}
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise ReprogenError(
            f"{command[0]}: can't be run ({error.strerror}). "
            "Give the command after --, as in: -- python build.py"
        ) from None
    with (
        watchdog.watching(child.pid),
        on_termination(lambda: watchdog.end_family(child.pid, signal.SIGTERM)),
    ):
        while child.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                meanwhile()
                child.wait(0.05)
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
