"""Bring stored scripts to the current format, analysis and harness."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..system.errors import ReprogenError
from . import output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("places", nargs="+", type=Path, metavar="DIR|SCRIPT")


def run(given: argparse.Namespace) -> int:
    from ..generation.upgrade import upgrade
    from ..script.locating import find_scripts

    changed = current = failed = 0
    for outcome in upgrade(find_scripts(given.places).scripts):
        if isinstance(outcome, ReprogenError):
            print(f"reprogen: error: {outcome}", file=sys.stderr)
            failed += 1
        elif not outcome.changed:
            current += 1
        else:
            changed += 1
            if outcome.backup:
                note = (
                    f"{outcome.path}: written anew: {', '.join(outcome.lost)}."
                    f" If you had edited these, your text is in {outcome.backup}"
                )
                output.print_lines([note])
    print(f"{changed} upgraded, {current} already current")
    return 2 if failed else 0
