"""`tune`: MetaSchedule's best checked schedule, stored in each script."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...engine import Pool
from ...engine.locks import locked
from ...engine.rules import speed_up_parsing
from ...engine.tracker import Tracker
from ...frontend.metaschedule.store import RecordStore
from ...frontend.metaschedule.workloads import why_untunable
from ...kernel.text.digest import func_hash
from ...model.options import RunOptions
from ...script.layout import shares_harness
from ...script.locating import find_scripts, require_upgraded_if_shared, sibling
from ...script.old_formats import is_of_format_1
from ...script.opening import open_kernel, with_analysis
from ...script.read import read
from ...script.render import Renderer
from ...script.replacing import replace_script
from ...script.rewrite import lost_parts, rewritten
from ...script.seal import is_unedited, unsealed
from ...script.travel import read_script_text
from ...system.errors import ReprogenError
from ...system.writing import write_files
from .budget import split_budget
from .search import Tuner
from .task import Task

_MOST_WRONG = 3
_DEFAULT_TRIALS = 64


@dataclass(frozen=True)
class Effort:
    trials: int | None = None
    """For all kernels together."""
    few_shot: int | None = None
    """For each kernel, in place of a search."""
    top_k: int = 1


def load_tasks(places: Sequence[Path], options: RunOptions) -> list[Task]:
    tasks = []
    for path, text in find_scripts(places).scripts.items():
        script = read(text, str(path))
        if script.module:
            warnings.warn(f"{path}: it holds no one kernel to tune", stacklevel=2)
            continue
        require_upgraded_if_shared(path, text)
        task = Task(path.resolve(), with_analysis(script, path))
        edited = "it was edited, so `tune` leaves it alone"
        task.note = why_untunable(task.reproducer) if is_unedited(text) else edited
        if is_of_format_1(text):
            task.note = "it is of format 1: run `reprogen upgrade` on it first"
        tasks.append(task)
    known = {name for task in tasks for name in task.reproducer.pair.variables}
    for name, sizes in options.variables.items():
        if len(sizes) > 1 or name not in known:
            raise ReprogenError(
                f"--var {name}: give one size, for a variable that a script has."
            )
    return tasks


def tune(
    tasks: Sequence[Task],
    database: Path,
    effort: Effort,
    options: RunOptions,
    tracker: Tracker | None,
    say: Callable[[str], None],
    python: str | None = None,
) -> None:
    """Fills in the tasks as it goes, so they are good to report after an interruption."""
    if not (lock := database / "reprogen.lock").exists():
        write_files({lock: ""})
    speed_up_parsing()
    on_gpu = any(
        not (options.target or task.reproducer.target).is_cpu for task in tasks
    )
    say(f"waiting for {database}")
    with Pool(on_gpu, python) as pool, locked(lock):
        tuner = Tuner(RecordStore(database, create=True), pool, options, tracker, say)
        for task in (task for task in tasks if not task.note):
            tuner.prepare(task)
        ready = [task for task in tasks if not task.note]
        for task, trials in zip(ready, _budget(ready, tuner, effort), strict=True):
            tuner.tune(task, trials, bool(effort.few_shot), effort.top_k)
            _store_winner(task)
            _store_wrong(task)


def _budget(tasks: list[Task], tuner: Tuner, effort: Effort) -> list[int]:
    done = [len(tuner.records(task)) for task in tasks]
    if effort.few_shot:
        return [effort.few_shot - count for count in done]
    costs = [t.baseline and t.baseline * (t.reproducer.pair.calls or 1) for t in tasks]
    return split_budget(effort.trials or _DEFAULT_TRIALS * len(tasks), costs, done)


def _store_winner(task: Task) -> None:
    if not task.tuned:
        return
    text = read_script_text(task.path)
    if is_unedited(text) and open_kernel(task.path) == task.reproducer:
        new = rewritten(text, task.reproducer, task.tuned, shares_harness(text))
        replace_script(task.path, new, bool(lost_parts(text, new)))
    else:
        task.tuned = None
        task.note = "it changed during the run; its records are in the database"


def _store_wrong(task: Task) -> None:
    for wrong in task.wrong[:_MOST_WRONG]:
        digest = func_hash(wrong.schedules[wrong.schedule])[:8]
        path = sibling(task.path, f".wrong-{digest}.py")
        if not path.exists():
            write_files({path: unsealed(Renderer().render(wrong))})
        task.wrong_scripts.append(path)
