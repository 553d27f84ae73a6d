"""`reduce` for a kernel's script."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...engine import Pool
from ...engine.probe import Probe
from ...engine.running import require_target
from ...model.failure import failure_of
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Result, Status
from ...script.render import Renderer
from ...script.replacing import Destination
from ...script.seal import unsealed
from ...script.supplied import supplied_arrays
from ...system.errors import ReprogenError, headline
from .blame import culprit, find_blame
from .kernel_passes import KernelPasses, kernel_lines
from .search import Search, SearchBudget
from .single_call import first_single_call
from .stored_inputs import StoredValues
from .user_test import UserTest


@dataclass(frozen=True)
class ReducedKernel:
    search: Search[Reproducer]
    failure: str
    blame: str | None


def reduce_script(
    path: Path,
    start: Reproducer,
    destination: Path,
    options: RunOptions,
    user_test: str | None,
    budget: SearchBudget,
    say: Callable[[str], None],
    pool: Pool,
) -> ReducedKernel:
    """`destination` always holds the best so far. Ctrl-C ends the search, not the call."""
    say("confirming the failure")
    require_target(options, pool)
    values = StoredValues(path)
    if start.inputs and start.inputs_file:
        values = StoredValues(pool.scratch / path.name, start.is_private)
        start = values.holding(start, supplied_arrays(start.inputs, path))
    probe, output = Probe(pool, options, values.script), Destination(destination)

    def write(reproducer: Reproducer) -> None:
        reproducer, beside = values.named_for(reproducer, destination.name)
        text = unsealed(Renderer().render(reproducer))
        output.write({**beside, destination.name: text})

    if user_test:
        start = replace(start, expected_failure=None)
        label = f"the test {user_test!r} succeeds"
        holds = _confirmed_test(
            UserTest(user_test, values.script, options.timeout, pool), start, path
        )
    else:
        start = start.recording(_confirmed(start, probe, path))
        failure = start.expected_failure
        assert failure
        assert failure.stage
        probe = replace(probe, doubts_failures=False)
        probe = probe.with_options(build_only=failure.stage.is_compiling)
        holds, label = probe.fails_with(failure), str(failure)
    if not (single := first_single_call(start, holds)):
        raise ReprogenError(
            f"{path}: it fails only when its samples run one after another. "
            "Report the script as it is."
        )
    single = replace(single, real_calls=None)
    search = Search(
        single,
        KernelPasses(single, values).all(),
        lambda candidate: candidate if holds(candidate) else None,
    )

    def progress() -> None:
        say(f"{kernel_lines(search.best)} lines after {search.tried} candidates")

    search.run(budget, write, progress)
    if search.interrupted:
        return ReducedKernel(search, label, None)
    result, blame = probe(search.best), None
    if user_test or failure_of(result) == start.expected_failure:
        # The error to expect is the small kernel's own.
        search.best = search.best.recording(result)
        write(search.best)
    if not user_test and result.status is Status.FAILED:
        blame = culprit(result)
        if search.finished:
            blame = find_blame(search.best, result, probe).text
    return ReducedKernel(search, label, blame)


def _confirmed_test(
    test: UserTest, start: Reproducer, path: Path
) -> Callable[[Reproducer], bool]:
    if not test(start) or not test(start):
        raise ReprogenError(
            f"{path}: --test doesn't exit 0 for this script twice in a row. "
            "It must, while the failure is there."
        )
    return test


def _confirmed(reproducer: Reproducer, probe: Probe, path: Path) -> Result:
    first = probe.original(reproducer)
    if not (failure := failure_of(first)):
        state = "passes"
        if first.status is not Status.PASSED:
            state = f"can't be tested here ({headline(first.error)})"
        raise ReprogenError(
            f"{path}: the script {state}, so there is nothing to reduce. "
            "Check --target and --schedule, or give --test."
        )
    if failure_of(again := probe(reproducer)) != failure:
        raise ReprogenError(
            f"{path}: the failure is flaky: first {failure}, then "
            f"{failure_of(again) or again.status}. Give a --test that runs the script "
            "several times."
        )
    return first
