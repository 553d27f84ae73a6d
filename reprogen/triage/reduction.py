"""`reduce`: confirm a script's failure, shrink it, and say what is to blame."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import ReprogenError
from ..harness.build import BUILT_IN_SCHEDULES
from ..harness.spec import Record, UsageError, with_values
from ..model import Reproducer
from ..script.layout import unsealed
from ..script.render import Renderer
from ..suite.pool import Pool
from ..suite.runner import cores
from .blame import culprit, first_bad_step
from .failure import failure_of
from .probe import Prober
from .reducer import Reducer, kernel_lines
from .rewrite import only


@dataclass
class Reduction:
    best: Reproducer
    failure: str
    tried: int = 0
    finished: bool = False
    blame: str | None = None


def with_options(reproducer: Reproducer, options: argparse.Namespace) -> Reproducer:
    """The script as the options run it, so that what is written fails without them."""
    schedule = options.schedule or reproducer.schedule
    if schedule not in (known := [*BUILT_IN_SCHEDULES, *reproducer.schedules]):
        raise ReprogenError(
            f"{options.script}: no schedule {schedule!r}. Choose from {', '.join(known)}."
        )
    chosen = dict(options.var) | {
        name: [size] for name, size in reproducer.tuned_at.get(schedule, {}).items()
    }
    for name in sorted(set(chosen) - set(reproducer.pair.variables)):
        raise ReprogenError(
            f"{options.script}: no variable {name}. It has: {', '.join(reproducer.pair.variables) or 'none'}."
        )
    try:
        limits = [*reproducer.pair.bounds, *reproducer.analysis["limits"]]
        samples = (
            with_values(reproducer.samples, chosen, limits)
            if chosen
            else reproducer.samples
        )
    except UsageError as error:
        raise ReprogenError(f"{options.script}: {error}") from None
    return replace(
        reproducer,
        target=options.target or reproducer.target,
        schedule=schedule,
        samples=tuple(samples),
    )


def isolate(
    reproducer: Reproducer, holds: Callable[[Reproducer], bool]
) -> Reproducer | None:
    """The first case and sample that is enough by itself."""
    candidates = {
        repr(c): c
        for s in reproducer.samples
        for i in range(len(reproducer.pair.cases))
        for c in [only(reproducer, i, s)]
    }
    return next(filter(holds, candidates.values()), None)


def confirmed(reproducer: Reproducer, probe: Prober, path: Path) -> Record:
    first = probe(reproducer)
    if not (failure := failure_of(first)):
        state = (
            "passes"
            if first["status"] == "passed"
            else f"can't be tested here ({first['error']})"
        )
        raise ReprogenError(
            f"{path}: the script {state}, so there is nothing to reduce. Check --target and --schedule, or give --test."
        )
    if failure_of(again := probe(reproducer)) != failure:
        raise ReprogenError(
            f"{path}: the failure is flaky: first {failure}, then {failure_of(again) or again['status']}. "
            "Give a --test that runs the script several times."
        )
    return first


def reduce_script(
    path: Path,
    original: Reproducer,
    options: argparse.Namespace,
    keep: Callable[[Reduction], None],
) -> Reduction:
    """`keep` gets the best so far after every try. Ctrl-C ends the search, not the call."""
    start, width = with_options(original, options), options.jobs or cores()
    deadline = time.monotonic() + options.time_limit
    with (
        ThreadPoolExecutor(width) as executor,
        Pool(
            intrinsics="float16" in start.pair.kernel and "llvm" not in start.target
        ) as pool,
    ):
        probe = Prober(
            pool, path.resolve(), target=options.target, timeout=options.timeout
        )
        if options.test:
            holds, label = (
                _command_test(options, path, pool.scratch),
                f"the test {options.test!r} succeeds",
            )
            if not holds(start) or not holds(start):
                raise ReprogenError(
                    f"{path}: --test doesn't exit 0 for this script twice in a row. It must, while the failure is there."
                )
        else:
            failure = failure_of(confirmed(start, probe, path))
            assert failure
            probe.options["build_only"] = failure.stage in (
                "parse",
                "schedule",
                "build",
            )
            label = str(failure)

            def holds(candidate: Reproducer) -> bool:
                return failure_of(probe(candidate)) == failure

        if not (single := isolate(start, holds)):
            raise ReprogenError(
                f"{path}: it fails only when its samples run one after another. Report the script as it is."
            )
        state = Reduction(single, label)

        def progress(reducer: Reducer) -> None:
            state.best, state.tried = reducer.best, len(reducer.tried) - 1
            keep(state)

        with contextlib.suppress(KeyboardInterrupt):
            keep(state)
            finished = Reducer(single, holds, executor, width, progress).run(deadline)
            if not options.test and failure_of(result := probe(state.best)):
                stepwise = finished and first_bad_step(
                    state.best, result, probe, executor
                )
                state.blame = (
                    "; ".join(filter(None, [culprit(result), stepwise or None])) or None
                )
            state.finished = finished
        executor.shutdown(wait=False, cancel_futures=True)
    return state


def _command_test(
    options: argparse.Namespace, path: Path, scratch: Path
) -> Callable[[Reproducer], bool]:
    """The user's command gets the candidate's path for ``{}``, or as its last argument."""
    renderer = Renderer()
    template = options.test if "{}" in options.test else options.test + " {}"

    def holds(candidate: Reproducer) -> bool:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            script = Path(folder, path.name)
            script.write_text(unsealed(renderer.render(candidate)), "utf-8")
            if file := (candidate.inputs or {}).get("file"):
                script.with_name(file).symlink_to(path.resolve().with_name(file))
            command = template.replace("{}", shlex.quote(str(script)))
            quiet = subprocess.DEVNULL
            with subprocess.Popen(
                command,
                shell=True,
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            ) as child:
                end = time.monotonic() + options.timeout
                while (
                    child.poll() is None and time.monotonic() < end and scratch.exists()
                ):
                    time.sleep(0.01)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            return child.returncode == 0

    return holds


def describe_reduction(original: Reproducer, state: Reduction) -> list[str]:
    [case], [sample] = state.best.pair.cases, state.best.samples
    sizes = "".join(f", {name}={value}" for name, value in sample.items())
    ending = "" if state.finished else "; stopped early, so there may be more to gain"
    return [
        f"failure  {state.failure}",
        f"kernel   {kernel_lines(original)} lines -> {kernel_lines(state.best)} ({state.tried} candidates{ending})",
        f"shapes   {case}{sizes}",
        *([f"blame    {state.blame}"] if state.blame else []),
    ]
