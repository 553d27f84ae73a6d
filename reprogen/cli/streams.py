"""Standard output and error that a closed pipe or a full disk doesn't make a verb stop at."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


class Forgiving:
    """After an error, the text goes nowhere. The verb can then still write its files."""

    def __init__(self, stream: Any, errors: list[OSError]) -> None:
        self.stream, self._errors = stream, errors

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    @property
    def buffer(self) -> Forgiving:
        return Forgiving(self.stream.buffer, self._errors)

    def write(self, text: str | bytes) -> int:
        self._attempt(lambda: self.stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self.stream.flush)

    def _attempt(self, act: Callable[[], object]) -> None:
        try:
            act()
        except OSError as error:
            self._errors.append(error)
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())


@contextlib.contextmanager
def forgiving_streams() -> Iterator[list[OSError]]:
    """Gives the errors that standard output has met."""
    lost: list[OSError] = []
    with open(os.devnull, "w") as nowhere:  # for a stream that was closed at the start
        out = Forgiving(sys.stdout or nowhere, lost)
        errors = Forgiving(sys.stderr or nowhere, [])
        if hasattr(out.stream, "reconfigure"):
            out.stream.reconfigure(errors="backslashreplace")
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
            try:
                yield lost
            finally:
                out.flush()
                errors.flush()
