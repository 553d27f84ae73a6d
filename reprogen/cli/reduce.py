"""Shrink a failing script while its failure stays the same, and say what is to blame."""

from __future__ import annotations

import argparse
import math
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ReprogenError
from ..files import write_atomically
from ..harness.command import at_least
from .common import add_variant, printable, progress, require_new

if TYPE_CHECKING:
    from ..triage.reduction import Reduction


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
    add_variant(parser)
    add(
        "--test",
        metavar="COMMAND",
        help="a shell command that exits 0 while {} still shows the failure",
    )
    add("--time-limit", type=at_least(0), default=math.inf, metavar="SECONDS")
    add(
        "--timeout",
        type=at_least(0.1),
        default=60,
        help="seconds until a candidate has hung",
    )
    add("-j", "--jobs", type=at_least(1, int), metavar="N", help="candidates at once")
    add("--force", action="store_true", help="overwrite FILE")


def run(options: argparse.Namespace) -> int:
    from ..script.layout import unsealed
    from ..script.read import read_file
    from ..script.render import Renderer
    from ..triage.reducer import kernel_lines
    from ..triage.reduction import describe_reduction, reduce_script

    original, renderer = read_file(options.script), Renderer()
    output = options.output or options.script.with_suffix(".reduced.py")
    require_new(output, options)
    if (
        "file" in (original.inputs or {})
        and output.resolve().parent != options.script.resolve().parent
    ):
        raise ReprogenError(
            f"{output}: the script's input values lie beside it. Write to the same folder."
        )
    written = None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress() as say:

        def keep(state: Reduction) -> None:
            nonlocal written
            say(f"{kernel_lines(state.best)} lines after {state.tried} candidates")
            if state.best is not written:
                write_atomically(
                    output, unsealed(renderer.render(written := state.best))
                )

        say("confirming the failure")
        state = reduce_script(options.script, original, options, keep)
    print(
        "\n".join(
            map(printable, [*describe_reduction(original, state), f"written  {output}"])
        )
    )
    return 0
