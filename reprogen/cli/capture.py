"""Run a program unmodified, and write reproducers for what it compiles with TVM."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("captured"),
        metavar="DIR",
        help="default: captured",
    )
    parser.add_argument(
        "--model-name", metavar="NAME", help="default: the program's file name"
    )
    parser.add_argument(
        "command",
        nargs="+",
        metavar="COMMAND",
        help="after --, as in: -- python build.py",
    )


def run(given: argparse.Namespace) -> int:
    from ..capturing import capture_command

    return capture_command(given.command, given.output, given.model_name)
