"""Tune scripts with TVM's MetaSchedule, and store each checked winner as the schedule `tuned`."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ReprogenError
from ..files import read_text, write_atomically
from ..harness.command import at_least
from ..harness.spec import spell, variable_values
from ..harness.summary import align, format_seconds
from .common import add_rpc, chosen_tracker, printable, progress

if TYPE_CHECKING:
    from ..tuning.search import Task

_MOST_WRONG = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, at_least(1, int)
    add("places", nargs="+", type=Path, metavar="DIR|SCRIPT")
    add(
        "--database",
        type=Path,
        required=True,
        metavar="DIR",
        help="its trials count, so a run resumes",
    )
    add(
        "--trials",
        type=count,
        metavar="N",
        help="for all kernels together; default: 64 for each",
    )
    add(
        "--few-shot",
        type=count,
        metavar="N",
        help="only sample N schedules of each kernel",
    )
    add("--top-k", type=count, default=1, metavar="K", help="store the best K")
    add("--target", help="default: the card here, else each script's own")
    add(
        "--var",
        type=variable_values,
        action="append",
        default=[],
        metavar="n=512",
        help="the size to tune at",
    )
    add("--seed", type=at_least(0, int), default=0)
    add(
        "--max-time",
        type=at_least(0),
        default=0.2,
        help="seconds to time each candidate",
    )
    add(
        "--timeout",
        type=at_least(0.1),
        default=120,
        help="seconds until a step has hung",
    )
    add_rpc(parser)


def run(options: argparse.Namespace) -> int:
    from ..harness.machine import speed_up_parsing
    from ..script.layout import is_unedited
    from ..script.read import read
    from ..suite.job import locked, trial_options
    from ..suite.loading import find_scripts
    from ..suite.pool import Pool
    from ..tuning.search import Task, Tuner, split_budget
    from ..tuning.store import Store
    from ..tuning.workloads import why_untunable

    tracker, scripts = chosen_tracker(options), find_scripts(options.places)[0]
    tasks = [
        Task(path.resolve(), read(text, str(path))) for path, text in scripts.items()
    ]
    for name, sizes in options.var:
        if len(sizes) > 1 or not any(
            name in task.reproducer.pair.variables for task in tasks
        ):
            raise ReprogenError(
                f"--var {name}: give one size, for a variable that a script has."
            )
    for task, text in zip(tasks, scripts.values(), strict=True):
        edited = (
            not is_unedited(text)
            and "it was edited, and storing a schedule would undo that"
        )
        task.note = edited or why_untunable(task.reproducer)
    shared = trial_options(
        **{
            key: getattr(options, key)
            for key in ("target", "var", "seed", "max_time", "timeout")
        }
    )
    if not (lock := options.database / "reprogen.lock").exists():
        write_atomically(lock, "")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    speed_up_parsing()
    finished = False
    with (
        contextlib.suppress(KeyboardInterrupt),
        progress() as say,
        Pool("llvm" not in (options.target or "")) as pool,
    ):
        say(f"waiting for {options.database}")
        with locked(lock):
            tuner = Tuner(
                Store(options.database, create=True), pool, shared, tracker, say
            )
            for task in (task for task in tasks if not task.note):
                tuner.prepare(task)
            ready = [task for task in tasks if not task.note]
            done = [len(tuner.records(task)) for task in ready]
            costs = [
                task.baseline and task.baseline * (task.reproducer.pair.calls or 1)
                for task in ready
            ]
            budget = (
                [options.few_shot - n for n in done]
                if options.few_shot
                else split_budget(options.trials or 64 * len(ready), costs, done)
            )
            for task, trials in zip(ready, budget, strict=True):
                tuner.tune(task, trials, bool(options.few_shot), options.top_k)
                _store(task)
        finished = True
    print("\n".join(map(printable, _table(tasks))))
    if not finished:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    if any(task.wrong for task in tasks) or any(
        task.target and not task.untestable and not task.tuned for task in tasks
    ):
        return 1
    return 0 if any(task.tuned for task in tasks) else 125


def _store(task: Task) -> None:
    from ..kernel.digest import func_hash
    from ..script.layout import is_unedited, unsealed
    from ..script.read import read
    from ..script.render import Renderer

    if task.tuned and not (
        is_unedited(text := read_text(task.path))
        and read(text, task.path.name) == task.reproducer
    ):
        task.tuned, task.note = (
            None,
            "it changed during the run; its records are in the database",
        )
    if task.tuned:
        write_atomically(task.path, Renderer().render(task.tuned))
    for wrong in task.wrong[:_MOST_WRONG]:
        path = task.path.with_suffix(
            f".wrong-{func_hash(wrong.schedules[wrong.schedule])[:8]}.py"
        )
        if not path.exists():
            write_atomically(path, unsealed(Renderer().render(wrong)))
        print(printable(f"a candidate gave a wrong result: {path}"))


def _table(tasks: list[Task]) -> list[str]:
    rows = [["script", "at", "trials", "before", "tuned", "speed-up", ""]]
    for task in tasks:
        times = [
            format_seconds(seconds) if seconds else "-"
            for seconds in (task.baseline, task.best)
        ]
        gain = (
            f"{task.baseline / task.best:.2f}x" if task.baseline and task.best else "-"
        )
        rows.append(
            [
                task.path.name,
                spell(task.sample) or "-",
                str(task.trials),
                *times,
                gain,
                task.note or "",
            ]
        )
    targets = sorted({task.target for task in tasks} - {""})
    return [
        *align(rows),
        *(f"target {t}" + (": not GPU times" if "llvm" in t else "") for t in targets),
    ]
