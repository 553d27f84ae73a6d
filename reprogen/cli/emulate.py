"""Run a command with its CUDA kernels on the CPU, checked for races and stray accesses."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

from ..model.target import Target
from ..system.errors import ReprogenError
from . import options, output

_NO_TIMES = "the program timed its kernels: those are not a GPU's times"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_command(parser)
    parser.set_defaults(emulate=True)


def run(given: argparse.Namespace) -> int:
    from ..engine.commands import run_in_foreground

    return run_in_foreground(given.command)


def run_under_emulator(
    verb: Callable[[argparse.Namespace], int], given: argparse.Namespace
) -> int:
    from ..emulator.session import emulating

    if getattr(given, "rpc_tracker", None):
        raise ReprogenError("--emulate runs here, and not on a server. Give only one.")
    if (target := getattr(given, "target", None)) and Target(target).is_cpu:
        raise ReprogenError(
            f"--emulate is for CUDA targets. Leave out --target {target}."
        )
    with emulating() as session:
        code = verb(given)
        heard = session.heard()
    if not hasattr(given, "command"):  # then its results say it all
        return code

    lines = [f"warning: {text}" for text in heard.warnings.values()]
    lines += [_NO_TIMES] if heard.was_asked_for_a_time else []
    lines += [
        line for hazard in dict.fromkeys(heard.hazards) for line in hazard.lines()
    ]
    lines += [f"can't be tested here. {text}" for text in dict.fromkeys(heard.refusals)]
    output.print_lines([f"reprogen: {line}" for line in lines], sys.stderr)
    return 125 if code and heard.refusals and not heard.hazards else code
