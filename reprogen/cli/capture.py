"""Run a program unmodified: write reproducers for its kernels, and find what made it fail."""

from __future__ import annotations

import argparse
from pathlib import Path

from . import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--check", action="store_true", help="look for wrong values even if it passes")
    options.add_findings(parser, Path("captured"))
    add("--model-name", metavar="NAME", help="default: the program's file name")
    options.add_emulate(parser)
    options.add_command(parser)


def run(given: argparse.Namespace) -> int:
    from ..faults.capture import capture_command

    code, found = capture_command(
        given.command,
        options.finding_options(given),
        given.model_name,
        given.check,
    )
    output.write_json(given.json, found.as_json)
    return code
