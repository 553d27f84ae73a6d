"""`capture`: reproducers for what a program compiles, and for what made it fail."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.commands import run_in_foreground
from ..engine.pool import Pool, importable_copy, require_fork
from ..model.finding import REDUCE_TIME, FindingOptions, Values, Verification
from ..system.errors import ReprogenError, printable
from .watch import FOLDER_VARIABLE

if TYPE_CHECKING:
    from .confirm.collector import Collector, Outcome
    from .watch.sleeping_fork import SleepingForks

_INTERRUPTED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def capture_command(
    command: Sequence[str],
    options: FindingOptions,
    model_name: str | None,
    check: bool = False,
) -> tuple[int, Verification]:
    """Run `command` as it is, and give its exit code as a shell would."""
    from .watch.sleeping_fork import SleepingForks

    stems = [Path(word).stem for word in command if word.endswith(".py")]
    require_fork()
    require_writable(options.folder)
    with tempfile.TemporaryDirectory(prefix="reprogen-") as scratch:
        home, notes = importable_copy(Path(scratch)), Path(scratch, "notes")
        notes.mkdir()
        forks = SleepingForks(notes)
        shutil.copy(
            Path(__file__).parent / "watch/startup.py", Path(home, "sitecustomize.py")
        )
        path = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
        name = model_name or (stems[0] if stems else "captured")

        @functools.cache
        def collector() -> Collector:
            from .confirm.collector import (
                Collector,  # slow, so once the program is under way
            )

            made = Collector(name, options)
            made.scripts.may_fork = True
            return made

        def meanwhile() -> None:
            collector().read(notes)
            collector().scripts.render_one_ahead()

        variables = {"PYTHONPATH": path, FOLDER_VARIABLE: str(notes)}
        code = run_in_foreground(command, variables, meanwhile)
        has_failed = code not in (0, *_INTERRUPTED)
        return code, _conclude(collector(), forks, check, has_failed).verification


@contextlib.contextmanager
def capture(
    out_dir: str | os.PathLike[str] = "captured",
    *,
    model_name: str = "captured",
    check: bool = False,
    values: bool = True,
    keep_values: bool = False,
    reduce_time: float = REDUCE_TIME,
) -> Iterator[None]:
    """Write reproducers for what this process compiles inside the block.

    After an exception, or with `check`, it also looks for the first wrong value. Scripts
    get stand-ins for the program's tensors. Where none will do, the real ones go into a
    private file, or without `values` nowhere. With `keep_values` the scripts hold them.
    Each finding gets a report, and `reduce_time` seconds are spent on shortening them all.

    An exception passes through once its script is written. A crash ends the process before
    that: use ``reprogen capture`` for those, and for child processes.
    """
    from .confirm.collector import Collector
    from .watch.build_watcher import BuildWatcher
    from .watch.sleeping_fork import SleepingForks

    require_writable(Path(out_dir))
    chosen = Values.chosen(values, keep_values)
    options = FindingOptions(Path(out_dir), chosen, reduce_time, say_on_stderr)
    collector = Collector(model_name, options)
    has_failed = False
    with tempfile.TemporaryDirectory(prefix="reprogen-") as notes:
        forks = SleepingForks(Path(notes))
        try:
            with BuildWatcher(Path(notes)).installed():
                yield
        except Exception:
            has_failed = True
            raise
        finally:
            _conclude(collector, forks, check, has_failed)


def say_on_stderr(line: str) -> None:
    print(f"reprogen: {printable(line)}", file=sys.stderr, flush=True)


def require_writable(folder: Path) -> None:
    """Before the build, not after it."""
    nearest = next(
        place for place in [folder, *folder.resolve().parents] if place.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ReprogenError(
            f"{folder}: not a folder that can be written. Choose another with -o."
        )


def _conclude(
    collector: Collector, forks: SleepingForks, check: bool, has_failed: bool
) -> Outcome:
    from .confirm.collector import summary_lines
    from .watch.notes import Notes

    named = forks.folder / "python"
    python = named.read_text() if named.exists() else None
    with contextlib.ExitStack() as stack:
        # It imports TVM while the sleeping forks search.
        searches = (check or has_failed) and forks.any_is_waiting()
        pool = stack.enter_context(Pool(python=python)) if searches else None
        if forks.ask(searches):
            collector.notes.append("the search for a wrong value was cut short")
        if Notes(forks.folder).has_unfinished():
            collector.notes.append(
                "a process that ran kernels was killed or is still there, so its calls "
                "are not known. For a multiprocessing pool, call close() and join()"
            )
        collector.read(forks.folder)
        if collector.failures and not pool:
            pool = stack.enter_context(Pool(python=python))
        outcome = collector.finish(pool)
    for line in summary_lines(outcome, collector.folder):
        say_on_stderr(line)
    return outcome
