"""What the verbs print and write."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ..report.ownership import is_report
from ..system.errors import ReprogenError, printable
from ..system.writing import MayReplace, any_file, require_room, write_files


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


def write_output(
    destination: str | None,
    make_text: Callable[[], str],
    may_replace: MayReplace = is_report,
) -> None:
    """If the option was given. - is standard output."""
    if destination == "-":
        sys.stdout.write(make_text())
    elif destination:
        write_files({Path(destination): make_text()}, may_replace)


def write_json(destination: str | None, make_value: Callable[[], object]) -> None:
    write_output(destination, lambda: json.dumps(make_value(), indent=1) + "\n")


def require_room_for_reports(
    destinations: Iterable[str | None], inputs: Iterable[str] = ()
) -> None:
    """An earlier report may be replaced, unless this command reads or writes it too."""
    taken = {Path(each).resolve() for each in inputs}
    for path in (Path(each) for each in destinations if each and each != "-"):
        require_room(path, is_report)
        if path.resolve() in taken and (path.is_file() or not path.exists()):
            raise ReprogenError(
                f"{path}: this command names the file twice. Choose another for the report."
            )
        taken.add(path.resolve())


def require_new(output: Path, script: Path, force: bool) -> None:
    if output.exists() and script.exists() and output.samefile(script):
        raise ReprogenError(
            f"{output}: this is the script itself. Choose another file with -o."
        )
    if output.is_file() and not force:
        raise ReprogenError(
            f"{output}: the file exists. Choose another with -o, or add --force."
        )
    require_room(output, any_file)
