"""Rewrite stored scripts to the current format and harness, keeping edits."""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path

from ..errors import ReprogenError
from ..files import write_atomically
from .common import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("places", nargs="+", type=Path, metavar="DIR|SCRIPT")


def run(options: argparse.Namespace) -> int:
    from ..script.layout import is_unedited
    from ..script.render import Renderer
    from ..script.upgrade import upgraded
    from ..suite.loading import find_scripts

    scripts, renderer = find_scripts(options.places)[0], Renderer()
    changed = failed = 0
    for path, text in scripts.items():
        try:
            if (fresh := upgraded(text, str(path), renderer)) == text:
                continue
            if not is_unedited(
                text
            ):  # the edit may be in the harness, which is replaced
                names = (
                    path.with_name(f"{path.name}.orig{n or ''}")
                    for n in itertools.count()
                )
                write_atomically(
                    backup := next(name for name in names if not name.exists()), text
                )
                print(
                    printable(
                        f"{path}: kept the edits above the harness; the old file is {backup}"
                    )
                )
            write_atomically(path, fresh)
            changed += 1
        except ReprogenError as error:
            print(f"reprogen: error: {error}", file=sys.stderr)
            failed += 1
    print(f"{changed} upgraded, {len(scripts) - changed - failed} already current")
    return 2 if failed else 0
