"""Write a script as plain TVM, as a pytest test, as one CUDA file, or as one file."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..faults.export.formats import Format
from ..system.writing import any_file, no_file
from . import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", type=Path, metavar="SCRIPT")
    add("--format", choices=[form.value for form in Format], required=True)
    add("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    options.add_choices(parser)
    options.add_emulate(parser)
    options.add_python(parser)
    add("--force", action="store_true", help="overwrite FILE")


def run(given: argparse.Namespace) -> int:
    from ..faults.export.exporting import export

    if given.output != "-":
        output.require_new(Path(given.output), given.script, given.force)
    with output.progress() as say:
        say("building the kernel")
        exported = export(
            given.script, Format(given.format), options.run_options(given), given.python
        )
    may_replace = any_file if given.force else no_file
    output.write_output(given.output, lambda: exported.text, may_replace)
    output.print_lines(exported.notes, sys.stderr)
    return 0
