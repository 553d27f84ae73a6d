"""How a watched process tells the tool what it sees: as files in a folder."""

from __future__ import annotations

import contextlib
import os
import pickle
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...frontend.extract.targets import ForeignTargetError
from ...system.errors import describe
from .sightings import Sighting


@dataclass(frozen=True)
class Notes:
    folder: Path

    def write(self, *items: Sighting) -> None:
        path = self.folder / f"{os.getpid()}-{secrets.token_hex(4)}"
        try:
            path.write_bytes(pickle.dumps(items, 4))
            path.rename(path.with_suffix(".seen"))
        except OSError as error:
            print(
                f"reprogen: part of the build was not recorded: {error}",
                file=sys.stderr,
            )

    def take(self) -> Iterator[Sighting]:
        """What has been written since the last time, in its order."""
        for path in sorted(
            self.folder.glob("*.seen"), key=lambda p: p.stat().st_mtime_ns
        ):
            yield from pickle.loads(path.read_bytes())
            path.unlink()

    def mark_running(self) -> None:
        (self.folder / f"{os.getpid()}.running").touch()

    def mark_finished(self) -> None:
        (self.folder / f"{os.getpid()}.running").unlink(missing_ok=True)

    def has_unfinished(self) -> bool:
        """Whether a process ran kernels, and then never said which."""
        return any(self.folder.glob("*.running"))

    @contextlib.contextmanager
    def never_raising(self, doing: str = "record part of the build") -> Iterator[None]:
        """An error of ours becomes a note, and doesn't reach the program."""
        try:
            yield
        except ForeignTargetError as error:
            self.write(f"the build for {error.kind} gets no scripts")
        except Exception as error:
            self.write(f"could not {doing}: {describe(error)}")
