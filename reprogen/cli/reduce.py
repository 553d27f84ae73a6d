"""Shrink a failing script while its failure stays the same, and say what is to blame."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from ..harness.helpers.private import without_values
from ..model.options import RunOptions
from ..system.errors import ReprogenError
from ..system.writing import PRIVATE_SUFFIX
from . import options, output
from .values import at_least

if TYPE_CHECKING:
    from ..faults.reduce.kernels import ReducedKernel
    from ..model.graph import GraphReproducer
    from ..model.reproducer import Reproducer


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", type=Path, metavar="SCRIPT")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="default: SCRIPT as NAME.reduced.py",
    )
    options.add_choices(parser)
    options.add_emulate(parser)
    options.add_python(parser)
    add(
        "--test",
        metavar="COMMAND",
        help="a shell command that exits 0 while {} still shows the failure",
    )
    add("--time-limit", type=at_least(0), default=math.inf, metavar="SECONDS")
    options.add_timeout(parser, 60)
    add("-j", "--jobs", type=at_least(1, int), metavar="N", help="candidates at once")
    add("--force", action="store_true", help="overwrite FILE")


def run(given: argparse.Namespace) -> int:
    from ..engine import Pool
    from ..engine.dispatch import may_use_tensor_cores
    from ..engine.own_steps import require_same_outcome
    from ..engine.rules import with_choices
    from ..faults.reduce.kernels import reduce_script
    from ..faults.reduce.search import SearchBudget
    from ..script.graph_script import graph_of
    from ..script.locating import sibling
    from ..script.opening import with_analysis
    from ..script.read import read
    from ..script.travel import read_script_text

    text, chosen = read_script_text(given.script), options.run_options(given)
    destination = given.output or sibling(given.script, ".reduced.py")
    output.require_new(destination, given.script, given.force)
    script = read(text, str(given.script))
    if script.module:
        require_same_outcome(given.script, text, script, chosen, given.python)
        return _reduce_module(given, graph_of(script, given.script), destination)
    original = with_analysis(script, given.script)
    require_same_outcome(given.script, text, original, chosen, given.python)
    each_run = RunOptions(target=chosen.target, timeout=chosen.timeout)
    start = with_choices(original, chosen, given.script)
    pool = Pool(may_use_tensor_cores(start, each_run), given.python)
    with pool, output.progress() as say:
        reduction = reduce_script(
            given.script,
            start,
            destination,
            each_run,
            given.test,
            SearchBudget(given.time_limit, given.jobs),
            say,
            pool,
        )
    output.print_lines([*_lines(original, reduction), *_written(destination)])
    return 130 if reduction.search.interrupted else 0


def _reduce_module(
    given: argparse.Namespace, start: GraphReproducer, destination: Path
) -> int:
    from ..engine import Pool
    from ..faults.reduce.graphs import reduce_graph
    from ..faults.reduce.search import SearchBudget

    if given.target or given.schedule or given.var or given.test:
        raise ReprogenError(
            f"{given.script}: it holds a Relax module and no one kernel. "
            "Leave out --target, --schedule, --var and --test."
        )
    budget = SearchBudget(given.time_limit, given.jobs)
    with Pool(python=given.python) as pool, output.progress() as say:
        reduced = reduce_graph(
            given.script, start, destination, given.timeout, budget, say, pool
        )
    found = reduced.search
    both, effort = (reduced.start, found.best), _effort(found.tried, found.finished)
    failure = str(found.best.case.failure)
    elements = [sum(array.size for array in each.case.given_arrays) for each in both]
    counts = [each.outline.all_bindings for each in both if each.outline]
    size = "{} bindings -> {}".format(*counts) if counts else "one operator"
    lines = [
        f"failure  {without_values(failure) if start.is_private else failure}",
        f"module   {size} ({effort})",
        "values   {} elements -> {}".format(*elements),
        f"blame    the {start.kind} {start.name}",
        *_written(destination),
    ]
    output.print_lines(lines)
    return 130 if found.interrupted else 0


def _written(script: Path) -> list[str]:
    from ..report.finding_text import private_line
    from ..script.ownership import values_of

    private = (each for each in values_of(script) if each.name.endswith(PRIVATE_SUFFIX))
    return [f"written  {script}", *map(private_line, private)]


def _effort(tried: int, finished: bool) -> str:
    early = "" if finished else "; stopped early, so there may be more to gain"
    return f"{tried} candidates{early}"


def _lines(original: Reproducer, reduction: ReducedKernel) -> list[str]:
    from ..faults.reduce.kernel_passes import kernel_lines

    [case], [sample] = reduction.search.best.pair.cases, reduction.search.best.samples
    sizes = "".join(f", {name}={size}" for name, size in sample.items())
    effort = _effort(reduction.search.tried, reduction.search.finished)
    lines = [
        f"failure  {reduction.failure}",
        f"kernel   {kernel_lines(original)} lines -> {kernel_lines(reduction.search.best)} ({effort})",
        f"shapes   {case}{sizes}",
    ]
    return [*lines, f"blame    {reduction.blame}"] if reduction.blame else lines
