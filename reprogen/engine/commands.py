"""Runs somebody else's command, which may hang or leave processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path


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
