"""What the verbs print and write."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ..errors import ReprogenError, printable
from ..files import require_writable_file, write_atomically


@contextlib.contextmanager
def progress(also_in_logs: bool = False) -> Iterator[Callable[[str], None]]:
    """A function that says what is going on: on one line of a terminal, else if asked."""
    if not sys.stderr.isatty():
        yield lambda text: print_lines([text] if also_in_logs else [], sys.stderr)
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("starting") as status:
        yield lambda text: status.update(Text(printable(text)))


def print_lines(lines: Iterable[object], file: TextIO | None = None) -> None:
    for line in lines:
        print(printable(line), file=file, flush=True)


def report_stream(*destinations: str | None) -> TextIO:
    """Where text for people goes: not to standard output if a file is written there."""
    return sys.stderr if "-" in destinations else sys.stdout


def write_output(destination: str | None, make_text: Callable[[], str]) -> None:
    """If the option was given. - is standard output."""
    if destination == "-":
        sys.stdout.write(make_text())
    elif destination:
        write_atomically(Path(destination), make_text())


def write_json(destination: str | None, make_value: Callable[[], object]) -> None:
    write_output(destination, lambda: json.dumps(make_value(), indent=1) + "\n")


def require_new(output: Path, script: Path, force: bool) -> None:
    if output.exists() and script.exists() and output.samefile(script):
        raise ReprogenError(
            f"{output}: this is the script itself. Choose another file with -o."
        )
    if output.is_file() and not force:
        raise ReprogenError(
            f"{output}: the file exists. Choose another with -o, or add --force."
        )
    require_writable_file(output)
