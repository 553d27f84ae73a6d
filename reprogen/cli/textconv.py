"""Print a script's shapes, kernel and schedule alone: a textconv driver for git diff."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..system.errors import ReprogenError
from ..system.files import require_file


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path, metavar="SCRIPT")


def run(given: argparse.Namespace) -> int:
    from ..bench.diff.fields import textconv
    from ..script.read import read
    from ..script.rewrite import has_own_text, own_steps
    from ..script.travel import read_script_text

    require_file(given.script)
    try:
        text = read_script_text(given.script)
        shown = textconv(read(text, str(given.script)))
        content = (
            f"{shown}\n{own_steps(text)}" if has_own_text(text) else shown
        ).encode()
    except ReprogenError:  # git passes every file that the pattern matches
        content = given.script.read_bytes()
    sys.stdout.buffer.write(content)
    return 0
