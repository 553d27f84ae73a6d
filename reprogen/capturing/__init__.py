"""`capture`: reproducers for what a program compiles, and for what made it fail."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.pool import importable_copy
from ..errors import ReprogenError

if TYPE_CHECKING:
    from .collector import Collector

FOLDER_VARIABLE = "REPROGEN_CAPTURE"


def capture_command(
    command: Sequence[str], folder: Path, model_name: str | None
) -> int:
    """Run `command` as it is, and give its exit code as a shell would."""
    stems = [Path(word).stem for word in command if word.endswith(".py")]
    _require_writable(folder)
    with tempfile.TemporaryDirectory(prefix="reprogen-") as scratch:
        home, notes = importable_copy(Path(scratch)), Path(scratch, "notes")
        notes.mkdir()
        shutil.copy(
            Path(__file__).with_name("startup.py"), Path(home, "sitecustomize.py")
        )
        path = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
        try:
            child = subprocess.Popen(
                command,
                env=os.environ | {"PYTHONPATH": path, FOLDER_VARIABLE: str(notes)},
            )
        except OSError as error:
            raise ReprogenError(
                f"{command[0]}: can't be run ({error.strerror}). Give the command after --, as in: -- python build.py"
            ) from None
        # It is slow to import, so only once the program is under way.
        from .collector import Collector

        collector = Collector(folder, model_name or (stems[0] if stems else "captured"))
        earlier = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        while child.poll() is None:
            # Ctrl-C is the program's.
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                _collect(notes, collector)
                child.wait(0.05)
        signal.signal(signal.SIGTERM, earlier)
        _collect(notes, collector)
        python = (notes / "python").read_text() if (notes / "python").exists() else None
        _finish(collector, python)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


@contextlib.contextmanager
def capture(
    out_dir: str | os.PathLike[str] = "captured", *, model_name: str = "captured"
) -> Iterator[None]:
    """Write reproducers for what this process compiles inside the block.

    An exception passes through once its script is written. A crash ends the process before
    that: use ``reprogen capture`` for those, and for child processes.
    """
    from .collector import Collector
    from .spy import Spy

    _require_writable(Path(out_dir))
    collector = Collector(Path(out_dir), model_name)
    with tempfile.TemporaryDirectory(prefix="reprogen-") as notes:
        try:
            with Spy(Path(notes)).installed():
                yield
        finally:
            _collect(Path(notes), collector)
            _finish(collector, None)


def _require_writable(folder: Path) -> None:
    """Before the build, not after it."""
    nearest = next(
        place for place in [folder, *folder.resolve().parents] if place.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ReprogenError(
            f"{folder}: not a folder that can be written. Choose another with -o."
        )


def _collect(notes: Path, collector: Collector) -> None:
    for path in sorted(notes.glob("*.seen"), key=lambda each: each.stat().st_mtime_ns):
        collector.add(pickle.loads(path.read_bytes()))
        path.unlink()


def _finish(collector: Collector, python: str | None) -> None:
    for line in collector.finish(python):
        print(f"reprogen: {line}", file=sys.stderr)
