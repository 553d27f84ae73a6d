"""Shrink a failing script while its failure stays the same, and say what is to blame."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ReprogenError
from ..model.options import RunOptions
from . import options, output
from .values import at_least

if TYPE_CHECKING:
    from ..model.reproducer import Reproducer
    from ..reduce import Reduction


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
    from ..engine.rules import with_choices
    from ..reduce import Limits, reduce_script
    from ..script.read import read_file

    original, chosen = read_file(given.script), options.run_options(given)
    destination = given.output or given.script.with_suffix(".reduced.py")
    output.require_new(destination, given.script, given.force)
    if (
        original.inputs_file
        and destination.resolve().parent != given.script.resolve().parent
    ):
        raise ReprogenError(
            f"{destination}: the script's input values lie beside it. Write to the same folder."
        )
    output.treat_sigterm_as_ctrl_c()
    with output.progress() as say:
        reduction = reduce_script(
            given.script,
            with_choices(original, chosen, given.script),
            destination,
            RunOptions(target=chosen.target, timeout=chosen.timeout),
            given.test,
            Limits(given.time_limit, given.jobs),
            say,
        )
    output.print_lines([*_lines(original, reduction), f"written  {destination}"])
    return 0


def _lines(original: Reproducer, reduction: Reduction) -> list[str]:
    from ..reduce.search import kernel_lines

    [case], [sample] = reduction.best.pair.cases, reduction.best.samples
    sizes = "".join(f", {name}={size}" for name, size in sample.items())
    effort = f"{reduction.tried} candidates"
    if not reduction.finished:
        effort += "; stopped early, so there may be more to gain"
    lines = [
        f"failure  {reduction.failure}",
        f"kernel   {kernel_lines(original)} lines -> {kernel_lines(reduction.best)} ({effort})",
        f"shapes   {case}{sizes}",
    ]
    return [*lines, f"blame    {reduction.blame}"] if reduction.blame else lines
