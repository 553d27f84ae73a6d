"""Tune scripts with TVM's MetaSchedule, and store each checked winner as the schedule `tuned`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from . import options, output
from .values import at_least

if TYPE_CHECKING:
    from ..bench.tune.task import Task


def configure(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, at_least(1, int, 1_000_000)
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
    options.add_variables(parser, "the one size to tune at")
    add("--seed", type=at_least(0, int), default=0)
    add(
        "--max-time",
        type=at_least(0),
        default=0.2,
        help="seconds to time each candidate",
    )
    options.add_timeout(parser, 120)
    options.add_rpc(parser)
    options.add_python(parser)


def run(given: argparse.Namespace) -> int:
    from ..bench.tune.tuning import Effort, load_tasks, tune

    tracker, run_options = options.chosen_tracker(given), options.run_options(given)
    tasks = load_tasks(given.places, run_options)
    effort = Effort(given.trials, given.few_shot, given.top_k)
    try:
        with output.progress() as say:
            tune(tasks, given.database, effort, run_options, tracker, say, given.python)
    except KeyboardInterrupt:
        output.print_lines(_lines(tasks))
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    output.print_lines(_lines(tasks))
    if any(task.failed for task in tasks):
        return 1
    return 0 if any(task.tuned for task in tasks) else 125


def _lines(tasks: list[Task]) -> list[str]:
    from ..report.formatting import align, format_seconds, format_sizes

    rows = [["script", "at", "trials", "before", "tuned", "speed-up", ""]]
    for task in tasks:
        times = [format_seconds(t) if t else "-" for t in (task.baseline, task.best)]
        gain = (
            f"{task.baseline / task.best:.2f}x" if task.baseline and task.best else "-"
        )
        at = format_sizes(task.sample) or "-"
        rows.append(
            [task.path.name, at, str(task.trials), *times, gain, task.note or ""]
        )
    lines = [
        f"a candidate gave a wrong result: {p}" for t in tasks for p in t.wrong_scripts
    ]
    lines += align(rows)
    for target in sorted({task.target for task in tasks if task.target}):
        lines.append(
            f"target {target}: not GPU times" if target.is_cpu else f"target {target}"
        )
    return lines
